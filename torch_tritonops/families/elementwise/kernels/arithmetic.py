"""Arithmetic, comparisons and choices, with the roundings of ATen's CUDA kernels.

A tensor comes in the op's common dtype. A number comes in float32 if that is a float's. A result is
rounded when it is stored, so one that must keep a NaN's bits is never widened.
"""

from ....core.device.language import tl, triton


@triton.jit
def wide(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float32) if x.dtype.is_floating() else x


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
def _with_sign(x: tl.tensor, KEPT: tl.constexpr, FLIPPED: tl.constexpr) -> tl.tensor:
    """ATen's instructions drop a NaN's payload. The compiler may pick others that would keep it."""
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
    """If a limit has the bits of this zero, the next float from it: the other zero lies beyond."""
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
def logical_not(x: tl.tensor) -> tl.tensor:
    return wide(x) == 0
