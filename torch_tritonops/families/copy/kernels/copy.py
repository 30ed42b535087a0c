"""The kernel behind strided copies, casts, flips, rolls, padding and concatenation.

A tile's rows and its columns each run through a nest of loops, and an element's offset is the sum
of a part from each. No part is negative, and that of a lane with no element is the operand's end.
So one comparison of the sum masks spare lanes, padding, and the other sources' shares.
"""

from typing import Any, NamedTuple

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import Nest, dot, integer, offsets_at, unravel, unsigned, within
from ....core.device.language import tl, triton
from ....core.device.numbers import converted
from ....core.tiles import Tile

# An axis up to this long has at most a lane for each thread.
_LONGEST_TABLE = tl.constexpr(256)


class ValidRange(NamedTuple):
    """Iteration `start` of a loop has a source's first element, and it has `size` of them."""

    loop: int
    start: Any
    size: Any


class Part(NamedTuple):
    """How an operand lies along one axis, apart from its strides."""

    origin: Any
    valid: tuple[ValidRange, ...]


class Array(NamedTuple):
    pointer: Any
    end: Any  # the offset after its last element
    down: Part
    across: Part
    wraps: bool  # before a valid range it goes on from its end, where otherwise it has nothing


@triton.jit
def _part(
    index: tl.tensor, nest: Nest, NUMBER: tl.constexpr, array: Array, part: Part
) -> tl.tensor:
    """One axis's part of the offsets in the nest's operand `NUMBER`."""
    exists = index < nest.length
    positions: tl.tuple = ()
    counters = unravel(index, nest.divisors)
    for loop in tl.static_range(len(counters)):
        position = counters[loop]
        for at in tl.static_range(len(part.valid)):
            if part.valid[at].loop == loop:
                position -= part.valid[at].start
                if array.wraps:
                    position = tl.where(position < 0, position + part.valid[at].size, position)
                else:
                    exists &= within(position, part.valid[at].size)
        positions += (position,)
    offsets = dot(positions, nest.strides[NUMBER], nest.bits.offsets) + part.origin
    return tl.where(exists, offsets, array.end)


@triton.jit
def _tabled(offsets: tl.tensor) -> tl.tensor:
    """Each is worked out by one thread and looked up by the others, which is far less work."""
    if offsets.shape[0] > 1 and offsets.shape[0] <= _LONGEST_TABLE:
        offsets = tl.gather(offsets, tl.arange(0, offsets.shape[0]), 0)
    return offsets


@triton.jit
def _offsets(
    corner: tl.tuple, nests: tl.tuple, NUMBER: tl.constexpr, array: Array, tile: Tile
) -> tl.tensor:
    """A thread keeps its place on the faster axis, and visits many on the other."""
    # In a single row nothing shares the work. Unless it is done just once for each vector, Triton
    # passes the results between threads to save some.
    VECTOR: tl.constexpr = tile.load_vector if NUMBER else tile.store_vector
    RUN: tl.constexpr = VECTOR if tile.height == 1 else 1
    down = _part(corner[0] + tl.arange(0, tile.height), nests[0], NUMBER, array, array.down)
    starts = corner[1] + RUN * tl.arange(0, tile.width // RUN)
    across = _part(starts, nests[1], NUMBER, array, array.across)
    if RUN > 1:
        across = tl.ravel(across[:, None] + tl.arange(0, RUN)[None, :])
    if NUMBER > 0 and tile.transposed:
        offsets = _tabled(across)[:, None] + down[None, :]
    else:
        offsets = _tabled(down)[:, None] + across[None, :]
    return offsets


@triton.jit
def _filled(fill: tl.tuple, tile: Tile, DTYPE: tl.constexpr) -> tl.tensor:
    """An element that moves as two halves has a word for each."""
    words = tl.where(tl.arange(0, tile.width) % 2 == 0, fill[0], fill[len(fill) - 1]).to(DTYPE)
    return tl.expand_dims(words, 1 if tile.transposed else 0)


@triton.jit(repr=lambda variant: f"tritonops_{variant.constants['NAME']}")
def copy(
    target: Array,
    sources: tl.tuple,
    fill: tl.tuple,
    grid: Nest,
    rows: Nest,
    columns: Nest,
    tile: Tile,
    NAME: tl.constexpr,
) -> None:
    """Write one tile from the sources, and from `fill` where none of them has an element."""
    DTYPE: tl.constexpr = target.pointer.dtype.element_ty
    WHOLE: tl.constexpr = len(sources) == 1 and len(fill) == 0
    # Last tile first. The op before left the source's end in L2, and the next wants the start.
    top, left = offsets_at(tl.num_programs(0) - 1 - tl.program_id(0), grid)
    corner = integer(top, rows.bits.indices), integer(left, columns.bits.indices)

    values = _filled(fill, tile, DTYPE) if len(fill) else tl.full((), 0, DTYPE)
    for at in tl.static_range(len(sources)):
        offsets = _offsets(corner, (rows, columns), at + 1, sources[at], tile)
        if WHOLE and tile.load_vector == 1:
            # Reading the last element again is cheaper than giving each load a predicate.
            offsets = tl.minimum(unsigned(offsets), unsigned(sources[at].end - 1)).to(offsets.dtype)
            exists = tl.full(offsets.shape, True, tl.int1)
        else:
            exists = within(offsets, sources[at].end)
        loaded = converted(load_tile(sources[at].pointer + offsets, exists, None, tile), DTYPE)
        values = loaded if at == 0 and len(fill) == 0 else tl.where(exists, loaded, values)

    offsets = _offsets(corner, (rows, columns), 0, target, tile)
    store_tile(target.pointer + offsets, values, within(offsets, target.end), tile)
