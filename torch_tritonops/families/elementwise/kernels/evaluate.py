"""From the loaded elements to those to store.

A kernel holds several functions and is told at run time which to apply. All its threads take the
same branch, once, so that costs next to nothing and spares a compile for each op.
"""

from typing import Any, NamedTuple

import torch

from ....core.device.language import tl, triton
from ....core.device.numbers import converted, from_word
from ....core.device.words import opaque
from ....core.dtypes import FLOATS, INTEGERS

# A record cannot hold a dtype or its name, so it has a place in here.
DTYPES = *FLOATS, *INTEGERS, torch.uint16, torch.uint32, torch.uint64


@triton.constexpr_function
def _triton_dtype(place: int) -> Any:
    return getattr(tl, str(DTYPES[place]).removeprefix("torch."))


@triton.constexpr_function
def _meant(dtype: Any, is_swapped: bool) -> Any:
    others = {tl.float16: tl.bfloat16, tl.bfloat16: tl.float16}
    return others.get(dtype, dtype) if is_swapped else dtype


class Argument(NamedTuple):
    """One of a function's arguments: an input's elements, or a number."""

    dtype: int  # that the function gets, among `DTYPES`
    input: int = -1
    is_bool: bool = False  # so any byte but 0 is 1
    word: Any = 0  # with the number's bits


class Choice(NamedTuple):
    function: Any
    arity: int


class Formula(NamedTuple):
    choices: tuple[Choice, ...]
    chosen: Any
    arguments: tuple[Argument, ...]
    gives_bools: bool
    is_swapped: Any = False  # float16 stands for bfloat16 throughout, and the other way round


@triton.jit
def _value(loaded: tl.tuple, argument: Argument, SWAPPED: tl.constexpr) -> tl.tensor:
    DTYPE: tl.constexpr = _meant(_triton_dtype(argument.dtype), SWAPPED)
    if argument.input < 0:
        value = from_word(argument.word, DTYPE)
    else:
        value = loaded[argument.input]
        value = value.to(_meant(value.dtype, SWAPPED), bitcast=True)
        if argument.is_bool:
            value = (value != 0).to(tl.uint8)
        value = converted(value, DTYPE) if DTYPE.is_floating() else value.to(DTYPE)
    return value


@triton.jit
def _applied(
    values: tl.tuple, formula: Formula, AT: tl.constexpr, SHAPE: tl.constexpr, DTYPE: tl.constexpr
) -> tl.tensor:
    result = formula.choices[AT].function(*values[: formula.choices[AT].arity])
    if formula.gives_bools or result.dtype == tl.int1:
        # They would leave the branch as predicates, of which a thread has 7.
        result = opaque((result != 0).to(tl.uint32))
    return tl.broadcast_to(result.to(DTYPE), SHAPE)


@triton.jit
def _evaluate(
    loaded: tl.tuple, formula: Formula, STORED: tl.constexpr, SWAPPED: tl.constexpr
) -> tl.tensor:
    DTYPE: tl.constexpr = _meant(STORED, SWAPPED)
    values: tl.tuple = ()
    for at in tl.static_range(len(formula.arguments)):
        values += (_value(loaded, formula.arguments[at], SWAPPED),)
    if len(formula.choices) == 1:
        result = _applied(values, formula, 0, loaded[0].shape, DTYPE)
    else:
        result = tl.zeros(loaded[0].shape, DTYPE)
        for at in tl.static_range(len(formula.choices)):
            if formula.chosen == at:
                result = _applied(values, formula, at, loaded[0].shape, DTYPE)
    return result.to(STORED, bitcast=True)


@triton.jit
def evaluate(loaded: tl.tuple, formula: Formula, STORED: tl.constexpr) -> tl.tensor:
    if formula.is_swapped:
        result = _evaluate(loaded, formula, STORED, True)
    else:
        result = _evaluate(loaded, formula, STORED, False)
    return result
