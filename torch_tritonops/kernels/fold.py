"""Fold as a gather: each output sums the taps that fall on it, so nothing is atomic.

An output's position along a spatial dim comes in two parts, fine + coarse * stride. Only the fine
part needs dividing to find its taps; the coarse part just shifts the window. The walk's positions
are the fine parts of all dims, then the coarse parts, and its source offsets lead to the plane.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .access import load_tile, store_tile
from .addressing import Divisor, Numbering, Tile, Walk, integer, locate, unravel, unsigned, within
from .numbers import from_accumulator, nothing_to_add, to_accumulator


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
    unrolled: int  # how many of them a block holds
    size: Any
    windows: Any
    window_stride: Any
    tap_stride: Any


class Loops(NamedTuple):
    """Loops over the terms of every dim, under one linear index."""

    length: Any
    divisors: tuple[Divisor, ...]


@triton.jit
def _first_term(fine: tl.tensor, coarse: tl.tensor, overlap: Overlap) -> tl.tuple:
    """The window and tap of a position's first term, and whether it can have terms at all."""
    padded = unsigned(fine + overlap.padding)
    reduced = padded // overlap.gcd
    last_tap = reduced % overlap.fall * overlap.inverse % overlap.fall
    last_window = (reduced // overlap.fall).to(fine.dtype) + coarse
    last_window -= (last_tap * overlap.rise // overlap.fall).to(fine.dtype)
    earlier = tl.full((), overlap.terms - 1, fine.dtype)
    if overlap.unrolled < overlap.terms:
        # Skip windows before the first: one almost as large as its image fits only a few times.
        earlier = tl.minimum(tl.maximum(last_window, 0) // overlap.rise, earlier)
    window = last_window - earlier * overlap.rise
    return window, last_tap.to(fine.dtype) + earlier * overlap.fall, padded % overlap.gcd == 0


@triton.jit
def _later_term(
    term: tl.tuple, turns: tl.tuple, overlaps: tl.tuple, BITS: tl.constexpr, BY_BLOCKS: tl.constexpr
) -> tl.tuple:
    """From a term's pointers, windows and taps to those `turns` terms, or unrolled blocks, on."""
    pointers, windows, taps = term
    shift = integer(tl.full((), 0, tl.int32), BITS)
    later_windows: tl.tuple = ()
    later_taps: tl.tuple = ()
    for dim in tl.static_range(len(overlaps)):
        terms = turns[dim] * (overlaps[dim].unrolled if BY_BLOCKS else 1)
        rise, fall = terms * overlaps[dim].rise, terms * overlaps[dim].fall
        later_windows += (windows[dim] + rise,)
        later_taps += (taps[dim] - fall,)
        shift += integer(rise, BITS) * overlaps[dim].window_stride
        shift -= integer(fall, BITS) * overlaps[dim].tap_stride
    return pointers + shift, later_windows, later_taps


@triton.jit
def _add_block(
    total: tl.tensor,
    first: tl.tuple,
    covered: tl.tensor,
    overlaps: tl.tuple,
    block: Loops,
    tile: Tile,
    numbering: Numbering,
    ROUNDS_EACH: tl.constexpr,
) -> tl.tensor:
    """Add an unrolled block of terms, earliest window first: ATen's order, so ATen's rounding.

    Past a dim's last term the window or the tap is out of range, so no block is a special case.
    """
    # Each element is read once, so it need not push other data out of L2. For wider elements
    # the hint costs more than it saves.
    NARROW: tl.constexpr = first[0].dtype.element_ty.primitive_bitwidth == 16
    for index in tl.static_range(block.length):
        turns = unravel(integer(tl.full((), index, tl.int32), numbering.index_bits), block.divisors)
        pointers, windows, taps = _later_term(first, turns, overlaps, numbering.offset_bits, False)
        present = covered
        for dim in tl.static_range(len(overlaps)):
            present &= within(windows[dim], overlaps[dim].windows)
            present &= within(taps[dim], overlaps[dim].kernel)
        total += to_accumulator(load_tile(pointers, present, 0.0, tile, NARROW))
        if ROUNDS_EACH:
            total = to_accumulator(from_accumulator(total, pointers.dtype.element_ty))
    return total


@triton.jit(repr=lambda _: "tritonops_fold")
def fold(
    source: tl.tensor,
    target: tl.tensor,
    overlaps: tl.tuple,
    walk: Walk,
    block: Loops,
    blocks: Loops,
    ROUNDS_EACH: tl.constexpr,
) -> None:
    """Sum one tile of outputs: `blocks` turns of an unrolled `block` of terms.

    ATen's `unfold_backward` rounds after each term, and copies a term that stands alone.
    """
    RANK: tl.constexpr = len(overlaps)
    OFFSET: tl.constexpr = walk.numbering.offset_bits
    DOUBLE: tl.constexpr = source.dtype.element_ty == tl.float64

    offsets, _, positions, covered = locate(walk, walk.tile.transposed, False)
    windows: tl.tuple = ()
    taps: tl.tuple = ()
    for dim in tl.static_range(RANK):
        window, tap, reachable = _first_term(positions[dim], positions[RANK + dim], overlaps[dim])
        offsets += integer(window, OFFSET) * overlaps[dim].window_stride
        offsets += integer(tap, OFFSET) * overlaps[dim].tap_stride
        covered &= reachable
        windows += (window,)
        taps += (tap,)

    first = source + offsets, windows, taps
    total = tl.full(offsets.shape, 0, tl.float64 if DOUBLE else tl.float32)
    if ROUNDS_EACH and overlaps[0].terms == 1:
        total = nothing_to_add(total.shape, total.dtype)
    # Where one block holds every term the length is a constant 1, and the loop is compiled away.
    done = integer(tl.full((), 0, tl.int32), walk.numbering.index_bits)
    while done < blocks.length:
        start = _later_term(first, unravel(done, blocks.divisors), overlaps, OFFSET, True)
        total = _add_block(
            total, start, covered, overlaps, block, walk.tile, walk.numbering, ROUNDS_EACH
        )
        done += 1

    _, offsets, positions, exists = locate(walk, False, False)
    for dim in tl.static_range(RANK):
        coarse = positions[RANK + dim] * (overlaps[dim].fall * overlaps[dim].gcd)
        exists &= positions[dim] + coarse < overlaps[dim].size
    sums = from_accumulator(total, target.dtype.element_ty)
    store_tile(target + offsets, sums, exists, walk.tile)
