"""Sums in a fixed order, over entries that are sorted by where they are added.

A lane walks through a chunk of entries and sums each run of equal keys. Its first and last runs may
go on in other chunks, so it carries their sums to the next level: two entries a chunk, still in
order. The last level is one chunk. So a run of any length is summed as a tree, and rounded once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .addressing import Nest, lanes, offsets_at
from .lookup import Lookup, look_up, require
from .numbers import from_accumulator, from_word, nothing_to_add, to_accumulator
from .packs import load_packs, store_packs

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
def sum_runs(
    source: tl.tensor,
    factor: tl.tensor | None,
    target: tl.tensor,
    entries: Entries,
    carry: Carry,
    nest: Nest,
    PACKS: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLLED: tl.constexpr,
) -> None:
    """The loops run through source, target and carried sums, and count chunks and packs."""
    SUM: tl.constexpr = carry.sums.dtype.element_ty
    lane, exists = lanes(nest, PACKS)
    start, end, carried, chunk, pack = offsets_at(lane, nest)
    count = entries.nest.length
    carries = count > entries.chunk
    first = chunk * entries.chunk
    last = tl.minimum(first + entries.chunk, count) - 1
    head = tl.load(entries.keys + first, exists, _NO_KEY)
    tail = tl.load(entries.keys + last, exists, _NO_KEY)

    nothing = nothing_to_add((PACKS, VECTOR), SUM)
    head_total, total, key, walked = nothing, nothing, head, count * 0
    while walked < tl.minimum(entries.chunk, count):
        # Every load precedes the first store, so that they are in flight together.
        steps: tl.tuple = ()
        for step in tl.static_range(UNROLLED):
            entry = first + walked + step
            present = exists & (entry <= last)
            following = tl.load(entries.keys + entry + 1, exists & (entry < last), _NO_KEY)
            offset = start + _source_offset(entries, entry, present)
            ends = (key != _NO_KEY) & (following != key) & ~(carries & (key == tail))
            settles = ends & ~(carries & (key == head))
            term = load_packs(source + offset, present, VECTOR)
            at = end + key.to(end.dtype) * entries.unit
            before = load_packs(target + at, settles, VECTOR)
            steps += ((at, present, ends, settles, term, before),)
            key = following
        for step in tl.static_range(UNROLLED):
            at, present, ends, settles, term, before = steps[step]
            term = to_accumulator(term)
            if factor is not None:
                term *= from_word(factor, SUM)
            total = tl.where(present[:, None], total + term, total)
            after = from_accumulator(to_accumulator(before) + total, target.dtype.element_ty)
            store_packs(target + at, after, settles)
            head_total = tl.where((ends & ~settles)[:, None], total, head_total)
            total = tl.where(ends[:, None], nothing, total)
        walked += UNROLLED

    tl.store(carry.keys + 2 * chunk, head, exists & carries & (pack == 0))
    tl.store(carry.keys + 2 * chunk + 1, tail, exists & carries & (pack == 0))
    store_packs(carry.sums + carried, head_total, exists & carries)
    store_packs(carry.sums + carried + carry.stride, total, exists & carries)
