"""Plans for fold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..kernels.fold import Loops, Overlap, fold
from ..layout import HALVES, Dim, Dims, Layout, Slide, Window, coalesce, in_halves, volume
from ..shapes import (
    c_contiguous_stride,
    ceil_div,
    next_power_of_two,
    power_of_two_factor,
    previous_power_of_two,
)
from .plan import Launch, Plan, Pointer, Request
from .tiling import REGISTERS_FOR_GATHERS, Tiling
from .walk import Widths, build_walk

_UNROLLED_TERMS = 27

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT = 32
_LOADS_IN_A_LOOP = 16


@dataclass(frozen=True)
class Summand:
    """The type that fold adds: an element, or either half of a complex one."""

    name: str  # Triton's
    itemsize: int


@dataclass(frozen=True)
class _Cover:
    """One spatial dim. `fine` and `coarse` are the unit steps of its position's two parts."""

    slide: Slide
    size: int
    window_stride: int
    tap_stride: int
    fine: Dim
    coarse: Dim

    @property
    def gcd(self) -> int:
        return math.gcd(self.slide.stride, self.slide.dilation)

    @property
    def rise(self) -> int:
        return self.slide.dilation // self.gcd

    @property
    def fall(self) -> int:
        return self.slide.stride // self.gcd

    @property
    def inverse(self) -> int:
        return pow(self.rise, -1, self.fall)

    @property
    def terms(self) -> int:
        return ceil_div(self.slide.kernel, self.fall)

    @property
    def largest_position(self) -> int:
        """A bound on all that the kernel computes from a position, products included."""
        beyond = (self.terms + _UNROLLED_TERMS) * max(self.rise, self.fall)
        product = self.fall * max(self.rise, self.inverse)
        return max(self.size + 2 * self.slide.padding + self.slide.stride + beyond, product)

    @property
    def largest_offset(self) -> int:
        """A bound on the offset of a first term, which may lie outside, plus a later one's."""
        windows = (self.size + self.slide.padding) // self.slide.stride + self.terms * self.rise + 2
        return windows * self.window_stride + (self.terms + 1) * self.fall * self.tap_stride

    def whole(self) -> Dim:
        return replace(self.fine, size=self.size)

    def phases_and_periods(self) -> tuple[Dim, Dim]:
        """The positions within one stride, and the strides that cover the dim."""
        if self.size < self.slide.stride:
            return self.whole(), self.coarse
        periods = ceil_div(self.size, self.slide.stride)
        phases = replace(self.fine, size=self.slide.stride, fixed=True)
        return phases, replace(self.coarse, size=periods)


def plan_fold(
    columns: Layout, size: tuple[int, ...], window: Window, summand: Summand, request: Request
) -> Plan:
    """From (batch, channels * taps, windows) to (batch, channels, *size)."""
    sizes = (columns.sizes[0], columns.sizes[1] // window.taps, *size)
    strides = c_contiguous_stride(sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())

    parts = columns.itemsize // summand.itemsize
    covers = _describe(columns, size, strides[2:], window, parts)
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


def _describe(
    columns: Layout, size: tuple[int, ...], targets: tuple[int, ...], window: Window, parts: int
) -> list[_Cover]:
    """The spatial dims that are not trivial, fastest first, with strides that count summands."""
    kept = [dim for dim, slide in enumerate(window.slides) if not slide.is_trivial(size[dim])]
    rank, covers = len(kept) or 1, []
    tap_stride = parts * columns.steps[1]
    window_stride = parts * (columns.strides[2] if columns.sizes[2] > 1 else 1)
    for index, dim in enumerate(reversed(kept or [0])):
        slide, target = window.slides[dim], parts * targets[dim]
        unit, zeros = tuple(int(each == index) for each in range(rank)), (0,) * rank
        fine = Dim(1, 0, target, unit + zeros)
        coarse = Dim(1, 0, target * slide.stride, zeros + unit)
        covers.append(_Cover(slide, size[dim], window_stride, tap_stride, fine, coarse))
        window_stride *= slide.count(size[dim])
        tap_stride *= slide.kernel
    return covers


def _choose_tiling(covers: list[_Cover], planes: Dims) -> Tiling:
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


def _tile_in_order(dims: Dims, covers: list[_Cover]) -> Tiling:
    """Neighbouring outputs read neighbouring windows. Stores are too few to be worth vectors."""
    return Tiling(dims, 128 * _outputs_per_thread(covers, 8), store_vectors=())


def _tile_by_phase(covers: list[_Cover], planes: Dims) -> Tiling:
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


def _outputs_per_thread(covers: list[_Cover], most: int) -> int:
    unrolled = volume(_block(covers))
    looped = unrolled < math.prod(cover.terms for cover in covers)
    loads = _LOADS_IN_A_LOOP if looped else _LOADS_IN_FLIGHT
    return min(previous_power_of_two(loads // unrolled), most)


def _block(covers: list[_Cover]) -> Dims:
    """The terms to unroll: whole dims while they fit, which keeps the order of the sum."""
    sizes = [1] * len(covers)
    for dim, cover in enumerate(covers):
        room = _UNROLLED_TERMS // math.prod(sizes)
        if cover.terms > room:
            # Part of a dim wastes loads at its end, which is worth it only to fill a small block.
            sizes[dim] = previous_power_of_two(room) if room >= 8 else 1
            break
        sizes[dim] = cover.terms
    return tuple(Dim(size, 0, 0, fixed=True) for size in sizes)


def _blocks(cover: _Cover, unrolled: int) -> Dim:
    if unrolled == cover.terms:
        return Dim(1, 0, 0, fixed=True)
    terms = min(cover.terms, ceil_div(cover.slide.count(cover.size), cover.rise))
    return Dim(ceil_div(terms, unrolled), 0, 0)


def _launch(tiling: Tiling, covers: list[_Cover], summand: Summand, request: Request) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    block = _block(covers)
    blocks = tuple(_blocks(cover, dim.size) for cover, dim in zip(covers, block, strict=True))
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


def _overlaps(covers: list[_Cover], block: Dims, widths: Widths) -> Iterator[Overlap]:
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
