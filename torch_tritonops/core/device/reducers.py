"""What a reduction makes of its terms. A kernel takes a `Reducer` as an argument."""

from typing import Any, NamedTuple

from .language import tl, triton
from .numbers import added_in_order, from_accumulator, to_accumulator


class Reducer(NamedTuple):
    """A reducer has the device functions that start, extend and finish a total.

    A `context` is what else a kernel knows: the elements' type, or where an output lies.
    """

    start: Any  # (SHAPE, DTYPE, context) -> the total before any term
    combine: Any  # (total, term, context) -> total
    finish: Any  # (total, count, ELEMENT) -> result
    absent: float = 0  # what stands in for a term that is masked
    halve: Any = False  # (pairs) -> their totals along axis 1. `tl.reduce` takes no record's field.


@triton.jit
def _zeros(SHAPE: tl.constexpr, DTYPE: tl.constexpr, context: tl.tuple = None) -> tl.tensor:
    return tl.full(SHAPE, 0, DTYPE)


@triton.jit
def negative_zeros(SHAPE: tl.constexpr, DTYPE: tl.constexpr, context: tl.tuple = None) -> tl.tensor:
    """Return negative zeros. Adding one changes nothing, not even the sign of a zero."""
    return tl.full(SHAPE, 0, DTYPE) * -1


@triton.jit
def _lowest(SHAPE: tl.constexpr, DTYPE: tl.constexpr, context: tl.tuple = None) -> tl.tensor:
    return tl.full(
        SHAPE, float("-inf") if DTYPE.is_floating() else DTYPE.get_int_min_value(), DTYPE
    )


@triton.jit
def _highest(SHAPE: tl.constexpr, DTYPE: tl.constexpr, context: tl.tuple = None) -> tl.tensor:
    return tl.full(SHAPE, float("inf") if DTYPE.is_floating() else DTYPE.get_int_max_value(), DTYPE)


@triton.jit
def _greater(total: tl.tensor, term: tl.tensor, context: tl.tuple = None) -> tl.tensor:
    return tl.maximum(total, term, tl.PropagateNan.ALL)


@triton.jit
def _lesser(total: tl.tensor, term: tl.tensor, context: tl.tuple = None) -> tl.tensor:
    return tl.minimum(total, term, tl.PropagateNan.ALL)


@triton.jit
def _add(total: tl.tensor, term: tl.tensor, context: tl.tuple = None) -> tl.tensor:
    return added_in_order(total, term)


@triton.jit
def _sums_of_pairs(pairs: tl.tensor) -> tl.tensor:
    return tl.reduce(pairs, 1, _add)


@triton.jit
def _maxima_of_pairs(pairs: tl.tensor) -> tl.tensor:
    return tl.reduce(pairs, 1, _greater)


@triton.jit
def _add_and_round(total: tl.tensor, term: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return to_accumulator(from_accumulator(added_in_order(total, term), ELEMENT))


@triton.jit
def _total(total: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return total


@triton.jit
def _quotient(total: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Return the total over the count.

    Integers are rounded down, and the quotient is 0 where the count is.

    A product with a reciprocal may be two units off, which only a 16-bit result can afford. The
    rows of a tile share their counts, and so that reciprocal.
    """
    total, divisor = tl.where(count == 0, 0, total), tl.where(count == 0, 1, count)
    if total.dtype == tl.int64:
        quotient = total // divisor
        quotient -= (quotient * divisor > total).to(tl.int64)
    elif ELEMENT == tl.float32:
        quotient = tl.div_rn(total, tl.broadcast_to(divisor, total.shape))
    elif ELEMENT == tl.float64:
        quotient = total / divisor
    else:
        scale = tl.where(tl.abs(divisor) < 2.0**-64, 2.0**64, 1.0)  # or the reciprocal overflows
        quotient = total * scale * (1 / (divisor * scale))
    return quotient


SUM = Reducer(_zeros, _add, _total, halve=_sums_of_pairs)
MEAN = Reducer(_zeros, _add, _quotient)

SIGNED_ZERO_SUM = Reducer(negative_zeros, _add, _total)
"""A lone term comes out as it went in, even -0."""

MINIMUM = Reducer(_highest, _lesser, _total)
MAXIMUM = Reducer(_lowest, _greater, _total, halve=_maxima_of_pairs)
"""A NaN wins."""

ROUNDED_SUM = Reducer(_zeros, _add_and_round, _total)
"""It rounds to the element's type after each term."""
