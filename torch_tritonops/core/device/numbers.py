"""Conversions between the types of elements, and to and from the type that sums them."""

from .language import tl, triton

# From Triton 3.8, LLVM's vectoriser may gather a chain of additions into one reduction, and then
# reorder its terms (triton-lang/triton, pull request 10779).
_REORDERS_CHAINS = tl.constexpr(not str(triton.__version__).startswith(("3.6.", "3.7.")))


@triton.jit
def to_accumulator(values: tl.tensor, PAIRED: tl.constexpr = False) -> tl.tensor:
    """Return the values in the type in which they are summed. Narrow types become float32.

    PAIRED ones were loaded two to a word. A mask widens the upper, where a conversion takes two
    instructions.
    """
    if values.dtype.primitive_bitwidth >= 32:
        result = values
    elif PAIRED and values.dtype == tl.bfloat16:
        bits = values.to(tl.uint16, bitcast=True).to(tl.uint32)
        result = (bits << 16).to(tl.float32, bitcast=True)
    else:
        result = values.to(tl.float32)
    return result


@triton.jit
def from_word(word: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Return a number from the low end of an int64."""
    return word.to(tl.core.get_int_dtype(DTYPE.primitive_bitwidth, True)).to(DTYPE, bitcast=True)


@triton.jit
def from_accumulator(total: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Round to nearest, ties to even. Bytes are booleans, whose sum is their disjunction."""
    return (total != 0 if DTYPE == tl.uint8 else total).to(DTYPE)


@triton.jit
def converted(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Cast as ATen does, by way of float32. So a float64 is rounded twice on its way to 16 bits."""
    if values.dtype != DTYPE:
        single = to_accumulator(values).to(tl.float32)
        if values.dtype == tl.float16 and DTYPE == tl.float64:
            # The compiler would merge the two steps into one that keeps a NaN's payload.
            bits = tl.where(single != single, 0x7FFFFFFF, single.to(tl.int32, bitcast=True))
            single = bits.to(tl.float32, bitcast=True)
        values = from_accumulator(single, DTYPE)
    return values


@triton.jit
def rounded(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Round floats to those that DTYPE can hold, and keep them in their own type."""
    if DTYPE == tl.bfloat16:
        # The upper half of a pair is a float already. A lone conversion has an eighth of the speed.
        pair: tl.constexpr = "cvt.rn.bf16x2.f32 $0, $1, 0f00000000;"
        values = tl.inline_asm_elementwise(pair, "=r,r", [values], tl.float32, True, 1)
    else:
        values = values.to(DTYPE).to(tl.float32)
    return values


@triton.jit
def added_in_order(total: tl.tensor, term: tl.tensor) -> tl.tensor:
    """Return the next sum of a chain whose order of terms decides its bits."""
    if _REORDERS_CHAINS and total.dtype == tl.float32 and term.dtype == tl.float32:
        ADD: tl.constexpr = "add.rn.f32 $0, $1, $2;"
        result = tl.inline_asm_elementwise(ADD, "=f,f,f", [total, term], tl.float32, True, 1)
    elif _REORDERS_CHAINS and total.dtype == tl.float64 and term.dtype == tl.float64:
        WIDE_ADD: tl.constexpr = "add.rn.f64 $0, $1, $2;"
        result = tl.inline_asm_elementwise(WIDE_ADD, "=d,d,d", [total, term], tl.float64, True, 1)
    else:
        result = total + term
    return result


@triton.jit
def approximate_reciprocal(x: tl.tensor) -> tl.tensor:
    """Return 1 / x by one instruction, within a unit in the last place. It flushes subnormals."""
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


LARGEST_COUNT = tl.constexpr(2**16)


@triton.jit
def divided_by_count(total: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Return the IEEE quotient of a sum of elements and a count up to LARGEST_COUNT.

    It has no branch: a product with the reciprocal, which rows may share, is corrected once. No
    such quotient is near a tie unless it is subnormal, and then only a float32 element shows which
    way that is broken.
    """
    inverse = approximate_reciprocal(count)
    estimate = total * inverse
    excess = tl.fma(estimate, tl.broadcast_to(count, total.shape), total * -1)
    shortfall = tl.minimum(excess, 2.0**127) * -1  # without the NaN that an infinity leaves
    if ELEMENT == tl.float32:
        # These two differ only at a tie, where the even one wins.
        less = tl.fma(shortfall, tl.broadcast_to(inverse * (1 - 2.0**-20), total.shape), estimate)
        more = tl.fma(shortfall, tl.broadcast_to(inverse * (1 + 2.0**-20), total.shape), estimate)
        quotient = tl.where(less.to(tl.int32, bitcast=True) & 1 == 0, less, more)
    else:
        quotient = tl.fma(shortfall, tl.broadcast_to(inverse, total.shape), estimate)
    return quotient
