"""A segmented reduction, over entries that are sorted by where they go.

A lane walks through a chunk of entries and reduces each segment of equal keys. Its first and last
may go on in other chunks, so it carries their totals to the next level: two entries a chunk, still
in order. The last level is one chunk. So any segment is summed as a tree, and rounded once.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, lanes, offsets_at
from ....core.device.indices import require
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.reducers import Reducer
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .lookup import Addends, look_up

NO_KEY = tl.constexpr(-1)


class Bagging(NamedTuple):
    """An entry has the source of its bag, times its own weight or over the bag's size."""

    bag_of_entry: Any
    count: Any
    weights: tuple[Any, ...]  # a pointer and a stride, or nothing
    sizes: tuple[Any, ...]  # a pointer, or nothing


class Entries(NamedTuple):
    keys: Any  # rising
    unit: Any  # a key times this is an offset in the target
    order: Any  # its linear index in `nest`; None if that is its own place
    nest: Nest  # through the source
    chunk: Any  # how many a lane walks through
    bagging: Bagging | None = None


class Counts(NamedTuple):
    """These say, for a mean, how many terms each entry of this level stands for, and each of the
    next.
    """

    given: Any
    carried: Any
    initial: Any  # what the table's own element counts for


class Carry(NamedTuple):
    """These are the next level's entries."""

    keys: Any
    sums: Any
    stride: Any  # from a chunk's first sum to its second


@triton.jit(repr=lambda _: "tritonops_sort_keys")
def sort_keys(
    keys: tl.tensor, lookups: tl.tuple, nest: Nest, skipped: tl.tensor, COUNT: tl.constexpr
) -> None:
    """Store the key by which each entry is sorted.

    The loops run through the target, the source and each index. One key may be `skipped`.
    """
    entry, exists = lanes(nest, COUNT)
    offsets = offsets_at(entry, nest)
    term, exists, valid = look_up(lookups, offsets, exists)
    require(valid == exists)
    key = offsets[0] + term
    tl.store(keys + entry, tl.where(valid & (key != skipped), key, NO_KEY), exists)


@triton.jit
def _source_of(entries: Entries, entry: tl.tensor, present: tl.tensor) -> tl.tuple:
    """Return an entry's offset in the source, and what its bag scales it by."""
    scale = tl.full(entry.shape, 1, tl.float32)
    if entries.order is not None:
        entry = tl.load(entries.order + entry, present)
    if entries.bagging is not None:
        bag_of_entry, count, weights, sizes = entries.bagging
        if len(weights) > 0:
            scale = tl.load(weights[0] + entry * weights[1], present).to(tl.float32)
        entry = tl.minimum(tl.maximum(tl.load(bag_of_entry + entry, present), 0), count - 1)
        if len(sizes) > 0:
            scale = tl.div_rn(scale, tl.load(sizes[0] + entry, present, 1).to(tl.float32))
    return offsets_at(entry, entries.nest)[0], scale


