"""A fold as a gather: for each position of the image, the windows and taps that fall on it."""

import functools
import math
from typing import NamedTuple

import torch

from ...core.device.reducers import Reducer
from ...core.integers import ceil_div, previous_power_of_two
from ...core.loops import Loop, Loops
from ...core.operand import Operand
from ...core.window import Slide, TermPattern, Window

# A loop keeps its addresses in registers, and so has room for fewer.
_UNROLLED_TERMS, _TERMS_IN_A_LOOP = 64, 27
_LEAST_PART_OF_A_DIM = 8  # terms, for a block to take part of a dim


class InverseMap(NamedTuple):
    """This is the inverse window map of one spatial dim.

    A position is fine + coarse * stride, and the kernel tracks the fine parts of all dims and then
    the coarse ones. `positions` runs through the dim by the fine part alone.
    """

    slide: Slide
    pattern: TermPattern
    positions: Loop
    windows: Loop
    taps: Loop
    terms: int  # the most that a position has
    is_skipped: bool = False  # for these three, see the kernel's `Overlap`
    is_phase: bool = False
    is_rotated: bool = False

    def largest_position(self) -> int:
        """Return a bound on all that the kernel computes from a position, products included."""
        _, rise, fall, inverse, terms = self.pattern
        beyond = (terms + _UNROLLED_TERMS) * max(rise, fall)
        return max(self._padded + self.slide.stride + beyond, fall * rise, fall * inverse)

    def term_loops(self) -> Loops:
        """Return loops as far as the kernel's windows and taps may run: a first term may lie
        outside.
        """
        _, rise, fall, _, terms = self.pattern
        windows = self._padded // self.slide.stride + terms * rise + 3
        return Loop(windows, self.windows.strides), Loop((terms + 1) * fall + 1, self.taps.strides)

    def in_padding(self) -> "InverseMap":
        """Return the map of the padding, where only a window's outer taps fall.

        A first term may be a spare, past the last tap.
        """
        (kernel, dilation, *_), fall = self.slide, self.pattern.fall
        terms = (self.slide.widest_padding - 1) // dilation // fall + 1 + (kernel % fall != 0)
        return self._replace(terms=min(terms, self.terms))

    def phases_and_periods(self) -> tuple[Loop, Loop]:
        """Return the positions within one stride, and the strides that cover the dim."""
        stride, (size, (target, _, *fine), _, _) = self.slide.stride, self.positions
        coarse = fine[len(fine) // 2 :] + fine[: len(fine) // 2]
        periods = Loop(ceil_div(size, stride), (target * stride, 0, *coarse))
        phases = self.positions if size < stride else Loop(stride, self.positions.strides, True)
        return phases, periods

    def blocks(self, unrolled: int) -> Loop:
        """Return the loop over blocks of so many terms."""
        if self.is_skipped:
            return Loop(self.terms, (0, 0), True)
        if unrolled == self.terms:
            return Loop(1, (0, 0), True)
        terms = min(self.terms, ceil_div(self.windows.size, self.pattern.rise))
        return Loop(ceil_div(terms, unrolled), (0, 0))

    @property
    def _padded(self) -> int:
        return self.positions.size + self.slide.padding + self.slide.widest_padding


class Fold(NamedTuple):
    target: Operand
    source: Operand
    maps: list[InverseMap]  # fastest first
    reducer: Reducer
    weights: Operand | None = None
    mode: str = "zeros"
    in_any_order: bool = False  # as for patches, which ATen does not fold

    @property
    def positions(self) -> Loops:
        return tuple([each.positions for each in self.maps])

    def in_real_parts(self) -> "Fold":
        """Return the fold with its elements as the kernel takes them.

        To it, a target of unsigned bytes is boolean.
        """
        dtype = self.source.dtype.to_real()
        stored = self.target.dtype.to_real()
        target = self.target.pointer_to(torch.int8 if stored == torch.uint8 else stored)
        return Fold(target, self.source.pointer_to(dtype), *self[2:])


def inverse_maps(
    size: tuple[int, ...], strides: tuple[int, ...], columns: Operand, window: Window, parts: int
) -> list[InverseMap]:
    """Return the maps of the dims that are not trivial, fastest first, with `parts` to an element.

    `size` and `strides` are the image's. The last two dims of `columns` are taps and windows.
    """
    kept = [dim for dim, slide in enumerate(window.slides) if not slide.is_trivial(size[dim])]
    coordinates, maps = 2 * (len(kept) or 1), []
    tap_stride = parts * columns.strides[-2]
    window_stride = parts * (columns.strides[-1] if columns.sizes[-1] > 1 else 1)
    for number, dim in enumerate(reversed(kept or [0])):
        slide, target = window.slides[dim], parts * strides[dim]
        positions = Loop(size[dim], (target, 0, *[int(c == number) for c in range(coordinates)]))
        windows = Loop(slide.windows(size[dim]), (target * slide.stride, window_stride))
        taps, pattern = Loop(slide.kernel, (target * slide.dilation, tap_stride)), slide.pattern()
        maps.append(InverseMap(slide, pattern, positions, windows, taps, pattern.terms))
        window_stride, tap_stride = window_stride * windows.size, tap_stride * taps.size
    return maps


def first_skipped(maps: list[InverseMap]) -> int:
    """Return the first slower dim in which some phases have one term and others two, or 0."""
    lacking = [
        dim
        for dim, each in enumerate(maps)
        if dim and each.terms == 2 and each.slide.kernel % each.pattern.fall
    ]
    return lacking[0] if lacking and all(each.terms <= 4 for each in maps) else 0


@functools.lru_cache(256)
def unrolled_terms(terms: tuple[int, ...], most: int = _UNROLLED_TERMS) -> tuple[int, ...]:
    """Return how many of each dim's terms a block holds: whole dims while they fit, to keep the
    sum's order.
    """
    if math.prod(terms) > most:
        most = min(most, _TERMS_IN_A_LOOP)
    block = [1] * len(terms)
    for dim, count in enumerate(terms):
        room = most // math.prod(block)
        if count > room:
            # Part of a dim wastes loads at its end, which is worth it only to fill a small block.
            block[dim] = previous_power_of_two(room) if room >= _LEAST_PART_OF_A_DIM else 1
            break
        block[dim] = count
    return tuple(map(int, block))  # a cache outlives the trace
