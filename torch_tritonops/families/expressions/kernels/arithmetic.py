"""Arithmetic, comparisons and choices, with the roundings of ATen's CUDA kernels.

A tensor comes in the op's common dtype. A number comes in float32 if that is a float's. A result is
rounded when it is stored, so one that must keep a NaN's bits is never widened.
"""

import torch

from ....core.device.language import libdevice, tl, triton
from ....core.device.numbers import to_accumulator
from ....core.device.words import opaque
from . import transcendental

CLAMP_KEEPS_TIES = torch.__version__ >= "2.14.0.dev0"  # compared as a version


@triton.jit
def wide(x: tl.tensor) -> tl.tensor:
    """Return floats of 16 bits in float32, and anything else as it is."""
    return x.to(tl.float32) if x.dtype.is_floating() and x.dtype != tl.float64 else x


@triton.jit
def widened(x: tl.tensor) -> tl.tensor:
    """Return floats in float32, by the quickest way for those that were loaded in vectors."""
    return to_accumulator(x, x.shape[-1] > 1)


@triton.jit
def through_float32(x: tl.tensor) -> tl.tensor:
    """Widen it so that rounding it back is not optimised away. That drops a NaN's payload."""
    return opaque(wide(x).to(tl.uint32, bitcast=True)).to(tl.float32, bitcast=True)


