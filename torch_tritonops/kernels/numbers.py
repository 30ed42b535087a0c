"""Conversions between the types of elements, and to and from the type that sums them."""

import triton
import triton.language as tl

from .addressing import integer

# The interpreter rounds bfloat16 wrongly, so there the conversions work on the bits.
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def to_accumulator(values: tl.tensor, PAIRED: tl.constexpr = False) -> tl.tensor:
    """Narrow types become float32.

    PAIRED ones were loaded two to a word. A mask widens the upper, where a conversion takes two
    instructions.
    """
    if values.dtype.primitive_bitwidth >= 32:
        result = values
    elif (_INTERPRETED or PAIRED) and values.dtype == tl.bfloat16:
        bits = values.to(tl.uint16, bitcast=True).to(tl.uint32)
        result = (bits << 16).to(tl.float32, bitcast=True)
    else:
        result = values.to(tl.float32)
    return result


@triton.jit
def to_factor(values: tl.tensor) -> tl.tensor:
    """For `tl.dot`. The interpreter's cannot multiply bfloat16."""
    return to_accumulator(values) if _INTERPRETED else values


@triton.jit
def nothing_to_add(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    """Negative zeros: adding one changes nothing, not even the sign of a zero."""
    return tl.full(SHAPE, 0, DTYPE) * -1


@triton.jit
def divided(total: tl.tensor, count: tl.tensor, STORED: tl.constexpr) -> tl.tensor:
    """Integers are rounded down, and the quotient is 0 where the count is.

    A product with a reciprocal may be two units off, which only a 16-bit result can afford. The
    rows of a tile share their counts, and so that reciprocal.
    """
    total, divisor = tl.where(count == 0, 0, total), tl.where(count == 0, 1, count)
    if total.dtype == tl.int64:
        quotient = total // divisor
        quotient -= (quotient * divisor > total).to(tl.int64)
    elif STORED == tl.float32:
        quotient = tl.div_rn(total, tl.broadcast_to(divisor, total.shape))
    elif STORED == tl.float64:
        quotient = total / divisor
    else:
        scale = tl.where(tl.abs(divisor) < 2.0**-64, 2.0**64, 1.0)  # or the reciprocal overflows
        quotient = total * scale * (1 / (divisor * scale))
    return quotient


@triton.jit
def from_word(word: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """A number of 32 or 64 bits, from the low end of an int64."""
    return integer(word, DTYPE.primitive_bitwidth).to(DTYPE, bitcast=True)


@triton.jit
def from_accumulator(total: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Round to nearest, ties to even. Bytes are booleans, whose sum is their disjunction."""
    if DTYPE == tl.uint8:
        result = (total != 0).to(tl.uint8)
    elif _INTERPRETED and DTYPE == tl.bfloat16:
        bits = total.to(tl.uint32, bitcast=True)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        result = tl.where(total != total, 0x7FFF, rounded).to(tl.uint16).to(DTYPE, bitcast=True)
    else:
        result = total.to(DTYPE)
    return result


@triton.jit
def converted(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """As ATen casts: by way of float32, so a float64 is rounded twice on its way to 16 bits."""
    if values.dtype != DTYPE:
        single = to_accumulator(values).to(tl.float32)
        if values.dtype == tl.float16 and DTYPE == tl.float64:
            # The compiler would merge the two steps into one that keeps a NaN's payload.
            bits = tl.where(single != single, 0x7FFFFFFF, single.to(tl.int32, bitcast=True))
            single = bits.to(tl.float32, bitcast=True)
        values = from_accumulator(single, DTYPE)
    return values
