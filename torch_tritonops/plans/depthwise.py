"""Launches for a convolution with one channel and one filter in each group.

Its products would leave tensor cores all but empty, so its groups are the channels of plain sums.
"""

import math

from ..integers import next_power_of_two
from ..layout import Layout, volume
from ..shapes import c_contiguous_stride
from .filtering import BIAS, IMAGE, OUTPUT, WEIGHT, Filtering
from .plan import Request, Scratch
from .product import launch_sum_of_parts
from .product_tiles import Gpu
from .staging import Staging
from .sweep import TAP, Run, Sweep, sweep_positions, sweep_windows
from .taps import WARPS, TapTiling, launch_sum_of_windows, launch_weighing, tiles_of
from .views import Array, View

_VECTORS_IN_A_THREAD, _MOST_ACCUMULATED_TAPS, _PROGRAMS_ON_A_PROCESSOR = 4, 9, 8


def stage_depthwise(
    filtering: Filtering, arrays: list[Array], staging: Staging, gpu: Gpu, request: Request
) -> None:
    """`arrays` are by slot."""
    batch, groups, *size = filtering.layouts[IMAGE].sizes
    rank, by_group, wanted = len(size), (Run.along("group", groups),), filtering.wanted

    def view(slot: int, sweep: Sweep) -> View:
        columns = (*sweep.places, Run.along("batch", batch)) if slot in (IMAGE, OUTPUT) else ()
        return arrays[slot].view(sweep, by_group, columns, sweep.terms + sweep.phases)

    def tiling(planes: View, vectors: int, unrolled: int) -> TapTiling:
        """With so many `vectors` for each thread, and whole lines of the cache if they fit."""
        vector = planes.transposed().vector()
        height = min(vector * (8 if groups % (8 * vector) == 0 else 4), next_power_of_two(groups))
        tiles = tiles_of(
            planes, height, 32 * WARPS * vector * vectors // height, request.interpreted
        )
        return TapTiling(*tiles, rank, unrolled, vectors=True)

    forward = sweep_windows(filtering.window, tuple(size))
    if wanted != WEIGHT:
        for sweep in (
            sweep_positions(filtering.window, tuple(size)) if wanted == IMAGE else [forward]
        ):
            result, planes = view(wanted, sweep), view(IMAGE + OUTPUT - wanted, sweep)
            bias = view(BIAS, sweep) if arrays[BIAS:] else None
            tiles = tiling(planes, _VECTORS_IN_A_THREAD, 2)
            staging.launches.append(
                launch_weighing(result, planes, view(WEIGHT, sweep), bias, tiles)
            )
        return

    planes, taps = view(IMAGE, forward), volume(forward.terms)
    unrolled = max(each for each in range(1, _MOST_ACCUMULATED_TAPS + 1) if taps % each == 0)
    tiles = tiling(planes, 1, unrolled)
    wanted_programs = _PROGRAMS_ON_A_PROCESSOR * gpu.processors
    count = min(wanted_programs * unrolled // taps // tiles.rows.number or 1, tiles.columns.number)
    parts = _parts(filtering, count, staging)
    stride = taps * groups
    by_tap = parts.view(forward, by_group, (), forward.terms)._replace(beyond=count * stride)
    result, whole = (
        each.view(forward, forward.terms, by_group) for each in (arrays[WEIGHT], parts)
    )
    staging.launches += (
        launch_sum_of_windows(by_tap, planes, view(OUTPUT, forward), tiles, count, stride),
        launch_sum_of_parts(result, whole, None, count, stride, request.interpreted),
    )


def _parts(filtering: Filtering, count: int, staging: Staging) -> Array:
    """Each is (*taps, groups)."""
    sizes = *[slide.kernel for slide in filtering.window.slides], filtering.groups
    itemsize = max(filtering.result.itemsize, 4)
    slot = staging.reserve(Scratch(count * math.prod(sizes), itemsize))
    layout = Layout(sizes, c_contiguous_stride(sizes), itemsize)
    taps = [(TAP, dim) for dim in range(len(sizes) - 1)]
    return Array.of(slot, f"fp{8 * itemsize}", layout, [*taps, "group"])
