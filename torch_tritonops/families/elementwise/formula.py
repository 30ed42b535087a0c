"""An expression as a kernel's argument, and which functions share a kernel."""

import functools
from typing import Any

import torch

from ...core.arguments import Arguments
from ...core.dtypes import WORDS
from ...core.operand import Operand
from ...core.plan import ZERO, PlanBuilder
from .expression import Expression, Number
from .kernels import activations, arithmetic
from .kernels.evaluate import DTYPES, Argument, Choice, Formula

CLAMP_KEEPS_TIES = torch.__version__ >= "2.14.0.dev0"  # compared as a version

_ARITHMETIC = arithmetic.add, arithmetic.mul, arithmetic.maximum, arithmetic.minimum
_CLAMP = arithmetic.between if CLAMP_KEEPS_TIES else arithmetic.clamp
_LIMITS = _CLAMP, *(arithmetic.at_least, arithmetic.at_most) * CLAMP_KEEPS_TIES
_TESTS = (
    *(arithmetic.eq, arithmetic.ne, arithmetic.lt, arithmetic.le, arithmetic.gt, arithmetic.ge),
    *(arithmetic.logical_and, arithmetic.logical_or, arithmetic.logical_not),
)
_SHORT_OF_FLOATS = activations.sigmoid_backward, activations.tanh_backward

# By the number of tensors. Long functions are kept apart, as they would slow the others' compile.
_SHARING: dict[int, tuple[tuple[Any, ...], ...]] = {
    1: (
        (*_ARITHMETIC, *_LIMITS, arithmetic.neg, arithmetic.absolute),
        (
            activations.silu,
            activations.gelu,
            activations.gelu_tanh,
            activations.sigmoid,
            activations.tanh,
        ),
        _TESTS,
    ),
    2: (
        (*_ARITHMETIC, activations.threshold_backward, *_SHORT_OF_FLOATS),
        (
            arithmetic.div,
            activations.silu_backward,
            activations.gelu_backward,
            activations.gelu_tanh_backward,
        ),
        _TESTS,
    ),
    3: ((arithmetic.addcmul, _CLAMP),),
}


def moves_words(expression: Expression, target: Operand) -> bool:
    """Whether it only chooses among bits, so that all dtypes of a width can share its kernel."""
    chosen = target, *[each for each in expression.operands[1:] if isinstance(each, Operand)]
    return expression.selects and all(each.dtype == expression.dtype for each in chosen)


def formula_of(
    plan: PlanBuilder, arguments: Arguments, expression: Expression, target: Operand
) -> Formula:
    """Each tensor among the operands is one of the kernel's sources, in order."""
    dtype, selects = expression.dtype, expression.selects
    in_words = moves_words(expression, target)
    type = _type(WORDS[dtype.itemsize] if in_words else dtype)
    widens = dtype.is_floating_point and not selects
    choices = _choices(expression.function, len(expression.tensors), dtype.is_floating_point)

    def argument(at: int, value: Operand | Number) -> Argument:
        if isinstance(value, Number):
            word = plan.read(value.scalar, *value.conversions, torch.float32 if widens else dtype)
            return Argument(_type(torch.float32) if widens else type, word=arguments.scalar(word))
        source = sum(isinstance(each, Operand) for each in expression.operands[:at])
        if selects and at == 0:
            return Argument(_type(torch.bool), source)
        return Argument(type, source, value.dtype is torch.bool and not in_words)

    values = [*expression.operands, *expression.parameters]
    values += [Number(ZERO)] * (max(each.arity for each in choices) - len(values))
    chosen = [each.function for each in choices].index(expression.function)
    typed = tuple(map(argument, range(len(values)), values))
    return Formula(choices, arguments.index(chosen), typed, dtype is torch.bool and not in_words)


@functools.cache
def _choices(function: Any, tensors: int, is_float: bool) -> tuple[Choice, ...]:
    shared = next((each for each in _SHARING.get(tensors, ()) if function in each), (function,))
    valid = (each for each in shared if is_float or each not in _SHORT_OF_FLOATS)
    return tuple([Choice(each, len(each.arg_names)) for each in valid])


def _type(dtype: torch.dtype) -> int:
    return DTYPES.index(torch.uint8 if dtype is torch.bool else dtype)
