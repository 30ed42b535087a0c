"""The evaluator, which unrolls an expression's steps at compile time. Every skeleton calls it.

Values are numbered in the order in which they come: what the skeleton has loaded, the numbers that
are the same for every element, and then the result of each step.

A step may hold several functions, and be told at run time which to apply. All threads take the same
branch, once, so that costs next to nothing, and spares a compile for each op.
"""

from typing import Any, NamedTuple

import torch

from ....core.device.language import tl, triton
from ....core.device.numbers import converted, from_word
from ....core.device.words import opaque
from ....core.dtypes import FLOATS, INTEGERS
from .arithmetic import wide

# A record cannot hold a dtype or its name, so it has a place in here.
DTYPES = *FLOATS, *INTEGERS, torch.uint16, torch.uint32, torch.uint64, torch.bool
_BOOL = tl.constexpr(DTYPES.index(torch.bool))
ADDRESS = -1


class Uniform(NamedTuple):
    """This is a value that is the same for every element: a word with a number's bits, or an
    address.
    """

    word: Any
    dtype: int  # among `DTYPES`, or else `ADDRESS`


class Choice(NamedTuple):
    function: Any
    arity: int


class Step(NamedTuple):
    """This is one of several functions of earlier values, or with no function a cast of one."""

    choices: tuple[Choice, ...]
    arguments: tuple[int, ...]
    dtype: int
    chosen: Any = 0


class Program(NamedTuple):
    """This is the whole of an expression that reduces nothing."""

    uniforms: tuple[Uniform, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]  # the value that each target gets
    is_swapped: Any = False  # float16 stands for bfloat16 throughout, and the other way round


@triton.constexpr_function
def _meant(dtype: Any, is_swapped: bool) -> Any:
    others = {tl.float16: tl.bfloat16, tl.bfloat16: tl.float16}
    return others.get(dtype, dtype) if is_swapped else dtype


@triton.constexpr_function
def _triton_dtype(place: int) -> Any:
    return getattr(tl, str(DTYPES[place]).removeprefix("torch.").replace("bool", "uint8"))


@triton.jit
def uniform_values(uniforms: tl.tuple, SWAPPED: tl.constexpr = False) -> tl.tuple:
    values: tl.tuple = ()
    for at in tl.static_range(len(uniforms)):
        if uniforms[at].dtype < 0:
            values += (uniforms[at].word,)
        else:
            word = tl.cast(uniforms[at].word, tl.int64)
            values += (from_word(word, _meant(_triton_dtype(uniforms[at].dtype), SWAPPED)),)
    return values


@triton.jit
def picked(values: tl.tuple, numbers: tl.tuple) -> tl.tuple:
    chosen: tl.tuple = ()
    for at in tl.static_range(len(numbers)):
        chosen += (values[numbers[at]],)
    return chosen


@triton.jit
def _cast(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Convert by way of the types that ATen's casts pass through."""
    if value.dtype == DTYPE or (DTYPE == tl.float64 and not value.dtype.is_floating()):
        result = value.to(DTYPE)
    elif DTYPE.is_floating():
        result = converted(value, DTYPE)
    elif value.dtype.is_floating():
        WIDE: tl.constexpr = tl.int64 if DTYPE == tl.int64 or DTYPE == tl.uint8 else tl.int32  # noqa: SIM109
        result = wide(value).to(WIDE).to(DTYPE)
    else:
        result = value.to(DTYPE)
    return result


@triton.jit
def _applied(arguments: tl.tuple, step: Step, AT: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    result = step.choices[AT].function(*arguments[: step.choices[AT].arity])
    if step.dtype == _BOOL or result.dtype == tl.int1:
        # They would leave a branch as predicates, of which a thread has 7.
        result = opaque((result != 0).to(tl.uint32))
    return result.to(DTYPE)


@triton.jit
def _result_of(step: Step, values: tl.tuple, SWAPPED: tl.constexpr) -> tl.tensor:
    DTYPE: tl.constexpr = _meant(_triton_dtype(step.dtype), SWAPPED)
    arguments = picked(values, step.arguments)
    if len(step.choices) == 1:
        result = _applied(arguments, step, 0, DTYPE)
    elif len(step.choices) > 1:
        result = tl.zeros(values[0].shape, DTYPE)
        for at in tl.static_range(len(step.choices)):
            if step.chosen == at:
                result = tl.broadcast_to(_applied(arguments, step, at, DTYPE), values[0].shape)
    elif step.dtype == _BOOL:
        result = (wide(arguments[0]) != 0).to(tl.uint8)
    else:
        result = _cast(arguments[0], DTYPE)
    return result


@triton.jit
def evaluate(steps: tl.tuple, values: tl.tuple, SWAPPED: tl.constexpr = False) -> tl.tuple:
    """Return the values, followed by the result of each step."""
    for at in tl.static_range(len(steps)):
        values += (_result_of(steps[at], values, SWAPPED),)
    return values


@triton.jit
def _as_meant(values: tl.tuple, SWAPPED: tl.constexpr) -> tl.tuple:
    meant: tl.tuple = ()
    for at in tl.static_range(len(values)):
        meant += (values[at].to(_meant(values[at].dtype, SWAPPED), bitcast=True),)
    return meant


@triton.jit
def _run(program: Program, loaded: tl.tuple, SWAPPED: tl.constexpr) -> tl.tuple:
    values = _as_meant(loaded, SWAPPED) + uniform_values(program.uniforms, SWAPPED)
    return _as_meant(picked(evaluate(program.steps, values, SWAPPED), program.results), SWAPPED)


@triton.jit
def run(program: Program, loaded: tl.tuple, SHAPE: tl.constexpr) -> tl.tuple:
    """Return what each target gets, as a tile even if it needs no load."""
    if program.is_swapped:  # noqa: SIM108
        values = _run(program, loaded, True)
    else:
        values = _run(program, loaded, False)
    results: tl.tuple = ()
    for at in tl.static_range(len(values)):
        results += (tl.broadcast_to(values[at], SHAPE),)
    return results
