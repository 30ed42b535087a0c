"""The offsets of a tile whose rows and columns each run through a nest of loops.

An element's offset is the sum of a part from each. No part is negative, and that of a lane with no
element is the operand's end. So one comparison of the sum masks spare lanes, padding, and the other
sources' shares.
"""

from typing import Any, NamedTuple

from ..tiles import Tile
from .access import load_tile
from .addressing import Nest, dot, integer, offsets_at, unravel, unsigned, within
from .language import tl, triton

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
def tile_offsets(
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
def last_first() -> tl.tensor:
    """This program's tile. The op before left its input's end in L2; the next wants the start."""
    return tl.num_programs(0) - 1 - tl.program_id(0)


@triton.jit
def corner_of(grid: Nest) -> tl.tuple:
    """The first row and column of this program's tile."""
    top, left = offsets_at(last_first(), grid)
    return integer(top, grid.bits.indices), integer(left, grid.bits.indices)


@triton.jit
def load_whole(source: Array, offsets: tl.tensor, tile: Tile) -> tl.tensor:
    """From a source that has an element for every one that the tile stores."""
    if tile.load_vector == 1:
        # Reading the last element again is cheaper than giving each load a predicate.
        offsets = tl.minimum(unsigned(offsets), unsigned(source.end - 1)).to(offsets.dtype)
        exists = tl.full(offsets.shape, True, tl.int1)
    else:
        exists = within(offsets, source.end)
    return load_tile(source.pointer + offsets, exists, None, tile)
