"""Tiles for a fold."""

import math

from ..integers import next_power_of_two, power_of_two_factor, previous_power_of_two
from ..layout import SECTOR_BYTES, Dims, Layout, coalesce, volume
from .cover import Block, Cover
from .fold_launch import Reading
from .tiling import Tiling

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT = 32
_LOADS_IN_A_LOOP = 16


def tile_of_columns(covers: list[Cover], planes: Dims, block: Block) -> Tiling:
    positions = tuple([cover.whole for cover in covers])
    stride = covers[0].slide.stride
    if 0 < covers[0].tap_stride < covers[0].window_stride:
        # The columns are stored window by window, so a plane's few taps are all that is contiguous.
        if stride < 8 and volume(planes[:1]) >= 16:
            width = 4 * outputs_per_thread(block, 8)
            return Tiling(positions, width, planes, 32, transposed=True, store_vectors=())
    elif 1 < stride <= covers[0].size:
        return _tile_by_phase(covers, planes, block)
    return tile_in_order(positions + planes, block)


def tile_in_order(dims: Dims, block: Block) -> Tiling:
    """Neighbouring outputs read neighbouring windows. Stores are too few to be worth vectors."""
    return Tiling(dims, 128 * outputs_per_thread(block, 8), store_vectors=())


def _tile_by_phase(covers: list[Cover], planes: Dims, block: Block) -> Tiling:
    """With a stride, neighbouring windows are a period apart in the output: a transpose.

    The phase is a constant of each column, so the compiler drops the terms that it cannot have.
    """
    phases, periods = zip(*map(Cover.phases_and_periods, covers), strict=True)
    outputs = max(outputs_per_thread(block, min(4 * next_power_of_two(phases[0].size), 16)), 2)
    width = min(next_power_of_two(phases[0].size), 8 * outputs, 64)
    warps = 8 if width > 4 * outputs else 4
    rows, inner = periods + planes, coalesce(phases[1:])
    if width <= 4 and all(cover.pattern.terms == 1 for cover in covers):
        # Stores are half the traffic here, so keep the output's rows in order, and sectors whole.
        rows, inner = (periods[0], *(cover.whole for cover in covers[1:]), *planes), ()
    return Tiling(
        phases[:1],
        width,
        rows,
        32 * warps * outputs // width,
        warps=warps,
        transposed=True,
        inner=inner,
        store_vectors=(min(power_of_two_factor(phases[0].size), width),),
    )


def outputs_per_thread(block: Block, most: int) -> int:
    loads = _LOADS_IN_A_LOOP if block.looped else _LOADS_IN_FLIGHT
    return min(previous_power_of_two(loads // block.loops.length), most)


def tile_of_patches(
    covers: list[Cover], planes: Dims, block: Block, matrix: Layout, weighted: bool
) -> tuple[Tiling, Reading]:
    """`planes` are the channels and the batch."""
    positions, (channels, batch) = tuple([cover.whole for cover in covers]), planes
    most = math.gcd(matrix.alignment // matrix.itemsize or 1, batch.source)
    steps = [step for cover in covers for step in (cover.window_stride, cover.tap_stride)]
    if channels.source == 1 and channels.size * matrix.itemsize >= SECTOR_BYTES:
        vector = math.gcd(most, channels.size, *steps)
        height = min(next_power_of_two(channels.size), 32)
        width = 128 * vector * outputs_per_thread(block, 16 // vector) // height
        tiling = Tiling(positions, width, (channels,), height, transposed=True, outer=(batch,))
        return tiling, Reading(vector)
    kernel, dilation, padding, stride, _ = covers[0].slide
    vector = 1
    if covers[0].tap_stride == dilation == 1:
        shared = kernel, padding, stride, covers[0].size, channels.source, steps[0], *steps[2:]
        # A thread's taps must be those of one vector of weights.
        vector = math.gcd(most, *shared, 4 * weighted)
    rows = coalesce(planes)
    height = min(
        outputs_per_thread(block, 8 if vector == 1 else 16 // vector),
        previous_power_of_two(volume(rows)),
    )
    return Tiling(positions, 128 * vector, rows, height, store_vectors=(vector,)), Reading(
        vector, once=vector > 1
    )
