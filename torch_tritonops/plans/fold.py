"""Plans for fold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..kernels.fold import Loops, Overlap, fold
from ..layout import HALVES, Dim, Dims, Layout, Window, coalesce, in_halves, volume
from ..shapes import (
    c_contiguous_stride,
    next_power_of_two,
    power_of_two_factor,
    previous_power_of_two,
)
from .cover import Cover, block_loop, describe_covers, unrolled_block
from .plan import Launch, Plan, Pointer, Request
from .tiling import REGISTERS_FOR_GATHERS, Tiling
from .walk import Widths, build_walk

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT = 32
_LOADS_IN_A_LOOP = 16


@dataclass(frozen=True)
class Summand:
    """The type that fold adds: an element, or either half of a complex one."""

    name: str  # Triton's
    itemsize: int


def plan_fold(
    columns: Layout, size: tuple[int, ...], window: Window, summand: Summand, request: Request
) -> Plan:
    """From (batch, channels * taps, windows) to (batch, channels, *size)."""
    sizes = (columns.sizes[0], columns.sizes[1] // window.taps, *size)
    strides = c_contiguous_stride(sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())

    parts = columns.itemsize // summand.itemsize
    covers = describe_covers(columns, size, strides[2:], window, parts)
    batch_stride, row_stride, _ = columns.steps
    planes: Dims = (
        Dim(sizes[1], row_stride * window.taps, strides[1]),
        Dim(sizes[0], batch_stride, strides[0]),
    )
    if parts == 2:
        positions = (cover.whole() for cover in covers)
        tiling = _tile_in_order((HALVES, *positions, *coalesce(in_halves(planes))), covers)
    else:
        tiling = _choose_tiling(covers, coalesce(planes))
    return Plan(sizes, strides, (_launch(tiling, covers, summand, request),))


def _choose_tiling(covers: list[Cover], planes: Dims) -> Tiling:
    positions = tuple(cover.whole() for cover in covers)
    stride = covers[0].slide.stride
    if 0 < covers[0].tap_stride < covers[0].window_stride:
        # The columns are stored window by window, so a plane's few taps are all that is contiguous.
        if stride < 8 and volume(planes[:1]) >= 16:
            width = 4 * _outputs_per_thread(covers, 8)
            return Tiling(positions, width, planes, 32, transposed=True, store_vectors=())
    elif 1 < stride <= covers[0].size:
        return _tile_by_phase(covers, planes)
    return _tile_in_order(positions + planes, covers)


def _tile_in_order(dims: Dims, covers: list[Cover]) -> Tiling:
    """Neighbouring outputs read neighbouring windows. Stores are too few to be worth vectors."""
    return Tiling(dims, 128 * _outputs_per_thread(covers, 8), store_vectors=())


def _tile_by_phase(covers: list[Cover], planes: Dims) -> Tiling:
    """With a stride, neighbouring windows are a period apart in the output: a transpose.

    The phase is a constant of each column, so the compiler drops the terms that it cannot have.
    """
    phases, periods = zip(*(cover.phases_and_periods() for cover in covers), strict=True)
    outputs = max(_outputs_per_thread(covers, min(4 * next_power_of_two(phases[0].size), 16)), 2)
    width = min(next_power_of_two(phases[0].size), 8 * outputs, 64)
    warps = 8 if width > 4 * outputs else 4
    rows, inner = periods + planes, coalesce(phases[1:])
    if width <= 4 and all(cover.terms == 1 for cover in covers):
        # Stores are half the traffic here, so keep the output's rows in order, and sectors whole.
        rows, inner = (periods[0], *(cover.whole() for cover in covers[1:]), *planes), ()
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


def _outputs_per_thread(covers: list[Cover], most: int) -> int:
    unrolled = volume(unrolled_block(covers))
    looped = unrolled < math.prod(cover.terms for cover in covers)
    loads = _LOADS_IN_A_LOOP if looped else _LOADS_IN_FLIGHT
    return min(previous_power_of_two(loads // unrolled), most)


def _launch(tiling: Tiling, covers: list[Cover], summand: Summand, request: Request) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    block = unrolled_block(covers)
    blocks = tuple(block_loop(cover, dim.size) for cover, dim in zip(covers, block, strict=True))
    widths = Widths.for_tiling(
        tiling,
        max(volume(blocks), *(cover.largest_position for cover in covers)),
        sum(cover.largest_offset for cover in covers),
    )
    # The last period may pass the end of a row, and a vector may not straddle that end.
    store_vector = tiling.store_vector(summand.itemsize, request.output_alignment, covers[0].size)
    arguments = (
        Pointer(0, summand.name),
        Pointer(1, summand.name),
        tuple(_overlaps(covers, block, widths)),
        build_walk(tiling, 2 * len(covers), widths, 1, store_vector),
        Loops(widths.length_of(block), widths.divisors_of(block)),
        Loops(widths.length_of(blocks), widths.divisors_of(blocks)),
    )
    return Launch(fold, volume(tiling.grid), tiling.warps, arguments, REGISTERS_FOR_GATHERS)


def _overlaps(covers: list[Cover], block: Dims, widths: Widths) -> Iterator[Overlap]:
    window_strides = widths.strides_of([cover.window_stride for cover in covers])
    for cover, unrolled, window_stride in zip(covers, block, window_strides, strict=True):
        yield Overlap(
            kernel=cover.slide.kernel,
            padding=cover.slide.padding,
            gcd=cover.gcd,
            rise=cover.rise,
            fall=cover.fall,
            inverse=cover.inverse,
            terms=cover.terms,
            unrolled=unrolled.size,
            size=widths.index_of(cover.size),
            windows=widths.index_of(cover.slide.count(cover.size)),
            window_stride=window_stride,
            tap_stride=widths.offset_of(cover.tap_stride),
        )
