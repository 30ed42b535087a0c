"""The greatest few of each row, by their ranks: one kernel for many rows, and one for few.

A *rank* is an integer with an element's key above its index, so no two tie, and the first of equal
elements wins.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.vectors import vectors_of
from ....core.tiles import Tile
from .formulas import SPARE_BITS, SPARE_MASK, ordered

DEPTH_UNIT = tl.constexpr(4)
"""Of a thread's candidates, only the last so many may not exist."""


class Row(NamedTuple):
    is_in_a_word: bool  # a rank has 32 bits
    source: Any
    stride: Any
    flip: Any  # -1 if the least are wanted, and otherwise 0
    candidates: Any
    wanted: Any


class Groups(NamedTuple):
    """The candidates are the elements of the `wanted` best groups, and then those of no group."""

    best: Any
    maxima: Any  # the greatest key of each group
    bits: Any  # a group has 2**bits neighbours
    count: Any


class Targets(NamedTuple):
    pointers: tuple[Any, ...]  # to the indices, and then to any values
    stride: Any


@triton.jit
def key_of(x: tl.tensor, flip: tl.tensor) -> tl.tensor:
    """Return an integer that grows with `x`, or falls if `flip` is -1. A NaN is greatest."""
    return (ordered(x.to(tl.float32), 1) if x.dtype.is_floating() else x.to(tl.int32)) ^ flip


@triton.jit
def _packed(key: tl.tensor, index: tl.tensor, row: Row) -> tl.tensor:
    if row.is_in_a_word:
        rank = key >> SPARE_BITS << SPARE_BITS | ~index & SPARE_MASK
    else:
        rank = key.to(tl.int64) << 32 | (~index).to(tl.uint32)
    return rank


@triton.jit
def _rank(
    lane: tl.tensor,
    first: tl.tensor,
    exists: tl.tensor,
    number: tl.tensor,
    row: Row,
    groups: Groups | None,
    rows: Nest,
) -> tl.tensor:
    """Return the rank of candidate `first + lane` of row `number`, or else the least rank."""
    start, index = row.source + offsets_at(number, rows)[0], lane + first
    if groups is None:  # the lane's own part of the address is then shared by its candidates
        start += integer(lane, rows.bits.offsets) * row.stride
        start += integer(first, rows.bits.offsets) * row.stride
    else:
        place = index >> groups.bits
        best = groups.best + integer(number, rows.bits.offsets) * row.wanted + place
        group = tl.load(best, place < row.wanted, groups.count).to(tl.int32)
        index += (group - place) << groups.bits
        start += integer(index, rows.bits.offsets) * row.stride
    rank = _packed(key_of(tl.load(start, exists), row.flip), index, row)
    return tl.where(exists, rank, rank.dtype.get_int_min_value())


@triton.jit
def _store(
    rank: tl.tensor, number: tl.tensor, place: tl.tensor, row: Row, targets: Targets, rows: Nest
) -> None:
    """Store the elements at these places among the best. The low word of a rank will do."""
    index = ~rank.to(tl.int32) & (SPARE_MASK if row.is_in_a_word else -1)
    exists = (number < rows.length) & (place < row.wanted)
    start, end = offsets_at(number, rows)
    end += integer(place, rows.bits.offsets) * targets.stride
    tl.store(targets.pointers[0] + end, index, exists)
    if len(targets.pointers) > 1:
        chosen = row.source + start + integer(index, rows.bits.offsets) * row.stride
        tl.store(targets.pointers[1] + end, tl.load(chosen, exists), exists)


@triton.constexpr_function
def _network(count: int) -> tuple[tuple[int, int], ...]:
    """Return the pairs of places that Batcher's merge exchange compares, to sort so many."""
    pairs, sizes = [], [2**at for at in reversed(range((count - 1).bit_length()))]
    for size in sizes:
        rounds = [(size, 0), *[(wider - size, size) for wider in sizes if wider > size]]
        for gap, bit in rounds:
            pairs += [(at, at + gap) for at in range(count - gap) if at & size == bit]
    return tuple(pairs)


@triton.jit
def _sorted(ranks: tl.tuple) -> tl.tuple:
    """Sort each thread's own ranks, with the greatest first."""
    PAIRS: tl.constexpr = _network(len(ranks))
    for at in tl.static_range(len(PAIRS)):
        ranks = _exchanged(ranks, PAIRS[at][0], PAIRS[at][1])
    return ranks


@triton.jit
def _exchanged(ranks: tl.tuple, A: tl.constexpr, B: tl.constexpr) -> tl.tuple:
    greater = tl.maximum(ranks[A], ranks[B])
    is_wide: tl.constexpr = greater.dtype == tl.int64  # a minimum would then compare them again
    lesser = ranks[A] ^ ranks[B] ^ greater if is_wide else tl.minimum(ranks[A], ranks[B])
    return ranks[:A] + (greater,) + ranks[A + 1 : B] + (lesser,) + ranks[B + 1 :]


