"""Random elementwise calls: every op, on operands of any layouts and of mixed dtypes."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from benchmarks.aten_case import aten_case
from benchmarks.case import Case
from benchmarks.layouts import KINDS, SMALLEST_BYTES, random_sizes, random_tensor
from torch_tritonops.core.record import Op
from torch_tritonops.dispatch.schema import schema_of
from torch_tritonops.families import OPS

_FLOATS = torch.float32, torch.bfloat16, torch.float16
_INTEGERS = torch.int32, torch.int64, torch.uint8

_COMMON = (
    *("add", "sub", "mul", "div", "neg", "abs", "addcmul", "where", "masked_fill"),
    *("clamp", "clamp_min", "clamp_max", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"),
    *("logical_and", "logical_or", "logical_not", "relu", "threshold_backward"),
    *(op + end for op in ("silu", "gelu", "sigmoid", "tanh") for end in ("", "_backward")),
)
_NOT_ONE_NEW_TENSOR = "fill_", "_prelu_kernel", "_prelu_kernel_backward"

# The numbers that may not be any from 1 to 5, by their parameters' names.
_NUMBERS = {"exponent": 2, "min_val": -1, "self_is_result": False}


def random_function_cases() -> Iterator[Case]:
    """Yield calls of the less common ops."""
    others = [name for name, op in OPS.items() if op.is_elementwise and name not in _COMMON]
    return random_cases(150, ops=[name for name in others if name not in _NOT_ONE_NEW_TENSOR])


def random_cases(count: int = 300, seed: int = 0, ops: Sequence[str] = _COMMON) -> Iterator[Case]:
    """The ops take turns. One tensor of a call is permuted, sliced or broadcast, and each other
    is so or else is contiguous. One in five has another dtype, and one call in six is in place."""
    chance = random.Random(seed)
    for number in range(count):
        op = OPS[ops[number % len(ops)]]
        cases = (_random_case(chance, op, number) for _ in itertools.count())
        yield next(case for case in cases if _bytes_moved(case) >= SMALLEST_BYTES)


def _bytes_moved(case: Case) -> int:
    inputs = case.make_inputs("meta")
    return case.limits(inputs, case.function()(*inputs))["limit"]


def _random_case(chance: random.Random, op: Op, number: int) -> Case:
    overload = chance.choice([x for x in op.overloads if _is_functional(x)])
    parameters = [each for each in schema_of(overload).arguments if not each.kwarg_only]
    dtype = _dtype(chance, op.name, op.dtypes)
    sizes = random_sizes(chance, chance.randint(2, 6), SMALLEST_BYTES // dtype.itemsize)
    places = [at for at, x in enumerate(parameters) if _is_tensor(chance, x, op.scalars)]
    kind = chance.choice(KINDS if places[1:] else KINDS[1:])  # alone, a permuted one is dense
    kinds = [kind, *chance.choices((*KINDS, "dense"), (1, 1, 1, 3), k=len(places) - 1)]
    chance.shuffle(kinds)
    arguments: list[Any] = [_NUMBERS.get(x.name, chance.randint(1, 5)) for x in parameters]
    for at, each in zip(places, kinds, strict=True):
        is_mixed = dtype in _FLOATS and at != places[0] and chance.random() < 0.2
        is_mixed = is_mixed and op.name != "lerp"  # which refuses that
        own = chance.choice([x for x in _FLOATS if x != dtype]) if is_mixed else dtype
        is_mask = parameters[at].name in ("mask", "condition")
        arguments[at] = random_tensor(chance, each, sizes, torch.bool if is_mask else own)
    can_be_in_place = any(each.startswith(op.name + "_") for each in op.overloads)
    in_place = can_be_in_place and chance.random() < 1 / 6 and _can_hold(arguments, dtype)
    options: Any = {"approximate": chance.choice(["none", "tanh"])} if "gelu" in op.name else {}
    return aten_case(op.name + "_" * in_place, f"{number} {kind}", *arguments, **options)


def _is_functional(overload: str) -> bool:
    is_filled_by_a_tensor = overload == "masked_fill.Tensor"
    return not is_filled_by_a_tensor and not any(x.is_write for x in schema_of(overload).arguments)


def _dtype(chance: random.Random, op: str, supported: tuple[torch.dtype, ...]) -> torch.dtype:
    if op.startswith("logical") and chance.random() < 0.7:
        return torch.bool
    is_integer = torch.int32 in supported and chance.random() < 0.1
    return chance.choice(_FLOATS if torch.float32 in supported and not is_integer else _INTEGERS)


def _is_tensor(chance: random.Random, parameter: Any, scalars: tuple[str, ...]) -> bool:
    """`add` and `sub` have a number for their second operand one time in five."""
    may_be_a_number = parameter.name == "other" and ("alpha" in scalars)
    return "Tensor" in str(parameter.type) and not (may_be_a_number and chance.random() < 0.2)


def _can_hold(arguments: list[Any], dtype: torch.dtype) -> bool:
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    return all(arguments[0].stride()) and {each.dtype for each in tensors} <= {dtype, torch.bool}