@triton.jit(repr=lambda _: "tritonops_sum_runs")
def reduce_segments(
    addends: Addends,
    target: tl.tensor,
    entries: Entries,
    carry: Carry,
    counts: Counts | None,
    nest: Nest,
    tile: Tile,
    reducer: Reducer,
    KEEPS: tl.constexpr,
) -> None:
    """Reduce each run of entries that have one key.

    The loops run through target, source and carried sums, and count chunks and vectors.

    Unless it KEEPS it, the table's own element has no part in a result.
    """
    SUM: tl.constexpr = carry.sums.dtype.element_ty
    STORED: tl.constexpr = target.dtype.element_ty
    lane, exists = lanes(nest, tile.height)
    end, start, carried, chunk, vector = offsets_at(lane, nest)
    count = entries.nest.length
    carries = count > entries.chunk
    first = chunk * entries.chunk
    last = tl.minimum(first + entries.chunk, count) - 1
    head = tl.load(entries.keys + first, exists, NO_KEY)
    tail = tl.load(entries.keys + last, exists, NO_KEY)

    nothing = reducer.start((tile.height, tile.width), SUM)
    head_total, total, key, walked = nothing, nothing, head, count * 0
    head_tally, tally = tl.zeros((tile.height,), tl.int32), tl.zeros((tile.height,), tl.int32)
    while walked < tl.minimum(entries.chunk, count):
        # Every load precedes the first store, so that they are in flight together.
        steps: tl.tuple = ()
        for step in tl.static_range(tile.depth):
            entry = first + walked + step
            present = key != NO_KEY
            following = tl.load(entries.keys + entry + 1, exists & (entry < last), NO_KEY)
            offset, scale = _source_of(entries, entry, exists & (entry <= last))
            offset += start
            ends = present & (following != key) & ~(carries & (key == tail))
            settles = ends & ~(carries & (key == head))
            term = load_vectors(addends.source + offset, exists & (entry <= last), tile.width, True)
            at = end + key.to(end.dtype) * entries.unit
            before = load_vectors(target + at, settles, tile.width) if KEEPS else term
            weight = present.to(tl.int32)
            if counts is not None and entries.order is None:
                weight = tl.load(counts.given + entry, present, 0)
            steps += ((at, present, ends, settles, term, scale, before, weight),)
            key = following
        for step in tl.static_range(tile.depth):
            at, present, ends, settles, term, scale, before, weight = steps[step]
            term = to_accumulator(term)
            if entries.bagging is not None:
                term *= scale[:, None]
            if addends.factor is not None:
                term *= from_word(addends.factor, SUM)
            total = tl.where(present[:, None], reducer.combine(total, term, STORED), total)
            after = reducer.combine(to_accumulator(before), total, STORED) if KEEPS else total
            if counts is not None:
                tally += weight
                after = reducer.finish(after, (tally + counts.initial).to(SUM)[:, None], STORED)
                head_tally = tl.where(ends & ~settles, tally, head_tally)
                tally = tl.where(ends, 0, tally)
            store_vectors(target + at, from_accumulator(after, STORED), settles)
            head_total = tl.where((ends & ~settles)[:, None], total, head_total)
            total = tl.where(ends[:, None], nothing, total)
        walked += tile.depth

    tl.store(carry.keys + 2 * chunk, head, exists & carries & (vector == 0))
    tl.store(carry.keys + 2 * chunk + 1, tail, exists & carries & (vector == 0))
    if counts is not None:
        tl.store(counts.carried + 2 * chunk, head_tally, exists & carries & (vector == 0))
        tl.store(counts.carried + 2 * chunk + 1, tally, exists & carries & (vector == 0))
    store_vectors(carry.sums + carried, head_total, exists & carries)
    store_vectors(carry.sums + carried + carry.stride, total, exists & carries)


@triton.jit(repr=lambda _: "tritonops_sum_columns")
def add_to_columns(
    addends: Addends, target: tl.tensor, entries: Entries, grid: Nest, rows: Nest, tile: Tile
) -> None:
    """Add a few sorted entries to the same columns of many rows. A lane has one entry.

    The first lane of each run of equal keys adds the whole run, in each of `tile.depth` rows.
    """
    first, top = offsets_at(tl.program_id(0), grid)
    entry, count = first + tl.arange(0, tile.height), entries.nest.length
    key = tl.load(entries.keys + entry, entry < count, NO_KEY)
    goes_on = key != tl.load(entries.keys + entry - 1, (entry > 0) & (entry < count), NO_KEY)
    length = tl.zeros([tile.height], tl.int32)
    while tl.max(goes_on.to(tl.int32)) > 0:
        length += goes_on.to(tl.int32)
        goes_on &= tl.load(entries.keys + entry + length, entry + length < count, NO_KEY) == key
    places: tl.tuple = ()
    totals: tl.tuple = ()
    for at in tl.static_range(tile.depth):
        end, start = offsets_at(top + at, rows)
        ends, is_there = target + end + key.to(end.dtype) * entries.unit, top + at < rows.length
        places += ((ends, start, is_there),)
        totals += (to_accumulator(tl.load(ends, is_there & (length > 0))),)
    for term in tl.range(tl.max(length), loop_unroll_factor=1):
        offset, _ = _source_of(entries, entry + term, term < length)
        sums: tl.tuple = ()
        for at in tl.static_range(tile.depth):
            value = tl.load(
                addends.source + places[at][1] + offset, places[at][2] & (term < length)
            )
            addend = to_accumulator(value) * from_word(addends.factor, totals[at].dtype)
            sums += (tl.where(term < length, totals[at] + addend, totals[at]),)
        totals = sums
    for at in tl.static_range(tile.depth):
        tl.store(places[at][0], totals[at], places[at][2] & (length > 0))
