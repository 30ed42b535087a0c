"""Activations and their gradients.

Each product, sum and fused step stands where it does in the machine code of ATen's kernel. Any
other order would change the last bit. For `gelu` that takes 28 instructions or more an element,
which in 16 bits is too many for the memory limit.
"""

import math

from ....core.device.language import libdevice, tl, triton
from ....core.device.numbers import approximate_reciprocal
from . import transcendental
from .arithmetic import div, rounded_like, through_float32, wide

_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_NORMAL_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))
_TANH_SCALE = tl.constexpr(math.sqrt(2 / math.pi))
_SIXTH = tl.constexpr(1 / 6)
_CUBIC = tl.constexpr(0.044715)
_CUBIC_SLOPE = tl.constexpr(0.13414499163627625)  # three times that, in float32


@triton.jit
def _gated(dividend: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Return the dividend over 1 + exp(-x).

    An IEEE division takes a branch for each element. For an `x` of 16 bits, one step of Newton's
    method gives the same quotient, and those are few enough for a test to try them all.
    """
    power = libdevice.exp(wide(x) * -1)  # a minus would be a subtraction from zero
    if x.dtype == tl.float32:
        quotient = tl.div_rn(*tl.broadcast(dividend, 1 + power))
    else:
        # A quarter of each, so that the reciprocal is never subnormal.
        dividend, divisor = dividend * 0.25, tl.fma(power, 0.25, 0.25)
        reciprocal = approximate_reciprocal(divisor)
        guess = dividend * reciprocal
        error = tl.fma(divisor * -1, guess, dividend)
        # That is NaN at an infinity, and adding a zero could change a sign.
        quotient = tl.where(tl.abs(error) > 0, tl.fma(error, reciprocal, guess), guess)
    return quotient


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return _gated(tl.full((), 1, tl.float32), x)


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return _gated(wide(x), x)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return transcendental.tanh(wide(x))


@triton.jit
def _erf_gate(x: tl.tensor) -> tl.tensor:
    return transcendental.erf(x * _SQRT_HALF)


@triton.jit
def _tanh_gate(x: tl.tensor) -> tl.tensor:
    return transcendental.tanh(tl.fma(x * x * x, _CUBIC, x) * _TANH_SCALE)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    return wide(x) * 0.5 * (1 + _erf_gate(wide(x)))


@triton.jit
def gelu_tanh(x: tl.tensor) -> tl.tensor:
    return wide(x) * 0.5 * (1 + _tanh_gate(wide(x)))


@triton.jit
def threshold_backward(x: tl.tensor, gradient: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) <= threshold, tl.zeros_like(gradient), gradient)


@triton.jit
def sigmoid_backward(gradient: tl.tensor, y: tl.tensor) -> tl.tensor:
    return rounded_like(wide(gradient) * rounded_like(1 - wide(y), y), y) * wide(y)


@triton.jit
def tanh_backward(gradient: tl.tensor, y: tl.tensor) -> tl.tensor:
    if y.dtype == tl.float32:
        slope = tl.fma(y * -1, y, 1.0)
    else:
        slope = rounded_like(1 - rounded_like(wide(y) * wide(y), y), y)
    return wide(gradient) * slope


@triton.jit
def silu_backward(gradient: tl.tensor, x: tl.tensor) -> tl.tensor:
    gate = sigmoid(x)
    return wide(gradient) * gate * tl.fma(wide(x), 1 - gate, 1.0)


@triton.jit
def gelu_backward(gradient: tl.tensor, x: tl.tensor) -> tl.tensor:
    x = wide(x)
    density = libdevice.exp(x * -0.5 * x) * _NORMAL_PEAK
    return wide(gradient) * tl.fma(1 + _erf_gate(x), 0.5, x * density)


@triton.jit
def gelu_tanh_backward(gradient: tl.tensor, x: tl.tensor) -> tl.tensor:
    x = wide(x)
    gate, inner_slope = _tanh_gate(x), tl.fma(x * x, _CUBIC_SLOPE, 1.0) * _TANH_SCALE
    from_gate = x * 0.5 * tl.fma(gate * -1, gate, 1.0) * inner_slope
    return wide(gradient) * tl.fma(1 + gate, 0.5, from_gate)


@triton.jit
def leaky_relu(x: tl.tensor, slope: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) > 0, wide(x), wide(x) * slope)


@triton.jit
def leaky_relu_backward(x: tl.tensor, gradient: tl.tensor, slope: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) > 0, through_float32(gradient), wide(gradient) * slope)


@triton.jit
def prelu(x: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return leaky_relu(x, wide(weight))


@triton.jit
def prelu_backward(x: tl.tensor, weight: tl.tensor, gradient: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) > 0, gradient, (wide(weight) * wide(gradient)).to(gradient.dtype))


@triton.jit
def prelu_weight_terms(x: tl.tensor, weight: tl.tensor, gradient: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) > 0, 0, wide(x) * wide(gradient))


@triton.jit
def dropout_backward(mask: tl.tensor, gradient: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Multiply by the mask as ATen does, so that a dropped infinity becomes a NaN."""
    return tl.where(mask != 0, 1.0, 0.0) * wide(gradient) * scale


@triton.jit
def hardtanh_backward(
    gradient: tl.tensor, x: tl.tensor, low: tl.tensor, high: tl.tensor
) -> tl.tensor:
    return tl.where((wide(x) <= low) | (wide(x) >= high), 0, through_float32(gradient))


@triton.jit
def _hard_gate(x: tl.tensor) -> tl.tensor:
    """Return six times the hard sigmoid."""
    return tl.minimum(tl.maximum(wide(x) + 3, 0, tl.PropagateNan.ALL), 6, tl.PropagateNan.ALL)


@triton.jit
def hardsigmoid(x: tl.tensor) -> tl.tensor:
    return _hard_gate(x) * _SIXTH


@triton.jit
def hardsigmoid_backward(gradient: tl.tensor, x: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(wide(x)) < 3, wide(gradient) * _SIXTH, 0)


@triton.jit
def hardswish(x: tl.tensor) -> tl.tensor:
    return wide(x) * _hard_gate(x) * _SIXTH


@triton.jit
def hardswish_backward(gradient: tl.tensor, x: tl.tensor) -> tl.tensor:
    between = wide(gradient) * (div(x, tl.full((), 3, tl.float32)) + 0.5)
    return tl.where(wide(x) <= -3, 0, tl.where(wide(x) < 3, between, through_float32(gradient)))


@triton.jit
def softplus(x: tl.tensor, beta: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    smooth = div(libdevice.log1p(libdevice.exp(wide(x) * beta)), beta)
    return tl.where(wide(x) * beta > threshold, wide(x), smooth)


@triton.jit
def softplus_backward(
    gradient: tl.tensor, x: tl.tensor, beta: tl.tensor, threshold: tl.tensor
) -> tl.tensor:
    power = libdevice.exp(wide(x) * beta)
    smooth = div(wide(gradient) * power, power + 1)
    return tl.where(wide(x) * beta > threshold, through_float32(gradient), smooth)
