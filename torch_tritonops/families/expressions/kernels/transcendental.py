"""Transcendental functions with no branch. `erf` and `tanh` have the bits of CUDA's, 12.6 to 13.

The library that comes with Triton has an older `erf`, and its `tanh` diverges for each element.
"""

import math

from ....core.device.language import tl, triton
from ....core.device.numbers import approximate_reciprocal

_ERF_BOUNDARY = tl.constexpr(1.00296)
_ERF_NEAR = tl.constexpr(
    (8.4834945e-05, -0.00082130916, 0.005213489, -0.026868774, 0.11284005, -0.37612665, 0.12837915)
)
_ERF_FAR = tl.constexpr(
    (0.000112198715, -0.0013275252, 0.008396535, -0.040246584, 0.15950431, 0.9129177, 0.62906003)
)
_TANH_BOUNDARY, _TANH_IS_ONE = tl.constexpr(0.6), tl.constexpr(9.010914)
_TANH_NEAR = tl.constexpr((0.015739683, -0.052303962, 0.13315298, -0.33332768, 0.0))
_TWICE_LOG2_E = tl.constexpr(2.88539)
LOG2_E = tl.constexpr(math.log2(math.e))

# It is the minimax polynomial for log1p(x) / x between 0 and 1, with a relative error of 4e-8.
_LOG1P = tl.constexpr(
    (
        *(0.00536481058, -0.0300657395, 0.079204455, -0.137537956, 0.191536516),
        *(-0.248571634, 0.33321324, -0.499996483, 1.0),
    )
)


@triton.jit
def approximate_exp2(x: tl.tensor) -> tl.tensor:
    """Return 2**x by one instruction, which flushes subnormals."""
    return tl.inline_asm_elementwise("ex2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _polynomial(x: tl.tensor, COEFFICIENTS: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """Evaluate a polynomial. The highest power's coefficient comes first."""
    total = tl.full(x.shape, COEFFICIENTS[0], tl.float32)
    for at in tl.static_range(1, COUNT):
        total = tl.fma(total, x, COEFFICIENTS[at])
    return total


@triton.jit
def _with_sign_of(size: tl.tensor, x: tl.tensor) -> tl.tensor:
    sign = x.to(tl.int32, bitcast=True) & -(2**31)
    return (size.to(tl.int32, bitcast=True) | sign).to(tl.float32, bitcast=True)


@triton.jit
def erf(x: tl.tensor) -> tl.tensor:
    size = tl.abs(x)
    near = tl.fma(_polynomial(x * x, _ERF_NEAR, 7), x, x)
    far = 1 - approximate_exp2(tl.fma(_polynomial(size, _ERF_FAR, 7), size * -1, size * -1))
    return tl.where(size >= _ERF_BOUNDARY, _with_sign_of(far, x), near)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    size = tl.abs(x)
    near = tl.fma(_polynomial(x * x, _TANH_NEAR, 5), x, x)
    far = tl.fma(approximate_reciprocal(approximate_exp2(size * _TWICE_LOG2_E) + 1), -2.0, 1.0)
    far = _with_sign_of(tl.where(size >= _TANH_IS_ONE, 1.0, far), x)
    return tl.where(size >= _TANH_BOUNDARY, far, near)


@triton.jit
def log_add_exp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return log(exp(a) + exp(b)) in a third of the instructions that the library would take."""
    gap = tl.minimum(tl.abs(a - b) * -LOG2_E, 0)  # which drops the NaN of two equal infinities
    lesser = approximate_exp2(gap)
    return tl.fma(_polynomial(lesser, _LOG1P, 9), lesser, tl.maximum(a, b, tl.PropagateNan.ALL))
