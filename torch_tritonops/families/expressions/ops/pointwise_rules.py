"""Each op's arguments as a `Call`, or a decline where ATen would raise.

A number stays in float32 beside 16-bit tensors for arithmetic and for `clamp`. Elsewhere ATen
rounds it to the common dtype first.
"""

from typing import Any

import torch

from ....core.operand import Operand
from ....core.plan import ZERO, Adjustment, Conversions, Decline, Scalar
from ..kernels import activations, arithmetic
from ..nodes import Constant, Number
from .pointwise_results import Call
from .promotion import common_dtype

Value = Operand | Scalar

# A limit that is NaN makes ATen fill the result, with bits that depend on the overload.
_NOT_NAN = (Adjustment.DECLINE_NAN,)

_LARGEST_FLOAT = torch.finfo(torch.float32).max


# The exponents for which ATen has formulas. For others, Triton's library has not CUDA's bits.
_POWERS = {
    1: arithmetic.same,  # the gradient of a square asks for it
    2: arithmetic.square,
    3: arithmetic.cube,
    0.5: arithmetic.sqrt,
    -0.5: arithmetic.rsqrt,
    -1: arithmetic.reciprocal,
    -2: arithmetic.reciprocal_square,
}


def _number(scalar: Scalar, conversions: Conversions = ()) -> Number:
    return Number(scalar, conversions=conversions)


def _operands(*values: Value, by: Conversions = ()) -> tuple[Operand | Number, ...]:
    return tuple([_number(each, by) if isinstance(each, Scalar) else each for each in values])


def plain(function: Any, *values: Value) -> Call:
    """Read a call whose tensors come first, and then any numbers, as those of most ops do."""
    tensors = tuple([each for each in values if isinstance(each, Operand)])
    dtype = common_dtype(*tensors)
    numbers = [Number(_factor(each, dtype)) for each in values if isinstance(each, Scalar)]
    return Call(function, dtype, tensors, tuple(numbers))


def binary(function: Any, a: Value, b: Value) -> Call:
    """Read a call of two operands.

    Either operand may be a number, which is rounded to the common dtype.
    """
    dtype = common_dtype(a, b)
    return Call(function, dtype, _operands(a, b, by=(dtype,)), may_narrow=True)


def of_one_dtype(function: Any, *values: Value) -> Call:
    if len({each.dtype for each in values if isinstance(each, Operand)}) > 1:
        raise Decline("the tensors have different dtypes")
    return plain(function, *values)


def add(a: Value, b: Value, alpha: Scalar, *adjustments: Adjustment) -> Call:
    dtype = common_dtype(a, b)
    if alpha.kind is bool and dtype is not torch.bool:
        raise Decline("alpha is a bool, and the result is not")
    factor = _number(_factor(alpha, dtype), adjustments)
    return Call(arithmetic.add, dtype, _operands(a, b), (factor,), may_narrow=True)


def sub(a: Value, b: Value, alpha: Scalar) -> Call:
    if any(x.dtype is torch.bool or (isinstance(x, Scalar) and x.kind is bool) for x in (a, b)):
        raise Decline("an operand is a bool")
    return add(a, b, alpha, Adjustment.NEGATE)


def mul(a: Value, b: Value) -> Call:
    return Call(arithmetic.mul, common_dtype(a, b), _operands(a, b), may_narrow=True)


def div(a: Value, b: Value) -> Call:
    dtype = common_dtype(a, b)
    if isinstance(b, Scalar):
        operands = _operands(a, b, by=(Adjustment.INVERT,))
        return Call(arithmetic.mul, dtype, operands, may_narrow=True)
    return binary(arithmetic.div, a, b)


def rsub(a: Operand, b: Value, alpha: Scalar) -> Call:
    return sub(b, a, alpha)


def power(x: Operand, exponent: complex) -> Call:
    function = next((each for value, each in _POWERS.items() if exponent == value), None)
    if not function or isinstance(exponent, complex):
        raise Decline("ATen has no formula for this exponent")
    return plain(function, x)


def lerp(start: Operand, end: Operand, weight: Value) -> Call:
    if isinstance(weight, Scalar) and weight.dtype:
        raise Decline("the weight is a tensor on the CPU")
    return of_one_dtype(arithmetic.lerp, start, end, weight)


def bitwise_not(x: Operand) -> Call:
    return plain(arithmetic.logical_not if x.dtype is torch.bool else arithmetic.bitwise_not, x)


