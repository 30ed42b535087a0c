"""The totals of a reduction's statistic: of each lane's steps, and then of a whole program.

`tl.sum` adds in an order that follows the tile's layout, and so the dtypes. Here each addition has
just two terms, and they come in the order that `schedule/order.py` describes, whatever the tile.
"""

from typing import NamedTuple

from ....core.device.language import tl, triton
from ....core.device.reducers import Reducer
from .evaluator import picked
from .lanes import Layout
from .pairs import across_lanes, by_pairs
from .statistics import Statistic


class Summation(NamedTuple):
    """This is a `Reduce` in a kernel.

    With several arguments it merges the totals of earlier shares.
    """

    statistic: Statistic
    arguments: tuple[int, ...]
    widens_terms: bool  # to float64
    widens_totals: bool  # likewise, once a step's terms have been added


@triton.jit
def combined(reducer: Reducer, totals: tl.tuple, terms: tl.tuple) -> tl.tuple:
    results: tl.tuple = ()
    for at in tl.static_range(len(terms)):
        results += (reducer.combine(*tl.broadcast(totals[at], terms[at].to(totals[at].dtype))),)
    return results


@triton.jit
def _terms(summation: Summation, values: tl.tuple, shift: tl.tuple) -> tl.tuple:
    """Return one tile's terms of the later totals if there is a shift, and else of the first."""
    arguments = picked(values, summation.arguments)
    if len(shift) > 0 and len(arguments) > 1:
        terms = summation.statistic.moved(*(arguments + shift))
    elif len(shift) > 0:
        terms = summation.statistic.shifted(*(arguments + shift))
    elif len(arguments) > 1:
        terms = arguments[: 1 + summation.statistic.counts]
    elif summation.statistic.counts:
        terms = (tl.full([1, 1], 1, tl.float32),) + arguments
    elif summation.widens_terms:
        terms = (arguments[0].to(tl.float64),)
    else:
        terms = arguments
    return terms


@triton.jit
def _quad_totals(
    summation: Summation,
    reducer: Reducer,
    tiles: tl.tuple,
    shift: tl.tuple,
    layout: Layout,
) -> tl.tuple:
    """Combine each quad's terms. It lies within a vector, or spans all of these tiles."""
    VECTOR: tl.constexpr = layout.tile.load_vector
    THREADS: tl.constexpr = layout.tile.height * layout.tile.width // VECTOR
    OWN: tl.constexpr = min(layout.quad, VECTOR)
    if len(tiles) > 1:
        low = _quad_totals(summation, reducer, tiles[: len(tiles) // 2], shift, layout)
        high = _quad_totals(summation, reducer, tiles[len(tiles) // 2 :], shift, layout)
        totals = combined(reducer, low, high)
    else:
        terms, totals = _terms(summation, tiles[0], shift), ()
        for at in tl.static_range(len(terms)):
            if layout.is_inner:
                term = tl.broadcast_to(terms[at], [THREADS, VECTOR])
                totals += (by_pairs(term, reducer, OWN),)
            else:
                totals += (tl.broadcast_to(terms[at], [THREADS, terms[at].shape[1]]),)
    return totals


@triton.jit
def _for_each_term(shift: tl.tensor, layout: Layout) -> tl.tensor:
    """Return the shift of each element of a vector, from that of each of its quads."""
    VECTOR: tl.constexpr = layout.tile.load_vector
    if shift.shape[1] > 1 and shift.shape[1] < VECTOR:
        SHAPE: tl.constexpr = [shift.shape[0], shift.shape[1], layout.quad]
        shift = tl.reshape(tl.broadcast_to(shift[:, :, None], SHAPE), [shift.shape[0], VECTOR])
    return shift


@triton.jit
def _step_totals(
    summation: Summation,
    reducer: Reducer,
    tiles: tl.tuple,
    shift: tl.tuple,
    exists: tl.tuple,
    layout: Layout,
) -> tl.tuple:
    """Return each lane's totals. `exists` has a mask for each tile, or none if all are full."""
    GROUP: tl.constexpr = max(layout.quad // layout.tile.load_vector, 1)
    totals: tl.tuple = ()
    for first in tl.static_range(0, len(tiles), GROUP):
        terms = _quad_totals(summation, reducer, tiles[first : first + GROUP], shift, layout)
        if len(exists) > 0:
            present: tl.tuple = ()
            for at in tl.static_range(len(terms)):
                nothing = reducer.start([1, 1], terms[at].dtype)
                present += (tl.where(exists[first][:, None], terms[at], nothing),)
            terms = present
        totals = combined(reducer, totals, terms) if first > 0 else terms
    return totals


@triton.jit
def _begun(summation: Summation, reducer: Reducer, totals: tl.tuple) -> tl.tuple:
    """Return a first step's totals in their final type. As in ATen, no sum is -0."""
    starts: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        starts += (
            reducer.start([1, 1], tl.float64 if summation.widens_totals else totals[at].dtype),
        )
    return combined(reducer, starts, totals)


@triton.jit
def with_step(
    totals: tl.tuple, summation: Summation, tiles: tl.tuple, exists: tl.tuple, layout: Layout
) -> tl.tuple:
    """Return each lane's totals after one more step. Before the first step there are none.

    A shift follows all that the lane has seen, this step included.
    """
    first = _step_totals(summation, summation.statistic.reducer, tiles, (), exists, layout)
    if len(totals) > 0:
        results = combined(summation.statistic.reducer, totals, first)
    else:
        results = _begun(summation, summation.statistic.reducer, first)
    if summation.statistic.totals > 1:
        shift = summation.statistic.shift_of(*results)
        later = _step_totals(
            summation,
            summation.statistic.adder,
            tiles,
            (_for_each_term(shift, layout),),
            exists,
            layout,
        )
        if len(totals) > 0:
            results += combined(
                summation.statistic.adder, summation.statistic.moved(*(totals + (shift,))), later
            )
        else:
            results += _begun(summation, summation.statistic.adder, later)
    return results


@triton.jit
def program_totals(totals: tl.tuple, summation: Summation, layout: Layout) -> tl.tuple:
    """Return the totals of all the lanes that share a result, from each one's own."""
    first = totals[: 1 + summation.statistic.counts]
    results = across_lanes(first, summation.statistic.reducer, layout, layout.is_inner)
    if summation.statistic.totals > 1:
        later = summation.statistic.moved(*(totals + (summation.statistic.shift_of(*results),)))
        results += across_lanes(later, summation.statistic.adder, layout, layout.is_inner)
    return results


@triton.jit
def whole_totals(
    summation: Summation, tiles: tl.tuple, exists: tl.tuple, length: tl.tensor, layout: Layout
) -> tl.tuple:
    """Return the totals of one step that covers the axis, so that a shift need never be moved."""
    first = _step_totals(summation, summation.statistic.reducer, tiles, (), exists, layout)
    first = _begun(summation, summation.statistic.reducer, first)
    count: tl.tuple = ()
    if summation.statistic.counts and len(summation.arguments) == 1:  # which needs no sum
        first, count = first[1:], (tl.zeros([1, 1], first[0].dtype) + length.to(first[0].dtype),)
    results = count + across_lanes(first, summation.statistic.reducer, layout, layout.is_inner)
    if summation.statistic.totals > 1:
        shift = (summation.statistic.shift_of(*results),)
        later = _begun(
            summation,
            summation.statistic.adder,
            _step_totals(summation, summation.statistic.adder, tiles, shift, exists, layout),
        )
        results += across_lanes(later, summation.statistic.adder, layout, layout.is_inner)
    return results
