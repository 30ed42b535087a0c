"""Tiles for a fold of columns."""

from ..integers import next_power_of_two, power_of_two_factor, previous_power_of_two
from ..layout import Dims, coalesce, volume
from .cover import Block, Cover
from .tiling import Tiling, mostly_fills

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT = 32
_LOADS_IN_A_LOOP = 16


def tile_of_columns(covers: list[Cover], planes: Dims, block: Block, is_plain: bool) -> Tiling:
    """A plain fold has no echoes, weights or counts."""
    positions = tuple([cover.whole for cover in covers])
    stride = covers[0].slide.stride
    if 0 < covers[0].tap_stride < covers[0].window_stride:
        # The columns are stored window by window, so a plane's few taps are all that is contiguous.
        if stride < 8 and volume(planes[:1]) >= 16:
            width = 4 * outputs_per_thread(block, 8)
            return Tiling(positions, width, planes, 32, transposed=True, store_vectors=())
    elif 1 < stride <= covers[0].size:
        return _tile_by_phase(covers, planes, block)
    elif not is_plain and volume(planes) >= 4 and mostly_fills(volume(positions), 64):
        # Rows of planes share those, and a narrow tile touches an edge less often.
        height = 2 * outputs_per_thread(block, 2)
        return Tiling(positions, 64, planes, height, warps=2, store_vectors=())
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
