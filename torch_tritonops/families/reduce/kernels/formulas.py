"""The arithmetic of sums and norms: terms, what finishes their totals, and elementwise passes.

A norm's forward sources are (x, weight, bias), and its backward ones (x, gradient, weight, mean,
rstd). `rstd` is the reciprocal of the standard deviation.
"""

from ....core.device.language import tl, triton
from ....core.device.numbers import approximate_reciprocal


@triton.jit
def product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Rounded for all of its uses. The compiler would fuse a plain one into only some of them."""
    a, b = tl.broadcast(a, b)
    return tl.fma(a, b, tl.zeros_like(a))


@triton.jit
def values_of(x: tl.tensor) -> tl.tuple:
    return (x,)


@triton.jit
def float16_values_of(x: tl.tensor) -> tl.tuple:
    return (x.to(tl.float16),)


@triton.jit
def bfloat16_values_of(x: tl.tensor) -> tl.tuple:
    return (x.to(tl.bfloat16),)


@triton.jit
def quotient(totals: tl.tuple, length: tl.tensor) -> tl.tuple:
    (total,) = totals
    if total.dtype == tl.float64:
        mean = total / length.to(tl.float64)
    else:
        mean = tl.div_rn(total, tl.broadcast_to(length.to(tl.float32), total.shape))
    return (mean,)


@triton.jit
def with_addend(totals: tl.tuple, length: tl.tensor, addend: tl.tensor) -> tl.tuple:
    return (totals[0] + addend,)


@triton.jit
def _inverse(length: tl.tensor, like: tl.tensor) -> tl.tensor:
    one = tl.full([1, 1], 1, like.dtype)
    return quotient((one,), length)[0]


@triton.jit
def counted(x: tl.tensor, weight: tl.tensor, bias: tl.tensor) -> tl.tuple:
    """Return the first two of a variance's four totals: the count and the plain sum."""
    return tl.full([1, 1], 1, tl.float32), x


@triton.jit
def moments(x: tl.tensor, weight: tl.tensor, bias: tl.tensor, shift: tl.tensor) -> tl.tuple:
    """Return the other two. About a shift near the mean, they have no large part to cancel."""
    return x - shift, (x - shift) * (x - shift)


@triton.jit
def shift_of(count: tl.tensor, plain: tl.tensor) -> tl.tensor:
    """Return the shift about which totals with this count and this sum have their moments.

    It need only be near their mean, but every kernel that meets them must find the same bits.
    """
    inverse = approximate_reciprocal(tl.maximum(count.to(tl.float32), 1))
    return product(plain.to(tl.float32), inverse)


@triton.jit
def partial_counts(
    count: tl.tensor, plain: tl.tensor, shifted: tl.tensor, squares: tl.tensor
) -> tl.tuple:
    """It is `counted` for the totals of some of the terms."""
    return count, plain


@triton.jit
def partial_moments(
    count: tl.tensor, plain: tl.tensor, shifted: tl.tensor, squares: tl.tensor, shift: tl.tensor
) -> tl.tuple:
    """It is `moments` for the totals of some of the terms, which it moves to another shift."""
    distance = shift.to(shifted.dtype) - shift_of(count, plain).to(shifted.dtype)
    moved = shifted - count * distance
    return moved, squares - distance * (shifted + moved)


@triton.jit
def mean_and_rstd(
    totals: tl.tuple,
    length: tl.tensor,
    eps: tl.tensor,
    momentum: tl.tensor,
    running_mean: tl.tensor,
    running_variance: tl.tensor,
) -> tl.tuple:
    """Return those two, and then the new running mean and variance."""
    counted, plain, shifted, squares = totals
    shift, inverse = shift_of(counted, plain), _inverse(length, plain)
    excess = shifted * inverse
    # A shift within the spread of zero would only add its own rounding to the mean.
    mean = tl.where(shift * shift > squares * inverse, shift + excess, plain * inverse)
    spread = squares - shifted * excess
    variance = spread * inverse
    # The inverse's own rounding would bias every row's variance alike.
    count = tl.broadcast_to(length.to(variance.dtype), variance.shape)
    residual = tl.fma(variance * -1, count, spread)
    variance += tl.where(residual == residual, residual, 0) * inverse
    variance = tl.where(variance < 0, 0, variance)
    unbiased = variance + variance / (length - 1).to(variance.dtype)
    return (
        mean.to(tl.float32),
        tl.rsqrt(variance.to(tl.float32) + eps),
        mean * momentum + (1 - momentum) * running_mean,
        unbiased * momentum + (1 - momentum) * running_variance,
    )


