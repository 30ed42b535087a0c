"""The kernel that sums. A program has some kept places, and all or a share of the reduced axis."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import keeps_subnormals, tl, triton
from ....core.device.tiling import last_first
from .lanes import Axes, kept_place, load_held, load_step, reduced_places
from .statistic import (
    Statistic,
    across_threads,
    added,
    finished,
    sampled_shift,
    step_totals,
    store_results,
)


class Share(NamedTuple):
    """A program's steps along the reduced axis, and the precision of its sums."""

    steps: Any  # at most
    stride: Any
    step_bits: int  # of the floats that add a step's terms
    total_bits: int  # and of those that add the steps and the threads


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_reduce")
def reduce(sources: tl.tuple, statistic: Statistic, share: Share, grid: Nest, axes: Axes) -> None:
    """`grid` gives a program's start on each axis, and the offset of its share's outputs."""
    STEP: tl.constexpr = tl.float64 if share.step_bits == 64 else tl.float32
    TOTAL: tl.constexpr = tl.float64 if share.total_bits == 64 else tl.float32
    top, first, displacement = offsets_at(last_first(), grid)
    first, kept = integer(first, grid.bits.indices), kept_place(top, axes)
    held, shift = load_held(sources, kept, axes), sampled_shift(statistic, kept, axes)

    # It runs from the last step, which alone may have spare lanes, to the first.
    last = tl.minimum(share.steps - 1, (axes.reduced.length - 1 - first) // share.stride)
    places = reduced_places(first + last * share.stride, axes)
    tiles = load_step(sources, held, kept, places, axes)
    terms = step_totals(statistic.terms, tiles, shift, places.exists, axes.layout, STEP)
    totals: tl.tuple = ()
    for at in tl.static_range(len(terms)):
        totals += (terms[at].to(TOTAL) + 0.0,)  # as in ATen, no sum is -0
    for step in tl.range(last, loop_unroll_factor=1):
        earlier = reduced_places(first + (last - 1 - step) * share.stride, axes)
        loaded = load_step(sources, held, kept, earlier, axes)
        totals = added(totals, step_totals(statistic.terms, loaded, shift, (), axes.layout, STEP))

    inputs = load_held(statistic.inputs, kept, axes)
    sums = across_threads(totals, axes.layout, axes.layout.is_inner)
    results = finished(statistic, sums, inputs, shift)
    is_first = kept.exists & reduced_places(0, axes).is_first[0]
    store_results(statistic.outputs, results, is_first, kept.offsets, (), axes, displacement)
