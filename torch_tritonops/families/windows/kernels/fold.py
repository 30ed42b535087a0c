"""Fold as a gather: each output sums the taps that fall on it, so nothing is atomic.

An output's position along a spatial dim comes in two parts, fine + coarse * stride. Only the fine
part needs dividing to find its taps; the coarse part just shifts the window. The walk's positions
are the fine parts of all dims, then the coarse parts, and its source offsets lead to the plane.

Where the padding repeats the image, an output near an edge also sums the terms of its aliases:
the places in the padding that repeat it.
"""

from typing import Any, NamedTuple

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import Nest, advanced, integer, unravel, unsigned, within
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from ....core.device.padding import alias, original
from ....core.device.reducers import Reducer
from ....core.tiles import Tile
from .walk import Walk, locate, program_positions


class Overlap(NamedTuple):
    """This is one dim's inverse window map, with the fields of its `TermPattern`.

    A position's terms are the (window, tap) pairs for which window * stride + tap * dilation is
    position + padding.
    """

    kernel: int
    padding: int
    gcd: int
    rise: int
    fall: int
    inverse: int
    terms: int
    unrolled: int  # how many terms a block holds
    is_skipped: bool  # a program has one phase of this dim, and skips the term that it lacks
    is_phase: bool  # the fine part is itself the tap of the last window, and needs no dividing
    is_rotated: bool  # its terms go by their window modulo `terms`, and not from the earliest
    size: Any
    windows: Any
    window_stride: Any
    tap_stride: Any


class Terms(NamedTuple):
    """These are a position's terms, as a loop of `blocks` around an unrolled `block`."""

    overlaps: tuple[Overlap, ...]
    block: Nest
    blocks: Nest
    tile: Tile
    weight_tile: Tile


class Interior(NamedTuple):
    """These are the positions of a dim at which a vector without an alias may start."""

    start: Any
    size: Any


class Edge(NamedTuple):
    is_crossed: bool  # or else the dim's positions stay as they are
    depth: Any
    by_taps: bool  # it looks for aliases under the windows' taps, and not all along the padding


class Border(NamedTuple):
    """These terms lie in the padding of some dims, and inside the image in the others."""

    terms: Terms
    edges: tuple[Edge, ...]
    aliases: Nest
    unrolled: int  # so many aliases are loaded together