@triton.jit
def squares_of(x: tl.tensor, weight: tl.tensor, bias: tl.tensor) -> tl.tuple:
    return (x * x,)


@triton.jit
def zero_and_rms(totals: tl.tuple, length: tl.tensor, eps: tl.tensor) -> tl.tuple:
    """What stands for the mean and the rstd in an RMS norm."""
    mean_square = (totals[0] * _inverse(length, totals[0])).to(tl.float32)
    return tl.zeros([1, 1], tl.float32), tl.rsqrt(mean_square + eps)


@triton.jit
def from_running(
    totals: tl.tuple, length: tl.tensor, eps: tl.tensor, mean: tl.tensor, variance: tl.tensor
) -> tl.tuple:
    return mean, tl.rsqrt(variance + eps)


@triton.jit
def from_running_exactly(
    totals: tl.tuple, length: tl.tensor, eps: tl.tensor, mean: tl.tensor, variance: tl.tensor
) -> tl.tuple:
    """For a launch that does nothing else. A whole channel shares the error of its rstd."""
    return mean, (1 / tl.sqrt(variance.to(tl.float64) + eps)).to(tl.float32)


@triton.jit
def normalized(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> tl.tensor:
    return (x - mean) * (rstd * weight) + bias


@triton.jit
def plain_terms(
    x: tl.tensor, gradient: tl.tensor, weight: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> tl.tuple:
    """For a sum over which the weight and the rstd are constant, and can wait."""
    return gradient, gradient * (x - mean)


@triton.jit
def weighted_terms(
    x: tl.tensor, gradient: tl.tensor, weight: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> tl.tuple:
    weighted = product(gradient, weight)
    return weighted, weighted * (x - mean)


@triton.jit
def parameter_terms(
    x: tl.tensor, gradient: tl.tensor, weight: tl.tensor, mean: tl.tensor, rstd: tl.tensor
) -> tl.tuple:
    """Of the bias's gradient and of the weight's."""
    return gradient, gradient * ((x - mean) * rstd)


@triton.jit
def scaled_pair(a: tl.tensor, b: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor) -> tl.tuple:
    """From totals of `plain_terms` to those of the other two."""
    return a * a_scale, b * b_scale


@triton.jit
def projections(
    totals: tl.tuple, length: tl.tensor, weight: tl.tensor, rstd: tl.tensor, centring: tl.tensor
) -> tl.tuple:
    """The `offset` and `slope` of `input_gradient`, and then the bias's and weight's gradients.

    `weight` is any that the terms left out. `centring` is 0 in an RMS norm, and otherwise 1.
    """
    plain, centred = totals
    scale = weight * _inverse(length, plain)
    offset = tl.where(centring != 0, product(plain, scale), 0)
    return offset, centred * rstd * rstd * scale, plain, centred * rstd


@triton.jit
def input_gradient(
    x: tl.tensor,
    gradient: tl.tensor,
    weight: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    offset: tl.tensor,
    slope: tl.tensor,
) -> tl.tensor:
    return (product(gradient, weight) - offset - (x - mean) * slope) * rstd


@triton.jit
def frozen_input_gradient(gradient: tl.tensor, weight: tl.tensor, rstd: tl.tensor) -> tl.tensor:
    """Where the statistics do not depend on the input."""
    return gradient * (weight * rstd)


@triton.jit
def two_values(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    return a, b
