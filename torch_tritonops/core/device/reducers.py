"""What a reduction makes of its terms. A kernel takes a `Reducer` as an argument."""

from typing import Any, NamedTuple

from .language import tl, triton
from .numbers import added_in_order, from_accumulator, to_accumulator


class Reducer(NamedTuple):
    """Three device functions, whose values are in the accumulator's type."""

    start: Any  # (SHAPE, DTYPE) -> the total before any term
    combine: Any  # (total, term, ELEMENT) -> total
    finish: Any  # (total, count, ELEMENT) -> result
    absent: float = 0  # what stands in for a term that is masked


@triton.jit
def _zeros(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    return tl.full(SHAPE, 0, DTYPE)


@triton.jit
def negative_zeros(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    """Adding one changes nothing, not even the sign of a zero."""
    return tl.full(SHAPE, 0, DTYPE) * -1


@triton.jit
def _lowest(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    return tl.full(SHAPE, -(2**63) if DTYPE == tl.int64 else float("-inf"), DTYPE)


@triton.jit
def _highest(SHAPE: tl.constexpr, DTYPE: tl.constexpr) -> tl.tensor:
    return tl.full(SHAPE, 2**63 - 1 if DTYPE == tl.int64 else float("inf"), DTYPE)


@triton.jit
def _greater(total: tl.tensor, term: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return tl.maximum(total, term, tl.PropagateNan.ALL)


@triton.jit
def _lesser(total: tl.tensor, term: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return tl.minimum(total, term, tl.PropagateNan.ALL)


@triton.jit
def _add(total: tl.tensor, term: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return added_in_order(total, term)


@triton.jit
def _add_and_round(total: tl.tensor, term: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return to_accumulator(from_accumulator(added_in_order(total, term), ELEMENT))


@triton.jit
def _total(total: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    return total


@triton.jit
def _quotient(total: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Integers are rounded down, and the quotient is 0 where the count is.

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


SUM = Reducer(_zeros, _add, _total)
MEAN = Reducer(_zeros, _add, _quotient)

SIGNED_ZERO_SUM = Reducer(negative_zeros, _add, _total)
"""A lone term comes out as it went in, even -0."""

MAXIMUM, MINIMUM = Reducer(_lowest, _greater, _total), Reducer(_highest, _lesser, _total)
"""A NaN wins."""

ROUNDED_SUM = Reducer(_zeros, _add_and_round, _total)
"""It rounds to the element's type after each term."""