@triton.jit
def _first_term(fine: tl.tensor, coarse: tl.tensor, overlap: Overlap) -> tl.tuple:
    """Return the window and tap of a position's first term, and whether it can have any terms."""
    padded = unsigned(fine + overlap.padding)
    if overlap.is_phase:
        last_tap, last_window = fine, coarse + overlap.padding // overlap.fall
    else:
        reduced = padded // overlap.gcd
        last_tap = reduced % overlap.fall * overlap.inverse % overlap.fall
        last_window = (reduced // overlap.fall).to(fine.dtype) + coarse
        last_window -= (last_tap * overlap.rise // overlap.fall).to(fine.dtype)
    earlier = tl.full((), overlap.terms - 1, fine.dtype)
    if overlap.unrolled < overlap.terms and not overlap.is_skipped:
        # Skip windows before the first: one almost as large as its image fits only a few times.
        earlier = tl.minimum(tl.maximum(last_window, 0) // overlap.rise, earlier)
    window = last_window - earlier * overlap.rise
    return window, last_tap.to(fine.dtype) + earlier * overlap.fall, padded % overlap.gcd == 0


@triton.jit
def _later_term(
    term: tl.tuple,
    counters: tl.tuple,
    overlaps: tl.tuple,
    BITS: tl.constexpr,
    BY_BLOCKS: tl.constexpr,
) -> tl.tuple:
    """Move a term's shift, windows and taps on by so many terms, or unrolled blocks."""
    shift, windows, taps = term
    later_windows: tl.tuple = ()
    later_taps: tl.tuple = ()
    for dim in tl.static_range(len(overlaps)):
        terms = counters[dim] * (overlaps[dim].unrolled if BY_BLOCKS else 1)
        rise, fall = terms * overlaps[dim].rise, terms * overlaps[dim].fall
        later_windows += (windows[dim] + rise,)
        later_taps += (taps[dim] - fall,)
        shift += integer(rise, BITS) * overlaps[dim].window_stride
        shift -= integer(fall, BITS) * overlaps[dim].tap_stride
    return shift, later_windows, later_taps


@triton.jit
def _rotated(counters: tl.tuple, first_windows: tl.tuple, overlaps: tl.tuple) -> tl.tuple:
    """Rotate the counters, so that all the positions under one window read it together."""
    rotated: tl.tuple = ()
    for dim in tl.static_range(len(overlaps)):
        counter = counters[dim]
        if overlaps[dim].is_rotated:
            turn = unsigned(first_windows[dim] + overlaps[dim].terms) % overlaps[dim].terms
            counter -= turn.to(counter.dtype)
            counter += tl.where(counter < 0, overlaps[dim].terms, 0)
        rotated += (counter,)
    return rotated


@triton.jit
def _weight(taps: tl.tuple, present: tl.tensor, terms: Terms, weights: tl.tensor) -> tl.tensor:
    offsets = taps[len(taps) - 1]
    for dim in tl.static_range(len(taps) - 2, -1, -1):
        offsets = offsets * terms.overlaps[dim].kernel + taps[dim]
    return load_tile(weights + offsets, present, 0.0, terms.weight_tile)


@triton.jit
def _add_block(
    sums: tl.tuple,
    pointers: tl.tensor,
    first: tl.tuple,
    covered: tl.tensor,
    exists: tl.tensor,
    terms: Terms,
    weights: tl.tensor,
    reducer: Reducer,
) -> tl.tuple:
    """Add an unrolled block of terms, earliest window first: ATen's order, so ATen's rounding.

    Past a dim's last term the window or the tap is out of range, so no block is a special case.
    """
    ELEMENT: tl.constexpr = pointers.dtype.element_ty
    PAIRED: tl.constexpr = terms.tile.load_vector > 1
    total, count = sums
    for index in tl.static_range(terms.block.length):
        number = integer(tl.full((), index, tl.int32), terms.block.bits.indices)
        counters = _rotated(unravel(number, terms.block.divisors), first[1], terms.overlaps)
        shift, windows, taps = _later_term(
            first, counters, terms.overlaps, terms.block.bits.offsets, False
        )
        present = covered
        for dim in tl.static_range(len(taps)):
            present &= within(windows[dim], terms.overlaps[dim].windows)
            present &= within(taps[dim], terms.overlaps[dim].kernel)
        places = advanced(pointers, shift, None, True)
        values = load_tile(places, present & exists, reducer.absent, terms.tile)
        values = values.to(tl.int64) if total.dtype == tl.int64 else to_accumulator(values, PAIRED)
        if weights is None:
            total = reducer.combine(total, values, ELEMENT)
            count += present.to(count.dtype)
        else:
            weight = _weight(taps, present, terms, weights)
            total = reducer.combine(total, weight * values, ELEMENT)
            count += weight
    return total, count


@triton.jit
def _has_block(phases: tl.tuple, counters: tl.tuple, overlaps: tl.tuple) -> tl.tensor:
    """Return whether the positions have a block of terms.

    Only a first term can lie past the last tap.
    """
    has_block = tl.full((), True, tl.int1)
    for dim in tl.static_range(len(overlaps)):
        if overlaps[dim].is_skipped:
            tap = _first_term(phases[dim], tl.zeros_like(phases[dim]), overlaps[dim])[1]
            has_block &= (counters[dim] > 0) | (tap < overlaps[dim].kernel)
    return has_block


@triton.jit
def _add_terms(
    sums: tl.tuple,
    planes: tl.tuple,
    positions: tl.tuple,
    phases: tl.tuple,
    covered: tl.tensor,
    terms: Terms,
    weights: tl.tensor,
    reducer: Reducer,
) -> tl.tuple:
    RANK: tl.constexpr = len(terms.overlaps)
    OFFSET: tl.constexpr = terms.block.bits.offsets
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

    # Terms are shifts from one pointer, so that each address takes one instruction.
    pointers, first = source + offsets, (integer(tl.full((), 0, tl.int32), OFFSET), windows, taps)
    total, count = sums
    # Where one block holds every term the length is a constant 1, and the loop is compiled away.
    done = integer(tl.full((), 0, tl.int32), terms.block.bits.indices)
    while done < terms.blocks.length:
        counters = unravel(done, terms.blocks.divisors)
        if _has_block(phases, counters, terms.overlaps):
            start = _later_term(first, counters, terms.overlaps, OFFSET, True)
            total, count = _add_block(
                (total, count), pointers, start, covered, exists, terms, weights, reducer
            )
        done += 1
    return total, count


@triton.jit
def _whole(positions: tl.tuple, overlaps: tl.tuple) -> tl.tuple:
    """Return each dim's position, from its two parts."""
    whole: tl.tuple = ()
    for dim in tl.static_range(len(overlaps)):
        coarse = positions[len(overlaps) + dim] * (overlaps[dim].fall * overlaps[dim].gcd)
        whole += (positions[dim] + coarse,)
    return whole


@triton.jit
def _touched(walk: Walk, terms: Terms, interiors: tl.tuple, VECTOR: tl.constexpr) -> tl.tuple:
    """Return 1 for each dim in which the tile has an alias.

    A vector's first position speaks for it.
    """
    whole = _whole(locate(walk, walk.tile.transposed, 0, VECTOR)[2], terms.overlaps)
    touched: tl.tuple = ()
    for dim in tl.static_range(len(interiors)):
        is_outer = ~within(whole[dim] - interiors[dim].start, interiors[dim].size)
        touched += (tl.max(is_outer.to(tl.int32)),)
    return touched


@triton.jit
def _alias_under_tap(position: tl.tensor, number: tl.tensor, overlap: Overlap) -> tl.tuple:
    """Return the place under tap `number` of all windows, if it replicates `position`.

    An alias brings all the taps that fall on it, so only the last window's counts.
    """
    window, tap = number // overlap.kernel, number % overlap.kernel
    place = (window * overlap.fall + tap * overlap.rise) * overlap.gcd - overlap.padding
    is_last = (tap < overlap.fall) | (window + overlap.rise >= overlap.windows)
    repeats = (original(place, overlap.size, "replicate") == position) & (place != position)
    return tl.zeros_like(position) + place, repeats & is_last


@triton.jit
def _aliased(whole: tl.tuple, number: tl.tensor, border: Border, MODE: tl.constexpr) -> tl.tuple:
    """Return the two parts of each position's alias, and which positions have that alias."""
    numbers = unravel(number, border.aliases.divisors)
    covered = tl.full(whole[0].shape, True, tl.int1)
    fine: tl.tuple = ()
    coarse: tl.tuple = ()
    for dim in tl.static_range(len(whole)):
        position = whole[dim]
        if border.edges[dim].is_crossed:
            if border.edges[dim].by_taps:
                position, has_alias = _alias_under_tap(
                    position, numbers[dim], border.terms.overlaps[dim]
                )
            else:
                size, depth = border.terms.overlaps[dim].size, border.edges[dim].depth
                position, has_alias = alias(position, size, numbers[dim], depth, MODE)
            covered &= has_alias & (position >= -border.terms.overlaps[dim].padding)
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
    reducer: Reducer,
    MODE: tl.constexpr,
) -> tl.tuple:
    """Add the terms that lie in the padding. Most tiles have no alias, and skip the loop."""
    INDEX: tl.constexpr = border.aliases.bits.indices
    length = integer(tl.full((), 1, tl.int32), INDEX) * border.aliases.length
    for dim in tl.static_range(len(whole)):
        if border.edges[dim].is_crossed:
            length *= touched[dim]
    total, count = sums
    done = integer(tl.full((), 0, tl.int32), INDEX)
    while done < length:
        for step in tl.static_range(border.unrolled):
            positions, covered = _aliased(whole, done + step, border, MODE)
            if step > 0:
                covered &= done + step < length
            total, count = _add_terms(
                (total, count), planes, positions, (), covered, border.terms, weights, reducer
            )
        done += border.unrolled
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
    reducer: Reducer,
) -> None:
    """Reduce one tile of outputs. `weights` is None, or has one for each tap."""
    STORED: tl.constexpr = target.dtype.element_ty
    WIDE: tl.constexpr = tl.float64 if STORED == tl.float64 else tl.float32
    ACCUMULATOR: tl.constexpr = tl.int64 if STORED.is_int_signed() else WIDE
    ALONG_ROWS: tl.constexpr = not walk.tile.transposed and walk.tile.load_vector > 1

    # Reading a plane twice is cheaper than giving each row of vectors a predicate.
    offsets, _, positions, exists = locate(walk, walk.tile.transposed, 1 if ALONG_ROWS else 0)
    sums = reducer.start(offsets.shape, ACCUMULATOR), tl.full(positions[0].shape, 0, ACCUMULATOR)
    planes, whole = (source, offsets, exists), _whole(positions, terms.overlaps)
    touched = _touched(walk, terms, interiors, walk.tile.load_vector if ALONG_ROWS else 1)

    covered = tl.full(positions[0].shape, True, tl.int1)
    sums = _add_terms(
        sums, planes, positions, program_positions(walk), covered, terms, weights, reducer
    )
    for at in tl.static_range(len(borders)):
        sums = _add_border(sums, planes, whole, touched, borders[at], weights, reducer, MODE)

    _, offsets, positions, exists = locate(walk, False, 0, 1, walk.numbering.store_tables)
    whole = _whole(positions, terms.overlaps)
    for dim in tl.static_range(len(whole)):
        exists &= whole[dim] < terms.overlaps[dim].size
    results = reducer.finish(sums[0], sums[1], STORED)
    store_tile(target + offsets, from_accumulator(results, STORED), exists, walk.tile)
