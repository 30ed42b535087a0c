"""The elementwise pass of a norm, alone or in one kernel with its sums."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import keeps_subnormals, tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.tiling import last_first
from .formulas import parameter_terms, shift_of
from .lanes import (
    Array,
    Axes,
    Place,
    kept_place,
    load_held,
    load_step,
    reduced_places,
    store,
    with_held,
)
from .reduce import Share, reduce_share
from .statistic import Statistic, finished, store_results
from .totals import across_threads, added, step_totals


class Pass(NamedTuple):
    target: Array
    function: Any  # (*sources, *the statistic's first `coefficients` results) -> the target
    sources: tuple[Array, ...]
    coefficients: int


@triton.jit
def _totals(
    TERMS: tl.constexpr, tiles: tl.tuple, shift: tl.tuple, places: Place, axes: Axes
) -> tl.tuple:
    totals = step_totals(TERMS, tiles, shift, places.exists, axes.layout)
    return across_threads(totals, axes.layout, axes.layout.is_inner)


@triton.jit
def _apply(
    work: Pass, tiles: tl.tuple, results: tl.tuple, kept: Place, places: Place, axes: Axes
) -> None:
    coefficients: tl.tuple = ()
    for at in tl.static_range(work.coefficients):
        coefficients += (results[at].to(tl.float32),)
    for at in tl.static_range(len(tiles)):
        values, exists = work.function(*(tiles[at] + coefficients)), kept.exists & places.exists[at]
        store(work.target, values, exists, kept.offsets, places.offsets[at], axes)


@triton.jit
def _normalize(
    work: Pass, statistic: Statistic, kept: Place, places: Place, axes: Axes, overlap: Overlap
) -> tl.tuple:
    """Returns what it loaded, of which earlier kernels of the plan write only what is held."""
    loaded = load_step(work.sources, kept, places, axes)
    wait_for_previous(overlap)
    tiles = with_held(work.sources, loaded, load_held(work.sources, kept, axes))
    inputs = load_held(statistic.inputs, kept, axes)
    totals: tl.tuple = ()
    shift: tl.tuple = ()
    if statistic.counts is not None:  # the whole row is here, so its count needs no sum
        count = tl.full([1, 1], 1, tl.float32) * statistic.length.to(tl.float32)
        totals += (count, _totals(statistic.counts, tiles, (), places, axes)[1])
        shift += (shift_of(totals[0], totals[1]),)
    if statistic.terms is not None:
        totals += _totals(statistic.terms, tiles, shift, places, axes)
    results = finished(statistic, totals, inputs)
    if work.function is not None:
        _apply(work, tiles, results, kept, places, axes)
    is_first = kept.exists & places.is_first[0]
    store_results(statistic.outputs, results, is_first, kept.offsets, (), axes)
    return tiles


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_normalize")
def normalize(work: Pass, statistic: Statistic, grid: Nest, axes: Axes, overlap: Overlap) -> None:
    """A program takes one step, which covers the reduced axis if there is anything to sum.

    After a kernel that has summed, it starts where that ended, which is still in L2.
    """
    top, left = offsets_at(tl.program_id(0) if statistic.terms is None else last_first(), grid)
    _normalize(work, statistic, kept_place(top, axes), reduced_places(left, axes), axes, overlap)


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_reduce_and_normalize")
def reduce_and_normalize(
    work: Pass, statistic: Statistic, share: Share, axes: Axes, overlap: Overlap
) -> None:
    """A program reads its rows twice, the second time from the cache."""
    top = integer(last_first(), axes.kept.bits.indices) * axes.layout.tile.height
    kept = kept_place(top, axes)
    results = reduce_share(work.sources, statistic, share, 0, kept, axes, overlap)
    held = load_held(work.sources, kept, axes)
    for step in tl.range(share.steps, loop_unroll_factor=1):
        places = reduced_places(step * share.stride, axes)
        tiles = with_held(work.sources, load_step(work.sources, kept, places, axes), held)
        _apply(work, tiles, results, kept, places, axes)


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_normalize_and_sum")
def normalize_and_sum(
    work: Pass,
    statistic: Statistic,
    partials: tl.tuple,
    steps: tl.tensor,
    axes: Axes,
    overlap: Overlap,
) -> None:
    """A backward pass over whole rows, whose parameters run along them.

    A program takes `steps` tiles of rows, and leaves its share of each parameter's gradient in its
    own row of `partials`. Those are `Output`s of `parameter_terms`.
    """
    places = reduced_places(0, axes)
    VECTOR: tl.constexpr = axes.layout.tile.load_vector
    zeros = tl.zeros([places.exists[0].shape[0], VECTOR], tl.float32)
    totals: tl.tuple = ()
    for _ in tl.static_range(axes.layout.tile.depth):
        totals += ((zeros, zeros),)
    program = integer(tl.program_id(0), axes.kept.bits.indices)
    for step in tl.range(steps, loop_unroll_factor=1):
        top = ((steps - 1 - step) * tl.num_programs(0) + program) * axes.layout.tile.height
        kept = kept_place(top, axes)
        tiles = _normalize(work, statistic, kept, places, axes, overlap)
        sums: tl.tuple = ()
        for at in tl.static_range(axes.layout.tile.depth):
            x, gradient, weight, mean, rstd = tiles[at]
            gradient = tl.where(kept.exists[:, None], gradient, 0)
            sums += (added(totals[at], parameter_terms(x, gradient, weight, mean, rstd)),)
        totals = sums
    release_next(overlap)

    first = kept_place(0, axes)
    row = integer(program, axes.kept.bits.offsets) * axes.reduced.length
    for at in tl.static_range(axes.layout.tile.depth):
        shares = across_threads(totals[at], axes.layout, False)
        is_first = first.is_first & places.exists[at]
        store_results(partials, shares, is_first, first.offsets, places.offsets[at], axes, row)
