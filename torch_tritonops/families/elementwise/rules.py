"""Each op's arguments as an `Expression`, or a decline where ATen would raise.

A number stays in float32 beside 16-bit tensors for arithmetic and for `clamp`. Elsewhere ATen
rounds it to the common dtype first.
"""

from typing import Any

import torch

from ...core.operand import Operand
from ...core.plan import ZERO, Adjustment, Decline, Scalar
from .expression import Expression, Number, operands_of
from .formula import CLAMP, CLAMP_KEEPS_TIES
from .kernels import activations, arithmetic
from .promotion import common_dtype

Value = Operand | Scalar

# A limit that is NaN makes ATen fill the result, with bits that depend on the overload.
_NOT_NAN = (Adjustment.DECLINE_NAN,)


def plain(function: Any, *tensors: Operand) -> Expression:
    return Expression(function, common_dtype(*tensors), tensors)


def add(a: Value, b: Value, alpha: Scalar, *adjustments: Adjustment) -> Expression:
    dtype = common_dtype(a, b)
    if alpha.kind is bool and dtype is not torch.bool:
        raise Decline("alpha is a bool, and the result is not")
    factor = Number(_factor(alpha, dtype), adjustments)
    return Expression(arithmetic.add, dtype, operands_of(a, b), (factor,), may_narrow=True)


def sub(a: Value, b: Value, alpha: Scalar) -> Expression:
    if any(x.dtype is torch.bool or (isinstance(x, Scalar) and x.kind is bool) for x in (a, b)):
        raise Decline("an operand is a bool")
    return add(a, b, alpha, Adjustment.NEGATE)


def mul(a: Value, b: Value) -> Expression:
    return Expression(arithmetic.mul, common_dtype(a, b), operands_of(a, b), may_narrow=True)


def div(a: Value, b: Value) -> Expression:
    dtype = common_dtype(a, b)
    if isinstance(b, Scalar):
        operands = operands_of(a, b, by=(Adjustment.INVERT,))
        return Expression(arithmetic.mul, dtype, operands, may_narrow=True)
    return Expression(arithmetic.div, dtype, operands_of(a, b, by=(dtype,)), may_narrow=True)


def addcmul(a: Operand, b: Operand, c: Operand, value: Scalar) -> Expression:
    dtype = common_dtype(a, b, c)
    factor = Number(_factor(value, dtype))
    return Expression(arithmetic.addcmul, dtype, (a, b, c), (factor,), may_narrow=True)


def _factor(number: Scalar, dtype: torch.dtype) -> Scalar:
    if number.kind is complex or (number.kind is float and not dtype.is_floating_point):
        raise Decline("the factor is of a wider kind than the result")
    return number


def extremum(function: Any, a: Operand, b: Value) -> Expression:
    dtype = common_dtype(a, b)
    return Expression(function, dtype, operands_of(a, b, by=(*_NOT_NAN, dtype)))


def clamp(x: Operand, low: Value | None = None, high: Value | None = None) -> Expression:
    limits = [each for each in (low, high) if each is not None]
    if not limits:
        raise Decline("there is no limit")
    dtype = common_dtype(x, *limits)
    tensors = [each for each in limits if isinstance(each, Operand)]
    scalars = [each for each in limits if isinstance(each, Scalar)]
    if any(each.dtype or tensors for each in scalars):
        raise Decline("a limit is a tensor on the CPU")
    if len(limits) == 2:
        function = CLAMP
    elif CLAMP_KEEPS_TIES and not tensors:
        function = arithmetic.at_least if high is None else arithmetic.at_most
    else:
        function = arithmetic.maximum if high is None else arithmetic.minimum
    if not tensors and dtype != x.dtype:
        raise Decline("a limit is of a wider kind than the input")
    numbers = tuple([Number(each, _NOT_NAN) for each in scalars])
    return Expression(function, dtype, (x, *tensors), numbers)


def clamp_max(x: Operand, high: Value) -> Expression:
    return clamp(x, None, high)


def relu(x: Operand) -> Expression:
    return clamp(x, ZERO)


def threshold_backward(gradient: Operand, x: Operand, threshold: Scalar) -> Expression:
    dtype = common_dtype(gradient, x)
    limit = Number(threshold, (dtype,))
    return Expression(activations.threshold_backward, dtype, (x, gradient), (limit,))


def gelu(exact: Any, by_tanh: Any, *arguments: Any) -> Expression:
    *tensors, approximate = arguments
    if approximate not in ("none", "tanh"):
        raise Decline("there is no such approximation")
    return plain(exact if approximate == "none" else by_tanh, *tensors)


def predicate(function: Any, *values: Value) -> Expression:
    dtype = common_dtype(*values)
    return Expression(function, dtype, operands_of(*values, by=(dtype,)), is_predicate=True)


def where(mask: Operand, a: Value, b: Value) -> Expression:
    return _selection(mask, a, b, common_dtype(a, b))


def masked_fill(x: Operand, mask: Operand, value: Value) -> Expression:
    if isinstance(value, Operand):
        raise Decline("the value is a tensor that ATen first reads back")
    return _selection(mask, value, x, x.dtype)._replace(is_contiguous=True)


def _selection(mask: Operand, a: Value, b: Value, dtype: torch.dtype) -> Expression:
    if mask.dtype is not torch.bool:
        raise Decline("the mask is not bool")
    return Expression(arithmetic.where, dtype, (mask, *operands_of(a, b)), selects=True)
