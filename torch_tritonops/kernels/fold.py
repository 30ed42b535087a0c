"""Fold as a gather: each output sums the taps that fall on it, so nothing is atomic.

An output's position along a spatial dim comes in two parts, fine + coarse * stride. Only the fine
part needs dividing to find its taps; the coarse part just shifts the window. The walk's positions
are the fine parts of all dims, then the coarse parts, and its source offsets lead to the plane.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .access import load_tile, store_tile
from .addressing import Divisor, Tile, Walk, integer, locate, unravel, unsigned, within
from .numbers import from_accumulator, to_accumulator


class Overlap(NamedTuple):
    """How windows cover one spatial dim.

    A position's terms are the (window, tap) pairs for which window * stride + tap * dilation is
    position + padding. From one term to the next the window rises by `rise`, dilation / gcd, and
    the tap falls by `fall`, stride / gcd.
    """

    kernel: int
    padding: int
    gcd: int
    rise: int
    fall: int
    inverse: int  # of rise, modulo fall
    terms: int  # the most that a position can have
    size: Any
    windows: Any
    window_stride: Any
    tap_stride: Any


class Terms(NamedTuple):
    """The loops over the terms of every dim, under one linear index."""

    length: Any
    divisors: tuple[Divisor, ...]
    unrolled: int
    looped: bool  # there are more than `unrolled`


@triton.jit
def _first_term(
    fine: tl.tensor, coarse: tl.tensor, overlap: Overlap, SKIP_MISSING: tl.constexpr
) -> tl.tuple:
    """The window and tap of a position's first term, and whether it can have terms at all."""
    padded = unsigned(fine + overlap.padding)
    reduced = padded // overlap.gcd
    last_tap = reduced % overlap.fall * overlap.inverse % overlap.fall
    last_window = (reduced // overlap.fall).to(fine.dtype) + coarse
    last_window -= (last_tap * overlap.rise // overlap.fall).to(fine.dtype)
    earlier = tl.full((), overlap.terms - 1, fine.dtype)
    if SKIP_MISSING:
        # A window almost as large as its image has many taps but fits only a few times.
        earlier = tl.minimum(tl.maximum(last_window, 0) // overlap.rise, earlier)
    window = last_window - earlier * overlap.rise
    return window, last_tap.to(fine.dtype) + earlier * overlap.fall, padded % overlap.gcd == 0


@triton.jit
def _add_terms(
    total: tl.tensor,
    done: tl.tensor,
    first: tl.tuple,
    overlaps: tl.tuple,
    terms: Terms,
    tile: Tile,
) -> tl.tensor:
    """Add the next `terms.unrolled`, earliest window first: ATen's order, so ATen's rounding.

    Past the last term the window or the tap is out of range, so the loop needs no remainder.
    """
    BITS: tl.constexpr = tile.offset_bits
    pointers, covered, windows, taps = first
    for term in tl.static_range(terms.unrolled):
        turns = unravel(done + term, terms.divisors)
        shift = integer(tl.full((), 0, tl.int32), BITS)
        present = covered
        for dim in tl.static_range(len(overlaps)):
            rise = turns[dim] * overlaps[dim].rise
            fall = turns[dim] * overlaps[dim].fall
            present &= within(windows[dim] + rise, overlaps[dim].windows)
            present &= within(taps[dim] - fall, overlaps[dim].kernel)
            shift += integer(rise, BITS) * overlaps[dim].window_stride
            shift -= integer(fall, BITS) * overlaps[dim].tap_stride
        total += to_accumulator(load_tile(pointers + shift, present, 0.0, tile))
    return total


@triton.jit
def fold(
    source: tl.tensor, target: tl.tensor, overlaps: tl.tuple, walk: Walk, terms: Terms
) -> None:
    RANK: tl.constexpr = len(overlaps)
    OFFSET: tl.constexpr = walk.tile.offset_bits
    DOUBLE: tl.constexpr = source.dtype.element_ty == tl.float64

    offsets, _, positions, covered = locate(walk, walk.tile.transposed, False)
    windows: tl.tuple = ()
    taps: tl.tuple = ()
    for dim in tl.static_range(RANK):
        window, tap, reachable = _first_term(
            positions[dim], positions[RANK + dim], overlaps[dim], terms.looped
        )
        offsets += integer(window, OFFSET) * overlaps[dim].window_stride
        offsets += integer(tap, OFFSET) * overlaps[dim].tap_stride
        covered &= reachable
        windows += (window,)
        taps += (tap,)

    first = source + offsets, covered, windows, taps
    total = tl.full(offsets.shape, 0, tl.float64 if DOUBLE else tl.float32)
    done = integer(tl.full((), 0, tl.int32), walk.tile.index_bits)
    if terms.looped:
        while done < terms.length:
            total = _add_terms(total, done, first, overlaps, terms, walk.tile)
            done += terms.unrolled
    else:
        total = _add_terms(total, done, first, overlaps, terms, walk.tile)

    _, offsets, positions, exists = locate(walk, False, False)
    for dim in tl.static_range(RANK):
        coarse = positions[RANK + dim] * (overlaps[dim].fall * overlaps[dim].gcd)
        exists &= positions[dim] + coarse < overlaps[dim].size
    sums = from_accumulator(total, target.dtype.element_ty)
    store_tile(target + offsets, sums, exists, walk.tile)
