"""The elementwise pass of a norm. Where a step covers the reduced axis, it does the sums too."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import keeps_subnormals, tl, triton
from ....core.device.tiling import last_first
from .formulas import moments, parameter_terms, values_of
from .lanes import (
    Array,
    Axes,
    Place,
    kept_place,
    load_held,
    load_step,
    reduced_places,
    store,
)
from .statistic import Statistic, across_threads, added, finished, step_totals, store_results


class Pass(NamedTuple):
    target: Array
    function: Any  # (*sources, *the statistic's first `coefficients` results) -> the target
    sources: tuple[Array, ...]
    coefficients: int
    is_centred: bool  # the statistic's shift is the mean of the first source


@triton.jit
def _totals(
    TERMS: tl.constexpr, tiles: tl.tuple, shift: tl.tuple, places: Place, axes: Axes
) -> tl.tuple:
    totals = step_totals(TERMS, tiles, shift, places.exists, axes.layout)
    return across_threads(totals, axes.layout, axes.layout.is_inner)


@triton.jit
def _normalize(
    work: Pass, statistic: Statistic, kept: Place, places: Place, axes: Axes
) -> tl.tuple:
    """Returns what it loaded."""
    tiles = load_step(work.sources, load_held(work.sources, kept, axes), kept, places, axes)
    inputs = load_held(statistic.inputs, kept, axes)
    totals: tl.tuple = ()
    shift: tl.tuple = ()
    if work.is_centred:
        firsts: tl.tuple = ()
        for at in tl.static_range(len(tiles)):
            firsts += ((tiles[at][0],),)
        shift += (_totals(values_of, firsts, (), places, axes)[0] * (1 / statistic.length),)
        totals = _totals(moments, firsts, shift, places, axes)
    elif statistic.terms is not None:
        totals = _totals(statistic.terms, tiles, shift, places, axes)
    results = finished(statistic, totals, inputs, shift)
    if work.function is not None:
        for at in tl.static_range(len(tiles)):
            values = work.function(*(tiles[at] + results[: work.coefficients]))
            store(
                work.target,
                values,
                kept.exists & places.exists[at],
                kept.offsets,
                places.offsets[at],
                axes,
            )
    is_first = kept.exists & places.is_first[0]
    store_results(statistic.outputs, results, is_first, kept.offsets, (), axes)
    return tiles


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_normalize")
def normalize(work: Pass, statistic: Statistic, grid: Nest, axes: Axes) -> None:
    """After a pass that has summed, it starts where that ended, which is still in L2."""
    number = tl.program_id(0) if statistic.terms is None else last_first()
    top, left = offsets_at(number, grid)
    _normalize(work, statistic, kept_place(top, axes), reduced_places(left, axes), axes)


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_normalize_and_sum")
def normalize_and_sum(
    work: Pass, statistic: Statistic, partials: tl.tuple, steps: tl.tensor, axes: Axes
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
    for step in tl.range(steps, num_stages=axes.layout.tile.stages, loop_unroll_factor=1):
        top = ((steps - 1 - step) * tl.num_programs(0) + program) * axes.layout.tile.height
        kept = kept_place(top, axes)
        tiles = _normalize(work, statistic, kept, places, axes)
        sums: tl.tuple = ()
        for at in tl.static_range(axes.layout.tile.depth):
            x, gradient, weight, mean, rstd = tiles[at]
            gradient = tl.where(kept.exists[:, None], gradient, 0)
            sums += (added(totals[at], parameter_terms(x, gradient, weight, mean, rstd)),)
        totals = sums

    first = kept_place(0, axes)
    row = integer(program, axes.kept.bits.offsets) * axes.reduced.length
    for at in tl.static_range(axes.layout.tile.depth):
        shares = across_threads(totals[at], axes.layout, False)
        is_first = first.is_first & places.exists[at]
        store_results(partials, shares, is_first, first.offsets, places.offsets[at], axes, row)
