"""The greatest few of each row, by a bitonic network over their ranks.

A *rank* is an integer with an element's key above its index, so no two tie, and the first of equal
elements wins.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import tl, triton
from ....core.device.vectors import vectors_of
from ....core.tiles import Tile
from .formulas import SPARE_BITS, SPARE_MASK, ordered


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
def _top_of_a_step(
    first: tl.tensor,
    top: tl.tensor,
    row: Row,
    groups: Groups | None,
    rows: Nest,
    tile: Tile,
    K: tl.constexpr,
) -> tl.tensor:
    """Return the best ranks among a step's candidates.

    Their order does not matter, so each thread's own stand side by side, and most of the network's
    comparisons stay within a thread.
    """
    thread = tl.arange(0, tile.height * tile.width)
    number = tl.minimum(top + thread // tile.width, rows.length - 1)
    start = offsets_at(number, rows)[0]
    ranks: tl.tuple = ()
    for at in tl.static_range(tile.depth):
        index = first + at * tile.width + thread % tile.width
        exists = index < row.candidates
        if groups is not None:
            place = index >> groups.bits
            best = groups.best + integer(number, rows.bits.offsets) * row.wanted + place
            group = tl.load(best, place < row.wanted, groups.count).to(tl.int32)
            index += (group - place) << groups.bits
        x = tl.load(row.source + start + integer(index, rows.bits.offsets) * row.stride, exists)
        if row.is_in_a_word:
            rank = key_of(x, row.flip) >> SPARE_BITS << SPARE_BITS | ~index & SPARE_MASK
        else:
            rank = key_of(x, row.flip).to(tl.int64) << 32 | (~index).to(tl.uint32)
        ranks += (tl.where(exists, rank, rank.dtype.get_int_min_value()),)
    together = vectors_of(ranks, 0, tile.depth)
    return tl.topk(tl.reshape(together, [tile.height, tile.width * tile.depth]), K)


@triton.jit(repr=lambda _: "tritonops_top")
def top_of_rows(
    row: Row,
    groups: Groups | None,
    targets: Targets,
    rows: Nest,
    tile: Tile,
    K: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Store the best of `tile.height` rows. Each has `tile.width` threads. K is a power of two."""
    top = integer(tl.program_id(0), rows.bits.indices) * tile.height
    if STEPS:
        RANK: tl.constexpr = tl.int32 if row.is_in_a_word else tl.int64
        best = tl.full([tile.height, K], RANK.get_int_min_value(), RANK)
        for first in tl.range(0, row.candidates, tile.width * tile.depth, loop_unroll_factor=1):
            both = tl.join(best, _top_of_a_step(first, top, row, groups, rows, tile, K))
            best = tl.topk(tl.reshape(both, [tile.height, 2 * K]), K)
    else:
        best = _top_of_a_step(0, top, row, groups, rows, tile, K)
    index = ~best.to(tl.int32) & (SPARE_MASK if row.is_in_a_word else -1)
    number, place = top + tl.arange(0, tile.height)[:, None], tl.arange(0, K)[None, :]
    exists = (number < rows.length) & (place < row.wanted)
    start, end = offsets_at(number, rows)
    end += integer(place, rows.bits.offsets) * targets.stride
    tl.store(targets.pointers[0] + end, index, exists)
    if len(targets.pointers) > 1:
        chosen = row.source + start + integer(index, rows.bits.offsets) * row.stride
        tl.store(targets.pointers[1] + end, tl.load(chosen, exists), exists)
