"""Activations and their gradients.

Each product, sum and fused step stands where it does in the machine code of ATen's kernel. Any
other order would change the last bit.
"""

import math

from ....core.device.language import libdevice, tl, triton
from .arithmetic import wide

_SQRT_HALF = tl.constexpr(math.sqrt(0.5))
_NORMAL_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))
_TANH_SCALE = tl.constexpr(math.sqrt(2 / math.pi))
_CUBIC = tl.constexpr(0.044715)
_CUBIC_SLOPE = tl.constexpr(0.13414499163627625)  # three times that, in float32

_ERF_BOUNDARY = tl.constexpr(1.00296)
_ERF_NEAR = tl.constexpr(
    (8.4834945e-05, -0.00082130916, 0.005213489, -0.026868774, 0.11284005, -0.37612665, 0.12837915)
)
_ERF_FAR = tl.constexpr(
    (0.000112198715, -0.0013275252, 0.008396535, -0.040246584, 0.15950431, 0.9129177, 0.62906003)
)


@triton.jit
def _one_plus_exp(x: tl.tensor) -> tl.tensor:
    """Of -x. Triton's own minus is a subtraction, and takes an instruction."""
    return 1 + libdevice.exp(x * -1)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return tl.div_rn(tl.full(x.shape, 1, tl.float32), _one_plus_exp(wide(x)))


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return tl.div_rn(wide(x), _one_plus_exp(wide(x)))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return libdevice.tanh(wide(x))


@triton.jit
def _erf(x: tl.tensor) -> tl.tensor:
    """By the polynomials of CUDA 12.6 to 13. The library that comes with Triton has older ones."""
    is_far = tl.abs(x) >= _ERF_BOUNDARY
    power = tl.where(is_far, tl.abs(x), x * x)
    total = tl.where(is_far, _ERF_FAR[0], _ERF_NEAR[0])
    for at in tl.static_range(1, 7):
        total = tl.fma(total, power, tl.where(is_far, _ERF_FAR[at], _ERF_NEAR[at]))
    factor = tl.where(is_far, power * -1, x)
    total = tl.fma(total, factor, factor)
    sign = x.to(tl.int32, bitcast=True) & -(2**31)
    far = (1 - tl.exp2(total)).to(tl.int32, bitcast=True) | sign
    return tl.where(is_far, far.to(tl.float32, bitcast=True), total)


@triton.jit
def _erf_gate(x: tl.tensor) -> tl.tensor:
    return _erf(x * _SQRT_HALF)


@triton.jit
def _tanh_gate(x: tl.tensor) -> tl.tensor:
    return libdevice.tanh(tl.fma(x * x * x, _CUBIC, x) * _TANH_SCALE)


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
def _rounded(x: tl.tensor, like: tl.tensor) -> tl.tensor:
    return wide(x.to(like.dtype))


@triton.jit
def sigmoid_backward(gradient: tl.tensor, y: tl.tensor) -> tl.tensor:
    return _rounded(wide(gradient) * _rounded(1 - wide(y), y), y) * wide(y)


@triton.jit
def tanh_backward(gradient: tl.tensor, y: tl.tensor) -> tl.tensor:
    if y.dtype == tl.float32:
        slope = tl.fma(y * -1, y, 1.0)
    else:
        slope = _rounded(1 - _rounded(wide(y) * wide(y), y), y)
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
