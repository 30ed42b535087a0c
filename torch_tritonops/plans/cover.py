"""How a fold's windows cover each spatial dim, and how its terms are dealt into blocks."""

import math
from dataclasses import dataclass, replace

from ..layout import Dim, Dims, Layout, Slide, Window
from ..shapes import ceil_div, previous_power_of_two

_UNROLLED_TERMS = 27


@dataclass(frozen=True)
class Cover:
    """One spatial dim, in the terms of the kernel's `Overlap`.

    `fine` and `coarse` are the unit steps of a position's two parts.
    """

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


def describe_covers(
    columns: Layout, size: tuple[int, ...], targets: tuple[int, ...], window: Window, parts: int
) -> list[Cover]:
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
        covers.append(Cover(slide, size[dim], window_stride, tap_stride, fine, coarse))
        window_stride *= slide.count(size[dim])
        tap_stride *= slide.kernel
    return covers


def unrolled_block(covers: list[Cover]) -> Dims:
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


def block_loop(cover: Cover, unrolled: int) -> Dim:
    if unrolled == cover.terms:
        return Dim(1, 0, 0, fixed=True)
    terms = min(cover.terms, ceil_div(cover.slide.count(cover.size), cover.rise))
    return Dim(ceil_div(terms, unrolled), 0, 0)
