"""What a reduction can compute: a sum, an extremum, moments, or a sum of exponentials.

The last two would lose their accuracy without a *shift* that lies near the data: the mean for
moments, and the maximum for exponentials. So their first totals give a shift, and their others are
sums about it. Two sets of totals are merged by moving both to the shift of their union, and no
pattern in the data can make them cancel.
"""

from typing import Any, NamedTuple

from ....core.device import reducers
from ....core.device.language import libdevice, tl, triton
from ....core.device.numbers import approximate_reciprocal
from ....core.device.reducers import Reducer
from .transcendental import LOG2_E, approximate_exp2


class Statistic(NamedTuple):
    """A statistic has the device functions that compute a reduction's totals.

    One with a single total has no shift, and a record in a kernel cannot hold None.
    """

    reducer: Reducer  # it combines the first totals: the count if there is one, and the terms
    totals: int = 1  # the first ones, and then those about the shift
    counts: bool = False
    shift_of: Any = False  # (the first totals) -> shift
    shifted: Any = False  # (term, shift) -> a term for each later total
    moved: Any = False  # (all the totals, another shift) -> the later totals about that one
    adder: Reducer = reducers.SUM  # of the later totals. Triton lets no kernel name a record.
    is_exact: bool = False  # where results are few, even the first additions are in float64


@triton.jit
def mean_shift(count: tl.tensor, plain: tl.tensor) -> tl.tensor:
    """Return the shift for moments.

    It need only be near the mean, but each kernel that meets these totals must find its bits.
    """
    return plain.to(tl.float32) * approximate_reciprocal(tl.maximum(count.to(tl.float32), 1))


@triton.jit
def _moments(x: tl.tensor, shift: tl.tensor) -> tl.tuple:
    return x - shift, (x - shift) * (x - shift)


@triton.jit
def _moved_moments(
    count: tl.tensor, plain: tl.tensor, shifted: tl.tensor, squares: tl.tensor, shift: tl.tensor
) -> tl.tuple:
    distance = shift.to(shifted.dtype) - mean_shift(count, plain).to(shifted.dtype)
    moved = shifted - count * distance
    return moved, squares - distance * (shifted + moved)


@triton.jit
def finite_shift(top: tl.tensor) -> tl.tensor:
    """Return the shift for exponentials. An infinite maximum would make a NaN of its own term."""
    return tl.where(tl.abs(top) == float("inf"), 0, top)


@triton.jit
def _exponential(x: tl.tensor, shift: tl.tensor) -> tl.tuple:
    return (libdevice.exp(x - shift),)


@triton.jit
def rough_exp(x: tl.tensor) -> tl.tensor:
    """Return exp(x) in three instructions. It errs by far less than 16 bits can show."""
    root = approximate_exp2(x * (LOG2_E / 2))  # which is not subnormal where its square is
    return root * root


@triton.jit
def _rough_exponential(x: tl.tensor, shift: tl.tensor) -> tl.tuple:
    """A subnormal term may be flushed, since the maximum's own is 1."""
    return (approximate_exp2((x - shift) * LOG2_E),)


@triton.jit
def _moved_exponentials(top: tl.tensor, total: tl.tensor, shift: tl.tensor) -> tl.tuple:
    return (total * libdevice.exp(top - shift),)


@triton.jit
def _roughly_moved_exponentials(top: tl.tensor, total: tl.tensor, shift: tl.tensor) -> tl.tuple:
    return (total * _rough_exponential(top, shift)[0],)


SUM = Statistic(reducers.SUM)
EXACT_SUM = SUM._replace(is_exact=True)
MAXIMUM = Statistic(reducers.MAXIMUM)

MOMENTS = Statistic(reducers.SUM, 4, True, mean_shift, _moments, _moved_moments)
"""The count, the sum, and the sums of the terms less the shift and of their squares."""

EXPONENTIALS = Statistic(
    reducers.MAXIMUM, 2, False, finite_shift, _exponential, _moved_exponentials
)
"""The maximum, and the sum of the exponentials of the terms less the shift."""

ROUGH_EXPONENTIALS = EXPONENTIALS._replace(
    shifted=_rough_exponential, moved=_roughly_moved_exponentials
)
