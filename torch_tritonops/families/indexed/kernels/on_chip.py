"""Sums by a program that keeps the totals of some rows of the table in shared memory.

Here a *row* is all that an index can choose among. A thread takes `tile.width` neighbouring entries
of one row, and afterwards as many neighbouring elements of it.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_at
from ....core.device.indices import Lookup, checked, require
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.shared import add_to_shared, clear_shared, load_shared, shared_sums
from ....core.device.vectors import elements_of, load_vectors, store_vectors, vectors_of
from ....core.tiles import Tile
from .lookup import Addends


class Banks(NamedTuple):
    """Neighbouring threads take `interleaved` rows, whose totals lie in different banks."""

    rows: int
    interleaved: int
    length: int  # of a row, rounded up to whole steps of its threads


class Along(NamedTuple):
    """This says how an operand lies along a row."""

    step: Any
    vector: int


class Repeats(NamedTuple):
    """This is a loop over rows that have the same indices."""

    size: Any
    share: Any
    target: Any
    source: Any


class Rows(NamedTuple):
    """These are the rows to sum. `nest` and `along` are for target, source and index."""

    grid: Nest  # it gives a program's first row and first repeat
    nest: Nest
    repeats: Repeats
    entries: Any  # of a row
    share: Any  # of those, that one program takes
    along: tuple[Along, Along, Along]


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
    """Return the address of an index's total.

    A gap after each thread's elements spreads those of neighbouring threads over the banks.
    """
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
    """Return the addresses of the totals that a thread's entries add to, and -1 for none."""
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
def _add(addresses: tl.tuple, terms: tl.tuple, factor: tl.tensor, BY_WARP: tl.constexpr) -> None:
    """Add terms to their totals.

    Neighbours with one index are added first, since adds to one total wait for each other.
    """
    total = to_accumulator(terms[0])
    for at in tl.static_range(1, len(terms)):
        goes_on = addresses[at] == addresses[at - 1]
        add_to_shared(tl.where(goes_on, -1, addresses[at - 1]), total * factor)
        total = tl.where(goes_on, total + to_accumulator(terms[at]), to_accumulator(terms[at]))
    add_to_shared(addresses[len(terms) - 1], total * factor, BY_WARP)


@triton.jit
def _settle(
    totals: tl.tensor,
    before: tl.tuple,
    target: tl.tensor,
    along: Along,
    first: tl.tensor,
    extent: tl.tensor,
    banks: Banks,
    tile: Tile,
) -> None:
    """Write the totals to the target.

    With nothing `before`, other programs add to these rows as well.
    """
    address = _total_of(totals, first, banks, tile)
    after: tl.tuple = ()
    for at in tl.static_range(tile.width):
        total = load_shared(address + 4 * banks.interleaved * at)
        has_terms = total.to(tl.int32, bitcast=True) != -(2**31)
        if len(before) == 0:
            rounded = from_accumulator(total, target.dtype.element_ty)
            tl.atomic_add(target + (first + at) * along.step, rounded, has_terms, sem="relaxed")
        else:
            added = from_accumulator(to_accumulator(before[at]) + total, before[at].dtype)
            after += (tl.where(has_terms, added, before[at]),)
    for at in tl.static_range(0, len(after), along.vector):
        starts = target + (first + at) * (along.step if along.vector == 1 else 1)
        store_vectors(starts, vectors_of(after, at, along.vector), first + at < extent)


@triton.jit
def _load_initial(
    initial: tl.tensor | None,
    offsets: tl.tensor,
    along: Along,
    first: tl.tensor,
    extent: tl.tensor,
    tile: Tile,
) -> tl.tuple:
    before: tl.tuple = ()
    if initial is not None:
        before += _load(initial + offsets, along, first, extent, tile)
    return before


@triton.jit(repr=lambda _: "tritonops_sum_on_chip")
def sum_on_chip(
    addends: Addends,
    initial: tl.tensor | None,
    target: tl.tensor,
    lookup: Lookup,
    rows: Rows,
    banks: Banks,
    tile: Tile,
    IN_ONE_STEP: tl.constexpr,
) -> None:
    """Sum each row's terms in shared memory.

    `initial` is the target, or is laid out as that is. Without it, a row comes once for each
    share of its entries, and the coordinate of `rows.nest` counts those before the share.

    If its threads cover a row `IN_ONE_STEP`, its indices stay in registers.
    """
    THREADS: tl.constexpr = tile.height // banks.rows  # of a row
    STEP: tl.constexpr = THREADS * tile.width
    PITCH: tl.constexpr = banks.length + banks.length // tile.width
    BY_WARP: tl.constexpr = banks.interleaved == 1 and THREADS >= 32
    lane = tl.arange(0, tile.height)
    group = lane // (banks.interleaved * THREADS) * banks.interleaved
    own = group + lane % banks.interleaved
    first = lane // banks.interleaved % THREADS * tile.width
    sums = shared_sums(banks.rows * PITCH)
    totals = sums + 4 * (group * PITCH + lane % banks.interleaved)

    row, repeat = offsets_at(tl.program_id(0), rows.grid)
    end, start, places, skipped = offsets_at(row + own, rows.nest)
    exists = row + own < rows.nest.length
    count = tl.where(exists, tl.minimum(rows.entries - skipped, rows.share), 0)
    extent = tl.where(exists, lookup.extent, 0)
    scale, last = (
        from_word(addends.factor, tl.float32),
        tl.minimum(repeat + rows.repeats.share, rows.repeats.size),
    )
    terms, end = (
        addends.source + (start + repeat * rows.repeats.source),
        end + repeat * rows.repeats.target,
    )
    if IN_ONE_STEP:
        loaded = _load(terms, rows.along[1], first, count, tile)
        kept = _addresses(totals, lookup, places, rows.along[2], first, count, banks, tile)
    while repeat < last:
        if IN_ONE_STEP:
            before = _load_initial(initial, end, rows.along[0], first, extent, tile)
            if tile.stages == 1:
                loaded = _load(terms, rows.along[1], first, count, tile)
        tl.debug_barrier()
        clear_shared(sums, banks.rows * PITCH, tile.height)
        tl.debug_barrier()
        if IN_ONE_STEP:
            _add(kept, loaded, scale, BY_WARP)
            if tile.stages > 1:
                ahead = tl.where(repeat + 1 < last, count, 0)
                loaded = _load(terms + rows.repeats.source, rows.along[1], first, ahead, tile)
            tl.debug_barrier()
            _settle(totals, before, target + end, rows.along[0], first, extent, banks, tile)
        else:
            for done in range(0, rows.share, STEP):
                at = done + first
                values = _load(terms, rows.along[1], at, count, tile)
                addresses = _addresses(
                    totals, lookup, places, rows.along[2], at, count, banks, tile
                )
                _add(addresses, values, scale, BY_WARP)
            tl.debug_barrier()
            for done in range(0, lookup.extent, STEP):
                old = _load_initial(initial, end, rows.along[0], done + first, extent, tile)
                _settle(totals, old, target + end, rows.along[0], done + first, extent, banks, tile)
        terms, end, repeat = terms + rows.repeats.source, end + rows.repeats.target, repeat + 1
