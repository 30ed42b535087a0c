"""The kernel that sums. A program has some kept places, and all or a share of the reduced axis."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import keeps_subnormals, tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.tiling import last_first
from .lanes import Axes, Place, kept_place, load_held, load_step, reduced_places, with_held
from .statistic import Statistic, finished, sampled_shift, store_results
from .totals import across_threads, added, step_totals


class Share(NamedTuple):
    """A program's steps along the reduced axis, and the precision of its sums."""

    steps: Any  # at most
    stride: Any
    step_bits: int  # of the floats that add a step's terms
    total_bits: int  # and of those that add the steps and the threads


@triton.jit
def reduce_share(
    sources: tl.tuple,
    statistic: Statistic,
    share: Share,
    first: tl.tensor,
    kept: Place,
    axes: Axes,
    overlap: Overlap,
    displacement: tl.tensor = 0,
) -> tl.tuple:
    """Stores the statistic's outputs, and returns its results."""
    STEP: tl.constexpr = tl.float64 if share.step_bits == 64 else tl.float32
    TOTAL: tl.constexpr = tl.float64 if share.total_bits == 64 else tl.float32
    # It runs from the last step, which alone may have spare lanes, to the first.
    last = tl.minimum(share.steps - 1, (axes.reduced.length - 1 - first) // share.stride)
    places = reduced_places(first + last * share.stride, axes)
    wait_for_previous(overlap)
    held, shift = load_held(sources, kept, axes), sampled_shift(statistic, kept, axes)
    tiles = with_held(sources, load_step(sources, kept, places, axes), held)
    inputs = load_held(statistic.inputs, kept, axes)
    terms = step_totals(statistic.terms, tiles, shift, places.exists, axes.layout, STEP)
    totals: tl.tuple = ()
    for at in tl.static_range(len(terms)):
        totals += (terms[at].to(TOTAL) + 0.0,)  # as in ATen, no sum is -0
    for step in tl.range(last, loop_unroll_factor=1):
        earlier = reduced_places(first + (last - 1 - step) * share.stride, axes, True)
        loaded = with_held(sources, load_step(sources, kept, earlier, axes), held)
        totals = added(totals, step_totals(statistic.terms, loaded, shift, (), axes.layout, STEP))
    release_next(overlap)

    sums = across_threads(totals, axes.layout, axes.layout.is_inner)
    results = finished(statistic, sums, inputs, shift)
    is_first = kept.exists & reduced_places(0, axes).is_first[0]
    store_results(statistic.outputs, results, is_first, kept.offsets, (), axes, displacement)
    return results


@keeps_subnormals
@triton.jit(repr=lambda _: "tritonops_reduce")
def reduce(
    sources: tl.tuple, statistic: Statistic, share: Share, grid: Nest, axes: Axes, overlap: Overlap
) -> None:
    """`grid` gives a program's start on each axis, and the offset of its share's outputs."""
    top, first, displacement = offsets_at(last_first(), grid)
    first, kept = integer(first, grid.bits.indices), kept_place(top, axes)
    reduce_share(sources, statistic, share, first, kept, axes, overlap, displacement)