def scaled_update(function: Any, a: Operand, b: Operand, c: Operand, value: Scalar) -> Call:
    if function is arithmetic.addcdiv and not (
        b.dtype.is_floating_point or c.dtype.is_floating_point
    ):
        raise Decline("it divides integers")
    return plain(function, a, b, c, value)._replace(may_narrow=True)


def _factor(number: Scalar, dtype: torch.dtype) -> Scalar:
    if number.kind is complex or (number.kind is float and not dtype.is_floating_point):
        raise Decline("the factor is of a wider kind than the result")
    return number


def extremum(function: Any, a: Operand, b: Value) -> Call:
    dtype = common_dtype(a, b)
    return Call(function, dtype, _operands(a, b, by=(*_NOT_NAN, dtype)))


def clamp(x: Operand, low: Value | None = None, high: Value | None = None) -> Call:
    limits = [each for each in (low, high) if each is not None]
    if not limits:
        raise Decline("there is no limit")
    dtype = common_dtype(x, *limits)
    tensors = [each for each in limits if isinstance(each, Operand)]
    scalars = [each for each in limits if isinstance(each, Scalar)]
    if any(each.dtype or tensors for each in scalars):
        raise Decline("a limit is a tensor on the CPU")
    if len(limits) == 2:
        function = arithmetic.CLAMP
    elif arithmetic.CLAMP_KEEPS_TIES and not tensors:
        function = arithmetic.at_least if high is None else arithmetic.at_most
    else:
        function = arithmetic.maximum if high is None else arithmetic.minimum
    if not tensors and dtype != x.dtype:
        raise Decline("a limit is of a wider kind than the input")
    numbers = tuple([_number(each, _NOT_NAN) for each in scalars])
    return Call(function, dtype, (x, *tensors), numbers)


def clamp_max(x: Operand, high: Value) -> Call:
    return clamp(x, None, high)


def relu(x: Operand) -> Call:
    return clamp(x, ZERO)


def hardtanh(x: Operand, low: Scalar, high: Scalar) -> Call:
    return clamp(x, low, high)._replace(strides="preserved")


def prelu(x: Operand, weight: Operand) -> Call:
    return of_one_dtype(activations.prelu, x, weight)._replace(strides="preserved")


def prelu_backward(gradient: Operand, x: Operand, weight: Operand) -> Call:
    functions = activations.prelu_backward, activations.prelu_weight_terms
    return of_one_dtype(functions, x, weight, gradient)


def leaky_relu_backward(gradient: Operand, x: Operand, slope: float, is_result: bool) -> Call:
    if isinstance(slope, complex) or not abs(slope) <= _LARGEST_FLOAT or (is_result and slope < 0):
        raise Decline("ATen may refuse this slope")
    return plain(activations.leaky_relu_backward, x, gradient)._replace(
        parameters=(Constant(slope),)
    )


def threshold_backward(gradient: Operand, x: Operand, threshold: Scalar) -> Call:
    dtype = common_dtype(gradient, x)
    limit = _number(threshold, (dtype,))
    return Call(activations.threshold_backward, dtype, (x, gradient), (limit,))


def gelu(exact: Any, by_tanh: Any, *arguments: Any) -> Call:
    *tensors, approximate = arguments
    if approximate not in ("none", "tanh"):
        raise Decline("there is no such approximation")
    return plain(exact if approximate == "none" else by_tanh, *tensors)


def predicate(function: Any, *values: Value) -> Call:
    dtype = common_dtype(*values)
    return Call(function, dtype, _operands(*values, by=(dtype,)), is_predicate=True)


def where(mask: Operand, a: Value, b: Value) -> Call:
    return _selection(mask, a, b, common_dtype(a, b))


def masked_fill(x: Operand, mask: Operand, value: Value) -> Call:
    if isinstance(value, Operand):
        raise Decline("the value is a tensor that ATen first reads back")
    return _selection(mask, value, x, x.dtype)._replace(strides="contiguous")


def dropout_backward(gradient: Operand, mask: Operand, scale: Scalar) -> Call:
    if mask.dtype is not torch.bool or mask.sizes != gradient.sizes:
        raise Decline("the mask is not bool, or not of the gradient's shape")
    function, operands = activations.dropout_backward, (mask, gradient)
    return Call(
        function, gradient.dtype, operands, (Number(scale),), selects=True, strides="suggested"
    )


def _selection(mask: Operand, a: Value, b: Value, dtype: torch.dtype) -> Call:
    if mask.dtype is not torch.bool:
        raise Decline("the mask is not bool")
    return Call(arithmetic.where, dtype, (mask, *_operands(a, b)), selects=True)
