"""How a fold's windows cover each spatial dim, and how its terms are dealt into blocks."""

import functools
import math
from typing import NamedTuple

from ..integers import ceil_div, previous_power_of_two
from ..kernels.addressing import Divisor
from ..kernels.fold import Loops
from ..layout import Dim, Dims, Layout
from ..window import Slide, Window

_UNROLLED_TERMS = 27
_ONE_BLOCK = Dim(1, 0, 0, fixed=True)


class Pattern(NamedTuple):
    """How a position's terms follow one another, as in the kernel's `Overlap`."""

    gcd: int
    rise: int
    fall: int
    inverse: int
    terms: int


class Cover(NamedTuple):
    """One spatial dim.

    `whole` runs through it by the fine part of a position. `coarse` is the other part's unit step.
    """

    slide: Slide
    pattern: Pattern
    size: int
    windows: int
    window_stride: int
    tap_stride: int
    whole: Dim
    coarse: tuple[int, ...]
    terms: int  # the most that a position has

    def largest_position(self) -> int:
        """A bound on all that the kernel computes from a position, products included."""
        _, rise, fall, inverse, terms = self.pattern
        beyond = (terms + _UNROLLED_TERMS) * max(rise, fall)
        padded = self.size + self.slide.padding + self.slide.widest_padding + self.slide.stride
        return max(padded + beyond, fall * rise, fall * inverse)

    def largest_offset(self) -> int:
        """A bound on the offset of a first term, which may lie outside, plus a later one's."""
        _, rise, fall, _, terms = self.pattern
        padded = self.size + self.slide.padding + self.slide.widest_padding
        windows = padded // self.slide.stride + terms * rise + 2
        return windows * self.window_stride + (terms + 1) * fall * self.tap_stride

    def in_padding(self) -> "Cover":
        """Only a window's outer taps fall there. A first term may be a spare, past the last tap."""
        kernel, dilation, *_ = self.slide
        fall = self.pattern.fall
        terms = (self.slide.widest_padding - 1) // dilation // fall + 1 + (kernel % fall != 0)
        return self._replace(terms=min(terms, self.terms))

    def phases_and_periods(self) -> tuple[Dim, Dim]:
        """The positions within one stride, and the strides that cover the dim."""
        stride = self.slide.stride
        periods = Dim(ceil_div(self.size, stride), 0, self.whole.target * stride, self.coarse)
        return self.whole if self.size < stride else self.whole.resized(stride, True), periods


class Block(NamedTuple):
    """The terms that are unrolled."""

    dims: Dims
    loops: Loops  # as the kernel takes them
    looped: bool  # there are more than one block holds


def describe_covers(
    columns: Layout, size: tuple[int, ...], targets: tuple[int, ...], window: Window, parts: int
) -> list[Cover]:
    """The spatial dims that are not trivial, fastest first, with strides that count summands.

    The last two dims of `columns` are the taps and the windows.
    """
    kept = [dim for dim, slide in enumerate(window.slides) if not slide.is_trivial(size[dim])]
    rank, covers = len(kept) or 1, []
    tap_stride = parts * columns.strides[-2]
    window_stride = parts * (columns.strides[-1] if columns.sizes[-1] > 1 else 1)
    for index, dim in enumerate(reversed(kept or [0])):
        slide, length = window.slides[dim], size[dim]
        windows = slide.windows(length)
        whole = Dim(length, 0, parts * targets[dim], _unit(index, 2 * rank))
        coarse = _unit(rank + index, 2 * rank)
        pattern, strides = pattern_of(slide), (window_stride, tap_stride)
        covers.append(
            Cover(slide, pattern, length, windows, *strides, whole, coarse, pattern.terms)
        )
        window_stride *= windows
        tap_stride *= slide.kernel
    return covers


@functools.lru_cache(256)
def unrolled_block(terms: tuple[int, ...], most: int = _UNROLLED_TERMS) -> Block:
    """Whole dims while they fit, which keeps the order of the sum."""
    sizes = [1] * len(terms)
    for dim, count in enumerate(terms):
        room = min(most, _UNROLLED_TERMS) // math.prod(sizes)
        if count > room:
            # Part of a dim wastes loads at its end, which is worth it only to fill a small block.
            sizes[dim] = previous_power_of_two(room) if room >= 8 else 1
            break
        sizes[dim] = count
    dims = tuple(Dim(size, 0, 0, fixed=True) for size in sizes)
    loops = Loops(math.prod(sizes), tuple(Divisor(size, True) for size in sizes[:-1]))
    return Block(dims, loops, loops.length < math.prod(terms))


def block_loop(cover: Cover, unrolled: Dim) -> Dim:
    if unrolled.size == cover.terms:
        return _ONE_BLOCK
    terms = min(cover.terms, ceil_div(cover.windows, cover.pattern.rise))
    return Dim(ceil_div(terms, unrolled.size), 0, 0)


@functools.lru_cache(256)
def pattern_of(slide: Slide) -> Pattern:
    gcd = math.gcd(slide.stride, slide.dilation)
    rise, fall = slide.dilation // gcd, slide.stride // gcd
    return Pattern(gcd, rise, fall, pow(rise, -1, fall), ceil_div(slide.kernel, fall))


@functools.cache
def _unit(coordinate: int, coordinates: int) -> tuple[int, ...]:
    return tuple(int(each == coordinate) for each in range(coordinates))