@triton.jit
def same(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def filled(number: tl.tensor) -> tl.tensor:
    """Return a number as a tile, which other functions then take for a tensor."""
    return tl.broadcast_to(number, [1, 1])


@triton.jit
def rounded_like(x: tl.tensor, like: tl.tensor) -> tl.tensor:
    return wide(x.to(like.dtype))


@triton.jit
def is_nan(x: tl.tensor) -> tl.tensor:
    return wide(x) != wide(x)


@triton.jit
def add(a: tl.tensor, b: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    if not a.dtype.is_floating():
        result = a + alpha * b
    elif a.dtype == tl.float32 or b.dtype == tl.float32:
        result = tl.fma(wide(b), alpha, wide(a))
    elif alpha == 1:  # the same bits, by one instruction for each pair
        result = (wide(a) + wide(b)).to(a.dtype)
    else:
        result = tl.fma(wide(b), alpha, wide(a)).to(a.dtype)
    return result


@triton.jit
def plus(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) + wide(b)


@triton.jit
def minus(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) - wide(b)


@triton.jit
def mul(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) * wide(b)


@triton.jit
def div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(*tl.broadcast(wide(a), wide(b)))


@triton.jit
def addcmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, value: tl.tensor) -> tl.tensor:
    if a.dtype.is_floating():
        a, b, c = wide(a), wide(b), wide(c)
        result = tl.where(value == 1, tl.fma(b, c, a), tl.fma(b * c, value, a))
    else:
        result = a + value * b * c
    return result


@triton.jit
def addcdiv(a: tl.tensor, b: tl.tensor, c: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.fma(div(b, c), value, wide(a))


@triton.jit
def lerp(start: tl.tensor, end: tl.tensor, weight: tl.tensor) -> tl.tensor:
    """Interpolate from the nearer end, so that a weight of 0 or 1 is exact."""
    distance, weight = wide(end) - wide(start), wide(weight)
    from_end = tl.fma(distance * -1, 1 - weight, wide(end))
    return tl.where(tl.abs(weight) < 0.5, tl.fma(distance, weight, wide(start)), from_end)


@triton.jit
def square(x: tl.tensor) -> tl.tensor:
    return mul(x, x)


@triton.jit
def cube(x: tl.tensor) -> tl.tensor:
    return rounded_like(square(x), x) * wide(x)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    return div(tl.full((), 1, tl.float32), x)


@triton.jit
def reciprocal_square(x: tl.tensor) -> tl.tensor:
    return reciprocal(rounded_like(square(x), x))


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(wide(x))


@triton.jit
def rsqrt(x: tl.tensor) -> tl.tensor:
    return libdevice.rsqrt(wide(x))


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return libdevice.exp(wide(x))


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return libdevice.log(wide(x))


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    return libdevice.log1p(wide(x))


@triton.jit
def sin(x: tl.tensor) -> tl.tensor:
    return libdevice.sin(wide(x))


@triton.jit
def cos(x: tl.tensor) -> tl.tensor:
    return libdevice.cos(wide(x))


@triton.jit
def erf(x: tl.tensor) -> tl.tensor:
    return transcendental.erf(wide(x))


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    return tl.floor(wide(x))


@triton.jit
def sign(x: tl.tensor) -> tl.tensor:
    return (wide(x) > 0).to(tl.int32) - (wide(x) < 0).to(tl.int32)


@triton.jit
def fmod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return the remainder that has the dividend's sign."""
    a, b = tl.broadcast(wide(a), wide(b))
    return libdevice.fmod(a, b) if a.dtype.is_floating() else a % b


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return the remainder that has the divisor's sign."""
    rest = fmod(a, b)
    return tl.where((rest != 0) & ((rest < 0) != (wide(b) < 0)), rest + wide(b), rest)


@triton.jit
def bitwise_and(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a & b


@triton.jit
def bitwise_or(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def bitwise_xor(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a ^ b


@triton.jit
def bitwise_not(x: tl.tensor) -> tl.tensor:
    return x ^ tl.full((), -1, tl.int64).to(x.dtype)


@triton.jit
def bitwise_left_shift(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((b < 0) | (b >= a.dtype.primitive_bitwidth), 0, a << b)


@triton.jit
def bitwise_right_shift(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A shift that is negative or too long leaves only the sign."""
    return tl.where((b < 0) | (b >= a.dtype.primitive_bitwidth), -(a < 0).to(a.dtype), a >> b)


@triton.jit
def _with_sign(x: tl.tensor, KEPT: tl.constexpr, FLIPPED: tl.constexpr) -> tl.tensor:
    """Return `x` with its sign kept, cleared or flipped.

    ATen's instructions drop a NaN's payload. The compiler may pick others that would keep it.
    """
    bits = wide(x).to(tl.int32, bitcast=True) & KEPT ^ FLIPPED
    return tl.where(is_nan(x), 0x7FFFFFFF, bits).to(tl.float32, bitcast=True)


@triton.jit
def neg(x: tl.tensor) -> tl.tensor:
    return _with_sign(x, -1, -(2**31)) if x.dtype.is_floating() else -x


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return _with_sign(x, 2**31 - 1, 0) if x.dtype.is_floating() else tl.abs(x)


@triton.jit
def _unless_nan(a: tl.tensor, b: tl.tensor, result: tl.tensor) -> tl.tensor:
    return tl.where(is_nan(a), a, tl.where(is_nan(b), b.to(a.dtype), result.to(a.dtype)))


@triton.jit
def _past(limit: tl.tensor, ZERO: tl.constexpr) -> tl.tensor:
    """Return the limit, or the next float from it if it has the bits of this zero.

    The other zero then lies beyond.
    """
    if limit.dtype.is_floating():
        bits = limit.to(tl.uint32, bitcast=True)
        limit = (bits + (bits == ZERO).to(tl.uint32)).to(tl.float32, bitcast=True)
    return limit


# A limit that is a number is never NaN, since that is declined. So one comparison will do.
@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if len(b.shape) == 0:
        result = tl.where(wide(a) < _past(b, 0), b.to(a.dtype), a)
    else:
        result = _unless_nan(a, b, tl.maximum(wide(a), wide(b)))
    return result


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if len(b.shape) == 0:
        result = tl.where(wide(a) > _past(b, 2**31), b.to(a.dtype), a)
    else:
        result = _unless_nan(a, b, tl.minimum(wide(a), wide(b)))
    return result


@triton.jit
def first_if_greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return the maximum as ATen takes it over lists, where the second wins a tie."""
    return tl.where(is_nan(a) | (wide(a) > wide(b)), wide(a), wide(b))


@triton.jit
def clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    if len(low.shape) == 0:
        result = _limited(x, low, high, _past(low, 0), _past(high, 2**31))
    else:
        result = minimum(maximum(x, low), high)
    return result


@triton.jit
def _limited(
    x: tl.tensor, low: tl.tensor, high: tl.tensor, below: tl.tensor, above: tl.tensor
) -> tl.tensor:
    is_low = wide(x) < below
    is_high = tl.where(is_low, wide(low), wide(x)) > above
    return tl.where(is_high, high.to(x.dtype), tl.where(is_low, low.to(x.dtype), x))


# These three keep a zero's sign where the limit is the other zero.
@triton.jit
def at_least(x: tl.tensor, low: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) < low, low.to(x.dtype), x)


@triton.jit
def at_most(x: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(wide(x) > high, high.to(x.dtype), x)


@triton.jit
def between(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    limited = _limited(x, low, high, wide(low), wide(high))
    if len(low.shape) > 0:
        limited = _unless_nan(x, low, _unless_nan(limited, high, limited))
    return limited


CLAMP = between if CLAMP_KEEPS_TIES else clamp


@triton.jit
def where(condition: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(condition != 0, a, b)


@triton.jit
def eq(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) == wide(b)


@triton.jit
def ne(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) != wide(b)


@triton.jit
def lt(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) < wide(b)


@triton.jit
def le(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) <= wide(b)


@triton.jit
def gt(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) > wide(b)


@triton.jit
def ge(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return wide(a) >= wide(b)


@triton.jit
def logical_and(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (wide(a) != 0) & (wide(b) != 0)


@triton.jit
def logical_or(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (wide(a) != 0) | (wide(b) != 0)


@triton.jit
def is_not_zero(x: tl.tensor) -> tl.tensor:
    return wide(x) != 0


@triton.jit
def logical_not(x: tl.tensor) -> tl.tensor:
    return wide(x) == 0