@triton.jit
def _greatest(words: tl.tensor, tile: Tile) -> tl.tensor:
    """Give each thread the greatest word of its row's threads."""
    greatest = tl.max(tl.reshape(words, [tile.height, tile.width]), 1, keep_dims=True)
    return tl.reshape(tl.broadcast_to(greatest, [tile.height, tile.width]), words.shape)


@triton.jit
def _merged(ranks: tl.tuple, wanted: tl.tensor, tile: Tile, COUNT: tl.constexpr) -> tl.tuple:
    """Take the best of the threads' sorted ranks in turn, and deal COUNT of them to each thread.

    Only their low words are returned. A warp compares words in one instruction.
    """
    first = tl.arange(0, tile.height * tile.width) % tile.width * COUNT
    dealt = (tl.zeros_like(first),) * COUNT
    for place in tl.range(wanted, loop_unroll_factor=1):
        word = ranks[0].to(tl.int32)
        if ranks[0].dtype == tl.int64:
            key = (ranks[0] >> 32).to(tl.int32)
            is_tied = (key == _greatest(key, tile)) & (word < 0)
            word = tl.where(is_tied, word, tl.int32.get_int_min_value())
        best = _greatest(word, tile)
        kept: tl.tuple = ()
        for at in tl.static_range(COUNT):
            kept += (tl.where(first == place - at, best, dealt[at]),)
        following = ranks[1:] + (
            tl.full(word.shape, ranks[0].dtype.get_int_min_value(), ranks[0].dtype),
        )
        left: tl.tuple = ()
        for at in tl.static_range(len(ranks)):
            left += (tl.where(word == best, following[at], ranks[at]),)
        dealt, ranks = kept, left
    return dealt


@triton.jit(repr=lambda _: "tritonops_top")
def top_by_merging(
    row: Row,
    groups: Groups | None,
    targets: Targets,
    rows: Nest,
    tile: Tile,
    K: tl.constexpr,
    overlap: Overlap,
) -> None:
    """Store the best of `tile.height` rows. K is a power of two.

    A row has `tile.width` threads, and each of those sorts `tile.depth` candidates by itself.
    """
    COUNT: tl.constexpr = max(K // tile.width, 1)
    top = integer(tl.program_id(0), rows.bits.indices) * tile.height
    thread = tl.arange(0, tile.height * tile.width)
    number, lane = tl.minimum(top + thread // tile.width, rows.length - 1), thread % tile.width
    wait_for_previous(overlap)
    ranks: tl.tuple = ()
    for at in tl.static_range(tile.depth):
        exists = (lane + at * tile.width < row.candidates) | (at < tile.depth - DEPTH_UNIT)
        ranks += (_rank(lane, at * tile.width, exists, number, row, groups, rows),)
    ranks = _sorted(ranks)[: min(K, tile.depth)]
    if tile.width == 1:
        dealt = ranks + ranks[-1:] * (K - len(ranks))
    else:
        dealt = _merged(ranks, row.wanted, tile, COUNT)
    release_next(overlap)
    best = tl.reshape(vectors_of(dealt, 0, COUNT).to(tl.int32), [tile.height, tile.width * COUNT])
    place = tl.arange(0, tile.width * COUNT)[None, :]
    _store(best, top + tl.arange(0, tile.height)[:, None], place, row, targets, rows)


@triton.jit(repr=lambda _: "tritonops_top")
def top_by_counting(
    row: Row, groups: Groups | None, targets: Targets, rows: Nest, tile: Tile, overlap: Overlap
) -> None:
    """Place `tile.height` candidates of a row, by counting those that are better.

    That takes more work than merging, but all processors can share a single row.
    """
    blocks = tl.cdiv(row.candidates, tile.height)
    number = tl.program_id(0) // blocks
    candidate = tl.program_id(0) % blocks * tile.height + tl.arange(0, tile.height)
    wait_for_previous(overlap)
    own = _rank(candidate, 0, candidate < row.candidates, number, row, groups, rows)
    may_win = True
    if groups is not None:  # each of the best groups has an element that reaches the last's maximum
        offset = integer(number, rows.bits.offsets)
        last = tl.load(groups.best + (offset + 1) * row.wanted - 1)
        least = tl.load(groups.maxima + offset * groups.count + last)
        may_win = tl.max(own) >= _packed(least, tl.full((), -1, tl.int32), row)
    if may_win:
        better = tl.zeros([tile.height], tl.int32)
        for first in tl.range(0, row.candidates, tile.width, loop_unroll_factor=1):
            lane = tl.arange(0, tile.width)
            others = _rank(lane, first, lane + first < row.candidates, number, row, groups, rows)
            better += tl.sum((others[None, :] > own[:, None]).to(tl.int32), 1)
        release_next(overlap)
        _store(own, number, better, row, targets, rows)
