"""Sums by a program that owns some rows of the table, and keeps their totals in shared memory.

Here a *row* is all that an index can choose among. A thread takes `tile.width` neighbouring entries
of one row, and afterwards as many neighbouring elements of it.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.shared import add_to_shared, shared_sums, take_from_shared
from ....core.device.vectors import elements_of, load_vectors, store_vectors, vectors_of
from ....core.tiles import Tile
from .lookup import Lookup, checked, require


class Banks(NamedTuple):
    """Neighbouring threads take `interleaved` rows, whose totals lie in different banks."""

    rows: int
    interleaved: int
    length: int  # of a row, rounded up to whole steps of its threads


class Along(NamedTuple):
    """How an operand lies along a row."""

    step: Any
    vector: int


class Repeats(NamedTuple):
    """A loop over rows that have the same indices, which stay in registers meanwhile."""

    size: Any
    share: Any
    target: Any
    source: Any


@triton.jit
def _load(
    row: tl.tensor, along: Along, first: tl.tensor, length: tl.tensor, tile: Tile
) -> tl.tuple:
    values: tl.tuple = ()
    for at in tl.static_range(0, tile.width, along.vector):
        starts = row + (first + at) * (along.step if along.vector == 1 else 1)
        values += elements_of(load_vectors(starts, first + at < length, along.vector), first)
    return values


@triton.jit
def _total_of(totals: tl.tensor, index: tl.tensor, banks: Banks, tile: Tile) -> tl.tensor:
    """A gap after each thread's elements spreads those of neighbouring threads over the banks."""
    index = index.to(tl.uint32)
    return totals + ((index + index // tile.width) * (4 * banks.interleaved)).to(tl.int32)


@triton.jit
def _addresses(
    totals: tl.tensor,
    lookup: Lookup,
    places: tl.tensor,
    along: Along,
    first: tl.tensor,
    count: tl.tensor,
    banks: Banks,
    tile: Tile,
) -> tl.tuple:
    """Of the totals that a thread's entries add to, and -1 for none."""
    indices = _load(lookup.indices + places, along, first, count, tile)
    addresses: tl.tuple = ()
    in_bounds = first >= 0
    for at in tl.static_range(tile.width):
        index, valid = checked(lookup, indices[at], first + at < count)
        in_bounds &= valid == (first + at < count)
        addresses += (tl.where(valid, _total_of(totals, index, banks, tile), -1),)
    require(in_bounds)
    return addresses


@triton.jit
def _add(addresses: tl.tuple, terms: tl.tuple, factor: tl.tensor) -> None:
    """Neighbours with one index are added first, since adds to one total wait for each other."""
    total = to_accumulator(terms[0])
    for at in tl.static_range(1, len(terms)):
        goes_on = addresses[at] == addresses[at - 1]
        add_to_shared(tl.where(goes_on, -1, addresses[at - 1]), total * factor)
        total = tl.where(goes_on, total + to_accumulator(terms[at]), to_accumulator(terms[at]))
    add_to_shared(addresses[len(terms) - 1], total * factor)


@triton.jit
def _settle(
    totals: tl.tensor,
    initial: tl.tensor,
    target: tl.tensor,
    along: Along,
    first: tl.tensor,
    extent: tl.tensor,
    banks: Banks,
    tile: Tile,
) -> None:
    before = _load(initial, along, first, extent, tile)
    address = _total_of(totals, first, banks, tile)
    after: tl.tuple = ()
    for at in tl.static_range(tile.width):
        total = take_from_shared(address + 4 * banks.interleaved * at)
        is_untouched = total.to(tl.int32, bitcast=True) == -(2**31)
        added = from_accumulator(to_accumulator(before[at]) + total, before[at].dtype)
        after += (tl.where(is_untouched, before[at], added),)
    for at in tl.static_range(0, tile.width, along.vector):
        starts = target + (first + at) * (along.step if along.vector == 1 else 1)
        store_vectors(starts, vectors_of(after, at, along.vector), first + at < extent)


@triton.jit(repr=lambda _: "tritonops_sum_on_chip")
def sum_on_chip(
    source: tl.tensor,
    factor: tl.tensor,
    initial: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    grid: Nest,
    rows: Nest,
    repeats: Repeats,
    entries: tl.tensor,
    along: tl.tuple,
    banks: Banks,
    tile: Tile,
) -> None:
    """`initial` is the target, or is laid out as that is. `rows` and `along` are for the target,
    the source and the index. `grid` gives a program's first row and first repeat."""
    THREADS: tl.constexpr = tile.height // banks.rows  # of a row
    STEP: tl.constexpr = THREADS * tile.width
    PITCH: tl.constexpr = banks.length + banks.length // tile.width
    lane = tl.arange(0, tile.height)
    group = lane // (banks.interleaved * THREADS) * banks.interleaved
    own = group + lane % banks.interleaved
    first = lane // banks.interleaved % THREADS * tile.width
    totals = shared_sums(banks.rows * PITCH) + 4 * (group * PITCH + lane % banks.interleaved)

    row, repeat = offsets_at(tl.program_id(0), grid)
    end, start, places = offsets_at(row + own, rows)
    exists = row + own < rows.length
    count, extent = tl.where(exists, entries, 0), tl.where(exists, lookup.extent, 0)
    kept = _addresses(totals, lookup, places, along[2], first, count, banks, tile)
    for done in range(0, banks.length, STEP):
        for at in tl.static_range(tile.width):
            take_from_shared(
                _total_of(totals, done + first, banks, tile) + 4 * banks.interleaved * at
            )

    scale, last = from_word(factor, tl.float32), tl.minimum(repeat + repeats.share, repeats.size)
    while repeat < last:
        terms = source + (start + repeat * repeats.source)
        loaded = _load(terms, along[1], first, count, tile)
        tl.debug_barrier()
        _add(kept, loaded, scale)
        for done in range(STEP, entries, STEP):
            later = _load(terms, along[1], done + first, count, tile)
            _add(
                _addresses(totals, lookup, places, along[2], done + first, count, banks, tile),
                later,
                scale,
            )
        tl.debug_barrier()
        offsets = end + repeat * repeats.target
        for done in range(0, lookup.extent, STEP):
            _settle(
                totals,
                initial + offsets,
                target + offsets,
                along[0],
                done + first,
                extent,
                banks,
                tile,
            )
        repeat += 1
