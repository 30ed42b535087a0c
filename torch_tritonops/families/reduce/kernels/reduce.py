"""The kernel that sums. A program has some kept places, and all or a share of the reduced axis."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import keeps_subnormals, tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.tiling import last_first
from .lanes import Axes, Place, kept_place, load_held, load_step, reduced_places, with_held
from .statistic import Statistic, finished, store_results
from .totals import program_totals, with_step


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
    held = load_held(sources, kept, axes)
    tiles = with_held(sources, load_step(sources, kept, places, axes), held)
    inputs = load_held(statistic.inputs, kept, axes)
    totals = with_step((), statistic, tiles, places.exists, axes.layout, STEP, TOTAL)
    for step in tl.range(last, loop_unroll_factor=1):
        earlier = reduced_places(first + (last - 1 - step) * share.stride, axes, True)
        loaded = with_held(sources, load_step(sources, kept, earlier, axes), held)
        totals = with_step(totals, statistic, loaded, (), axes.layout, STEP, TOTAL)
    release_next(overlap)

    results = finished(statistic, program_totals(totals, statistic, axes.layout), inputs)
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
