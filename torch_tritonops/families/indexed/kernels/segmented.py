"""A segmented reduction, over entries that are sorted by where they go.

A lane walks through a chunk of entries and reduces each segment of equal keys. Its first and last
may go on in other chunks, so it carries their totals to the next level: two entries a chunk, still
in order. The last level is one chunk. So any segment is summed as a tree, and rounded once.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, lanes, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.reducers import Reducer
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .lookup import Lookup, look_up, require

_NO_KEY = tl.constexpr(-1)


class Entries(NamedTuple):
    keys: Any  # rising
    unit: Any  # a key times this is an offset in the target
    order: Any  # its linear index in `nest`; None if that is its own place
    nest: Nest  # through the source
    chunk: Any  # how many a lane walks through


class Carry(NamedTuple):
    """The next level's entries."""

    keys: Any
    sums: Any
    stride: Any  # from a chunk's first sum to its second


@triton.jit(repr=lambda _: "tritonops_sort_keys")
def sort_keys(keys: tl.tensor, lookup: Lookup, nest: Nest, COUNT: tl.constexpr) -> None:
    """The loops run through target and index."""
    entry, exists = lanes(nest, COUNT)
    target, place = offsets_at(entry, nest)
    index, valid = look_up(lookup, place, exists)
    require(valid == exists)
    tl.store(keys + entry, tl.where(valid, target + index * lookup.stride, _NO_KEY), exists)


@triton.jit
def _source_offset(entries: Entries, entry: tl.tensor, present: tl.tensor) -> tl.tensor:
    if entries.order is not None:
        entry = tl.load(entries.order + entry, present)
    return offsets_at(entry, entries.nest)[0]


@triton.jit(repr=lambda _: "tritonops_sum_runs")
def reduce_segments(
    source: tl.tensor,
    factor: tl.tensor | None,
    target: tl.tensor,
    entries: Entries,
    carry: Carry,
    nest: Nest,
    tile: Tile,
    reducer: Reducer,
) -> None:
    """The loops run through target, source and carried sums, and count chunks and vectors."""
    SUM: tl.constexpr = carry.sums.dtype.element_ty
    STORED: tl.constexpr = target.dtype.element_ty
    lane, exists = lanes(nest, tile.height)
    end, start, carried, chunk, vector = offsets_at(lane, nest)
    count = entries.nest.length
    carries = count > entries.chunk
    first = chunk * entries.chunk
    last = tl.minimum(first + entries.chunk, count) - 1
    head = tl.load(entries.keys + first, exists, _NO_KEY)
    tail = tl.load(entries.keys + last, exists, _NO_KEY)

    nothing = reducer.start((tile.height, tile.width), SUM)
    head_total, total, key, walked = nothing, nothing, head, count * 0
    while walked < tl.minimum(entries.chunk, count):
        # Every load precedes the first store, so that they are in flight together.
        steps: tl.tuple = ()
        for step in tl.static_range(tile.depth):
            entry = first + walked + step
            present = exists & (entry <= last)
            following = tl.load(entries.keys + entry + 1, exists & (entry < last), _NO_KEY)
            offset = start + _source_offset(entries, entry, present)
            ends = (key != _NO_KEY) & (following != key) & ~(carries & (key == tail))
            settles = ends & ~(carries & (key == head))
            term = load_vectors(source + offset, present, tile.width)
            at = end + key.to(end.dtype) * entries.unit
            before = load_vectors(target + at, settles, tile.width)
            steps += ((at, present, ends, settles, term, before),)
            key = following
        for step in tl.static_range(tile.depth):
            at, present, ends, settles, term, before = steps[step]
            term = to_accumulator(term)
            if factor is not None:
                term *= from_word(factor, SUM)
            total = tl.where(present[:, None], reducer.combine(total, term, STORED), total)
            after = from_accumulator(reducer.combine(to_accumulator(before), total, STORED), STORED)
            store_vectors(target + at, after, settles)
            head_total = tl.where((ends & ~settles)[:, None], total, head_total)
            total = tl.where(ends[:, None], nothing, total)
        walked += tile.depth

    tl.store(carry.keys + 2 * chunk, head, exists & carries & (vector == 0))
    tl.store(carry.keys + 2 * chunk + 1, tail, exists & carries & (vector == 0))
    store_vectors(carry.sums + carried, head_total, exists & carries)
    store_vectors(carry.sums + carried + carry.stride, total, exists & carries)
