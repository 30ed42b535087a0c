"""An expression as a kernel's argument, and which expressions share a kernel."""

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

CLAMP = arithmetic.between if CLAMP_KEEPS_TIES else arithmetic.clamp
_LIMITS = CLAMP, *(arithmetic.at_least, arithmetic.at_most) * CLAMP_KEEPS_TIES
_ARITHMETIC = arithmetic.add, arithmetic.mul, arithmetic.maximum, arithmetic.minimum
_OF_FLOATS = activations.sigmoid_backward, activations.tanh_backward
_PREDICATES = (
    *(arithmetic.eq, arithmetic.ne, arithmetic.lt, arithmetic.le, arithmetic.gt, arithmetic.ge),
    *(arithmetic.logical_and, arithmetic.logical_or, arithmetic.logical_not),
)
# These are kept apart, since they would take the others' registers and slow their compile.
_LONG_UNARY = (
    *(activations.silu, activations.gelu, activations.gelu_tanh),
    *(activations.sigmoid, activations.tanh),
)
_LONG_BINARY = (
    *(arithmetic.div, activations.silu_backward),
    *(activations.gelu_backward, activations.gelu_tanh_backward),
)

# By the number of tensors. Any other function has a kernel to itself.
_SHARING: dict[int, tuple[tuple[Any, ...], ...]] = {
    1: ((*_ARITHMETIC, *_LIMITS, arithmetic.neg, arithmetic.absolute), _PREDICATES, _LONG_UNARY),
    2: ((*_ARITHMETIC, activations.threshold_backward, *_OF_FLOATS), _PREDICATES, _LONG_BINARY),
    3: ((arithmetic.addcmul, CLAMP),),
}

_OTHER_HALF = {torch.float16: torch.bfloat16, torch.bfloat16: torch.float16}


class FormulaBuilder:
    """`operands` are the target and then each of the expression's tensors."""

    def __init__(self, plan: PlanBuilder, expression: Expression, operands: list[Operand]) -> None:
        self._plan, self._expression = plan, expression
        dtypes = [each.dtype for each in operands]
        # A choice among bits serves all dtypes of a width, and a short function both of 16 bits.
        self._in_words = expression.selects and {dtypes[0], *dtypes[2:]} == {expression.dtype}
        halves = [each for each in dtypes if each in _OTHER_HALF]
        is_short = expression.function not in _LONG_UNARY + _LONG_BINARY
        self._has_both_halves = bool(halves) and is_short and not self._in_words
        self._is_swapped = self._has_both_halves and halves[0] is torch.float16
        self.operands = [each._replace(dtype=self._compiled(each.dtype)) for each in operands]

    def build(self, arguments: Arguments) -> Formula:
        function, dtype, operands, parameters, *_ = self._expression
        choices = _choices(function, len(self.operands) - 1, dtype.is_floating_point)
        values = [*operands, *parameters]
        values += [Number(ZERO)] * (max([each.arity for each in choices]) - len(values))
        return Formula(
            choices,
            arguments.index([each.function for each in choices].index(function)),
            tuple([self._argument(arguments, at, each) for at, each in enumerate(values)]),
            dtype is torch.bool and not self._in_words,
            arguments.index(int(self._is_swapped)) if self._has_both_halves else False,
        )

    def _argument(self, arguments: Arguments, at: int, value: Operand | Number) -> Argument:
        dtype, selects = self._expression.dtype, self._expression.selects
        if isinstance(value, Number):
            dtype = torch.float32 if dtype.is_floating_point and not selects else dtype
            word = self._plan.read(value.scalar, *value.conversions, dtype)
            return Argument(DTYPES.index(self._compiled(dtype)), word=arguments.scalar(word))
        source = sum([isinstance(each, Operand) for each in self._expression.operands[:at]])
        if selects and at == 0:
            return Argument(DTYPES.index(torch.uint8), source)
        is_bool = value.dtype is torch.bool and not self._in_words
        return Argument(DTYPES.index(self._compiled(dtype)), source, is_bool)

    def _compiled(self, dtype: torch.dtype) -> torch.dtype:
        if self._in_words or dtype is torch.bool:
            return WORDS[dtype.itemsize]
        return _OTHER_HALF.get(dtype, dtype) if self._is_swapped else dtype


@functools.cache
def _choices(function: Any, tensors: int, is_float: bool) -> tuple[Choice, ...]:
    shared = next((each for each in _SHARING.get(tensors, ()) if function in each), (function,))
    valid = (each for each in shared if is_float or each not in _OF_FLOATS)
    return tuple([Choice(each, len(each.arg_names)) for each in valid])
