"""Fold as a gather: each output sums the taps that fall on it, so nothing is atomic.

An output's position along a spatial dim comes in two parts, fine + coarse * stride. Only the fine
part needs dividing to find its taps; the coarse part just shifts the window. The walk's positions
are the fine parts of all dims, then the coarse parts, and its source offsets lead to the plane.

Where the padding repeats the image, an output near an edge also sums the terms of its echoes.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .access import load_tile, store_tile
from .addressing import Divisor, Numbering, Tile, Walk, integer, locate, unravel, unsigned, within
from .numbers import divided, from_accumulator, nothing_to_add, to_accumulator
from .padding import echo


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


class Terms(NamedTuple):
    """A position's terms, as `blocks` turns of an unrolled `block`."""

    overlaps: tuple[Overlap, ...]
    block: Loops
    blocks: Loops
    tile: Tile
    weight_tile: Tile


class Interior(NamedTuple):
    """The positions of a dim at which a vector without an echo may start."""

    start: Any
    size: Any


class Edge(NamedTuple):
    is_crossed: bool  # or else the dim's positions stay as they are
    depth: Any


class Border(NamedTuple):
    """The terms that lie in the padding of some dims, and inside the image in the others."""

    terms: Terms
    edges: tuple[Edge, ...]
    echoes: Loops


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
def _weight(taps: tl.tuple, present: tl.tensor, terms: Terms, weights: tl.tensor) -> tl.tensor:
    offsets = taps[len(taps) - 1]
    for dim in tl.static_range(len(taps) - 2, -1, -1):
        offsets = offsets * terms.overlaps[dim].kernel + taps[dim]
    return load_tile(weights + offsets, present, 0.0, terms.weight_tile)


@triton.jit
def _add_block(
    sums: tl.tuple,
    first: tl.tuple,
    covered: tl.tensor,
    exists: tl.tensor,
    terms: Terms,
    weights: tl.tensor,
    numbering: Numbering,
    RULE: tl.constexpr,
) -> tl.tuple:
    """Add an unrolled block of terms, earliest window first: ATen's order, so ATen's rounding.

    Past a dim's last term the window or the tap is out of range, so no block is a special case.
    """
    ELEMENT: tl.constexpr = first[0].dtype.element_ty
    ZERO: tl.constexpr = 0 if ELEMENT.is_int() else 0.0
    PAIRED: tl.constexpr = terms.tile.load_vector > 1
    total, count = sums
    for index in tl.static_range(terms.block.length):
        turn = integer(tl.full((), index, tl.int32), numbering.index_bits)
        turns = unravel(turn, terms.block.divisors)
        pointers, windows, taps = _later_term(
            first, turns, terms.overlaps, numbering.offset_bits, False
        )
        present = covered
        for dim in tl.static_range(len(taps)):
            present &= within(windows[dim], terms.overlaps[dim].windows)
            present &= within(taps[dim], terms.overlaps[dim].kernel)
        values = load_tile(pointers, present & exists, ZERO, terms.tile)
        values = values.to(tl.int64) if total.dtype == tl.int64 else to_accumulator(values, PAIRED)
        if weights is None:
            total += values
            count += present.to(count.dtype)
        else:
            weight = _weight(taps, present, terms, weights)
            total += weight * values
            count += weight
        if RULE == "rounded":
            total = to_accumulator(from_accumulator(total, ELEMENT))
    return total, count


@triton.jit
def _add_terms(
    sums: tl.tuple,
    planes: tl.tuple,
    positions: tl.tuple,
    covered: tl.tensor,
    terms: Terms,
    weights: tl.tensor,
    numbering: Numbering,
    RULE: tl.constexpr,
) -> tl.tuple:
    RANK: tl.constexpr = len(terms.overlaps)
    OFFSET: tl.constexpr = numbering.offset_bits
    source, offsets, exists = planes
    windows: tl.tuple = ()
    taps: tl.tuple = ()
    for dim in tl.static_range(RANK):
        fine, coarse = positions[dim], positions[RANK + dim]
        window, tap, reachable = _first_term(fine, coarse, terms.overlaps[dim])
        offsets += integer(window, OFFSET) * terms.overlaps[dim].window_stride
        offsets += integer(tap, OFFSET) * terms.overlaps[dim].tap_stride
        covered &= reachable
        windows += (window,)
        taps += (tap,)

    first = source + offsets, windows, taps
    total, count = sums
    # Where one block holds every term the length is a constant 1, and the loop is compiled away.
    done = integer(tl.full((), 0, tl.int32), numbering.index_bits)
    while done < terms.blocks.length:
        turns = unravel(done, terms.blocks.divisors)
        start = _later_term(first, turns, terms.overlaps, OFFSET, True)
        total, count = _add_block(
            (total, count), start, covered, exists, terms, weights, numbering, RULE
        )
        done += 1
    return total, count


