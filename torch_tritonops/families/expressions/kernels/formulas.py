"""The device functions of norms, softmaxes, extrema and losses.

A total may be in float64, so a function takes the totals themselves and rounds once at its end.
`rstd` is the reciprocal of the standard deviation.
"""

from ....core.device.indices import require
from ....core.device.language import libdevice, tl, triton
from .statistics import finite_shift, mean_shift

SPARE_BITS = tl.constexpr(13)
"""A float32 has so many more digits than a float16."""

SPARE_MASK = tl.constexpr(2**SPARE_BITS.value - 1)


@triton.jit
def quotient(total: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    total, divisor = tl.broadcast(total, divisor.to(total.dtype))
    return total / divisor if total.dtype == tl.float64 else tl.div_rn(total, divisor)


@triton.jit
def _inverse(length: tl.tensor, like: tl.tensor) -> tl.tensor:
    return quotient(tl.full([1, 1], 1, like.dtype), length)


@triton.jit
def mean_of(
    count: tl.tensor, plain: tl.tensor, shifted: tl.tensor, squares: tl.tensor, length: tl.tensor
) -> tl.tensor:
    shift, inverse = mean_shift(count, plain), _inverse(length, plain)
    # A shift within the spread of zero would only add its own rounding to the mean.
    return tl.where(shift * shift > squares * inverse, shift + shifted * inverse, plain * inverse)


@triton.jit
def variance_of(
    shifted: tl.tensor, squares: tl.tensor, length: tl.tensor, divisor: tl.tensor
) -> tl.tensor:
    spread, inverse = (
        squares - shifted * (shifted * _inverse(length, shifted)),
        _inverse(divisor, shifted),
    )
    variance = spread * inverse
    # The inverse's own rounding would bias every row's variance alike.
    residual = tl.fma(
        variance * -1, tl.broadcast_to(divisor.to(spread.dtype), spread.shape), spread
    )
    variance += tl.where(residual == residual, residual, 0) * inverse
    return tl.where(variance < 0, 0, variance)


@triton.jit
def rstd_of(variance: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return tl.rsqrt(variance + eps)


@triton.jit
def exact_rstd_of(variance: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """Return `rstd` by way of float64, for a launch that does nothing else.

    A whole channel shares its error.
    """
    return 1 / tl.sqrt(variance.to(tl.float64) + eps)


@triton.jit
def root_of(total: tl.tensor) -> tl.tensor:
    return tl.sqrt(total) if total.dtype == tl.float64 else tl.sqrt_rn(total)


@triton.jit
def moving_average(running: tl.tensor, new: tl.tensor, momentum: tl.tensor) -> tl.tensor:
    return tl.fma(new, momentum, (1 - momentum) * running)


@triton.jit
def normalized(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> tl.tensor:
    return tl.fma(x - mean, rstd * weight, bias)


@triton.jit
def projection(total: tl.tensor, scale: tl.tensor, length: tl.tensor) -> tl.tensor:
    return total * scale * _inverse(length, total)


@triton.jit
def input_gradient(
    weighted: tl.tensor, centred: tl.tensor, offset: tl.tensor, slope: tl.tensor, rstd: tl.tensor
) -> tl.tensor:
    """Return a norm's input gradient, from the output's gradient times the weight, and the input
    less its mean.
    """
    return tl.fma(centred, slope * -1, weighted - offset) * rstd


@triton.jit
def softmax_scale(top: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Return the factor that makes a row's exponentials sum to 1.

    As in ATen, an infinite maximum makes the whole row NaN.
    """
    return quotient(tl.full([1, 1], 1, tl.float32), total + (top - top))


@triton.jit
def safe_softmax_scale(top: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.where(top == float("-inf"), 0, softmax_scale(top, total))


@triton.jit
def log_softmax_offset(top: tl.tensor, total: tl.tensor) -> tl.tensor:
    return libdevice.log(total + (top - top))


@triton.jit
def log_sum_exp(top: tl.tensor, total: tl.tensor) -> tl.tensor:
    return libdevice.log(total) + finite_shift(top)


@triton.jit
def zero_beyond(x: tl.tensor, position: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.where(position <= limit, x, tl.zeros_like(x))


@triton.jit
def flipped(x: tl.tensor, flip: tl.tensor) -> tl.tensor:
    """Return `x`, or if `flip` is -1 a value that falls as `x` grows. Two flips undo each other."""
    return x * (2 * flip + 1).to(tl.float32) if x.dtype.is_floating() else x ^ flip


@triton.jit
def ordered(x: tl.tensor, sign: tl.tensor) -> tl.tensor:
    """Return an integer that grows with `x * sign`. The two zeros tie, and NaNs tie above all."""
    PLUS_ZERO: tl.constexpr = "fma.rn.f32 $0, $1, $2, 0f00000000;"  # with the GPU's own NaN
    factors = [x, tl.cast(sign, tl.float32)]
    bits = tl.inline_asm_elementwise(PLUS_ZERO, "=r,f,f", factors, tl.int32, True, 1)
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def _key_and_place(
    x: tl.tensor, index: tl.tensor, flip: tl.tensor, last_nan: tl.tensor
) -> tl.tuple:
    """Return an integer that grows with the flipped `x`, and one that is greatest for the first.

    The two zeros tie, and so do all NaNs. Of those the last wins if `last_nan` is -1.
    """
    place = ~index.to(tl.int32)
    if x.dtype.is_floating():
        key, place = ordered(x, 2 * flip + 1), tl.where(x != x, place ^ last_nan, place)
    else:
        key = flipped(x, flip)
    return key, place


@triton.jit
def ranked(x: tl.tensor, index: tl.tensor, flip: tl.tensor, last_nan: tl.tensor) -> tl.tensor:
    """Return a key above the index, so that the greatest is that of the first extremum."""
    key, place = _key_and_place(x, index, flip, last_nan)
    return key.to(tl.int64) << 32 | place.to(tl.uint32)


@triton.jit
def ranked_in_a_word(
    x: tl.tensor, index: tl.tensor, flip: tl.tensor, last_nan: tl.tensor
) -> tl.tensor:
    """Return a rank in 32 bits, with the index where a float of 16 bits has no digits."""
    key, place = _key_and_place(x, index, flip, last_nan)
    return key >> SPARE_BITS << SPARE_BITS | place & SPARE_MASK


@triton.jit
def index_of_rank(rank: tl.tensor) -> tl.tensor:
    KEY_BITS: tl.constexpr = 32 - SPARE_BITS if rank.dtype == tl.int32 else 0
    place = rank.to(tl.int32) << KEY_BITS >> KEY_BITS
    return tl.where(place < 0, ~place, place)


@triton.jit
def checked_class(target: tl.tensor, ignored: tl.tensor, classes: tl.tensor) -> tl.tensor:
    """Return the target, or -1 for one that is ignored or wrong."""
    is_class = (target >= 0) & (target < classes)
    tl.device_assert(is_class | (target == ignored), "a target is out of bounds")
    return tl.where(is_class & (target != ignored), target, -1)


@triton.jit
def one_hot_loss(position: tl.tensor, target: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.where(position == target, scale * -1, 0)


@triton.jit
def looked_up(
    start: tl.tensor, offset: tl.tensor, index: tl.tensor, stride: tl.tensor
) -> tl.tensor:
    """Return the element at an index from an offset, or 0 where the index is negative."""
    pointers, exists = tl.broadcast(start + offset + index.to(tl.int64) * stride, index >= 0)
    return tl.load(pointers, exists, 0)


@triton.jit
def if_in_bounds(x: tl.tensor, index: tl.tensor, lowest: tl.tensor, extent: tl.tensor) -> tl.tensor:
    """Return `x`, once its row's index is checked. By then a step has issued all its loads."""
    require((index >= lowest) & (index < extent))
    return x