@triton.jit
def _whole(positions: tl.tuple, overlaps: tl.tuple) -> tl.tuple:
    """Each dim's position, from its two parts."""
    whole: tl.tuple = ()
    for dim in tl.static_range(len(overlaps)):
        coarse = positions[len(overlaps) + dim] * (overlaps[dim].fall * overlaps[dim].gcd)
        whole += (positions[dim] + coarse,)
    return whole


@triton.jit
def _touched(walk: Walk, terms: Terms, interiors: tl.tuple, VECTOR: tl.constexpr) -> tl.tuple:
    """1 for each dim in which the tile has an echo. A vector's first position speaks for it."""
    whole = _whole(locate(walk, walk.tile.transposed, 0, VECTOR)[2], terms.overlaps)
    touched: tl.tuple = ()
    for dim in tl.static_range(len(interiors)):
        is_outer = ~within(whole[dim] - interiors[dim].start, interiors[dim].size)
        touched += (tl.max(is_outer.to(tl.int32)),)
    return touched


@triton.jit
def _echoed(whole: tl.tuple, turn: tl.tensor, border: Border, MODE: tl.constexpr) -> tl.tuple:
    """The two parts of each position's echo, and which positions have that echo."""
    numbers = unravel(turn, border.echoes.divisors)
    covered = tl.full(whole[0].shape, True, tl.int1)
    fine: tl.tuple = ()
    coarse: tl.tuple = ()
    for dim in tl.static_range(len(whole)):
        position = whole[dim]
        if border.edges[dim].is_crossed:
            size, depth = border.terms.overlaps[dim].size, border.edges[dim].depth
            position, echoes = echo(position, size, numbers[dim], depth, MODE)
            covered &= echoes & (position >= -border.terms.overlaps[dim].padding)
        fine += (position,)
        coarse += (tl.zeros_like(position),)
    return fine + coarse, covered


@triton.jit
def _add_border(
    sums: tl.tuple,
    planes: tl.tuple,
    whole: tl.tuple,
    touched: tl.tuple,
    border: Border,
    weights: tl.tensor,
    numbering: Numbering,
    MODE: tl.constexpr,
) -> tl.tuple:
    """Most tiles have no echo, and skip the loop."""
    turns = integer(tl.full((), 1, tl.int32), numbering.index_bits) * border.echoes.length
    for dim in tl.static_range(len(whole)):
        if border.edges[dim].is_crossed:
            turns *= touched[dim]
    total, count = sums
    done = integer(tl.full((), 0, tl.int32), numbering.index_bits)
    while done < turns:
        positions, covered = _echoed(whole, done, border, MODE)
        total, count = _add_terms(
            (total, count), planes, positions, covered, border.terms, weights, numbering, "sum"
        )
        done += 1
    return total, count


@triton.jit(repr=lambda _: "tritonops_fold")
def fold(
    source: tl.tensor,
    target: tl.tensor,
    weights: tl.tensor,
    walk: Walk,
    terms: Terms,
    interiors: tl.tuple,
    borders: tl.tuple,
    MODE: tl.constexpr,
    RULE: tl.constexpr,
) -> None:
    """Reduce one tile of outputs by `RULE`: "sum", "mean" or "rounded".

    The last is ATen's `unfold_backward`, which rounds after each term and copies a lone one.
    `weights` is None, or has one for each tap, contiguous and in the accumulator's type.
    """
    STORED: tl.constexpr = target.dtype.element_ty
    WIDE: tl.constexpr = tl.float64 if STORED == tl.float64 else tl.float32
    ACCUMULATOR: tl.constexpr = tl.int64 if STORED.is_int_signed() else WIDE
    ALONG_ROWS: tl.constexpr = not walk.tile.transposed and walk.tile.load_vector > 1

    # Reading a plane twice is cheaper than giving each row of vectors a predicate.
    offsets, _, positions, exists = locate(walk, walk.tile.transposed, 1 if ALONG_ROWS else 0)
    total = tl.full(offsets.shape, 0, ACCUMULATOR)
    if RULE == "rounded" and terms.overlaps[0].terms == 1:
        total = nothing_to_add(total.shape, total.dtype)
    sums = total, tl.full(positions[0].shape, 0, ACCUMULATOR)
    planes, whole = (source, offsets, exists), _whole(positions, terms.overlaps)
    touched = _touched(walk, terms, interiors, walk.tile.load_vector if ALONG_ROWS else 1)

    covered = tl.full(positions[0].shape, True, tl.int1)
    sums = _add_terms(sums, planes, positions, covered, terms, weights, walk.numbering, RULE)
    for at in tl.static_range(len(borders)):
        sums = _add_border(sums, planes, whole, touched, borders[at], weights, walk.numbering, MODE)

    _, offsets, positions, exists = locate(walk, False)
    whole = _whole(positions, terms.overlaps)
    for dim in tl.static_range(len(whole)):
        exists &= whole[dim] < terms.overlaps[dim].size
    results = divided(sums[0], sums[1], STORED) if RULE == "mean" else sums[0]
    store_tile(target + offsets, from_accumulator(results, STORED), exists, walk.tile)
