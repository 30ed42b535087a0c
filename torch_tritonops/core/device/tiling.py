"""The offsets of a tile whose rows and columns each run through a nest of loops.

An element's offset is the sum of a part from each. No part is negative, and that of a lane with no
element is the operand's end. So one comparison of the sum masks spare lanes, padding, and the other
sources' shares.
"""

from typing import Any, NamedTuple

from ..tiles import Tile
from .access import load_tile
from .addressing import Array, Nest, advanced, dot, integer, offsets_at, unravel, within
from .language import tl, triton

# An axis up to this long has at most a lane for each thread.
_LONGEST_TABLE = tl.constexpr(256)


class ValidRange(NamedTuple):
    """Iteration `start` of a loop has a source's first element, and it has `size` of them."""

    loop: int
    start: Any
    size: Any


class Part(NamedTuple):
    """This says how an operand lies along one axis, apart from its strides."""

    origin: Any
    valid: tuple[ValidRange, ...]


class Bounds(NamedTuple):
    """This is the access of an `Array` that is read or written a tile at a time."""

    end: Any  # the offset after its last element
    down: Part
    across: Part
    wraps: bool  # before a valid range it goes on from its end, where otherwise it has nothing


class Offsets(NamedTuple):
    """A tile's offsets are in two parts, which broadcast to it.

    A thread has few `kept` and many `visited`.
    """

    kept: Any
    visited: Any


@triton.jit
def _part(index: tl.tensor, nest: Nest, array: Array, part: Part) -> tl.tensor:
    """Return one axis's part of the offsets in an array."""
    exists = index < nest.length
    positions: tl.tuple = ()
    counters = unravel(index, nest.divisors)
    for loop in tl.static_range(len(counters)):
        position = counters[loop]
        for at in tl.static_range(len(part.valid)):
            if part.valid[at].loop == loop:
                position -= part.valid[at].start
                if array.access.wraps:
                    position = tl.where(position < 0, position + part.valid[at].size, position)
                else:
                    exists &= within(position, part.valid[at].size)
        positions += (position,)
    offsets = dot(positions, nest.strides[array.number], nest.bits.offsets) + part.origin
    return tl.where(exists, offsets, array.access.end)


@triton.jit
def table_lanes(COUNT: tl.constexpr, VECTOR: tl.constexpr, tile: Tile) -> tl.tuple:
    """Return, for a table over the slower axis, each entry's lane of that axis and each lane's
    entry.

    One thread works out an entry, and the others look it up by `tl.gather`. A thread visits every
    `STEP`th lane. If those are many their entries lie side by side, to be read in fours.
    """
    STEP: tl.constexpr = max(32 * tile.warps * VECTOR * COUNT // (tile.height * tile.width), 1)
    VISITS: tl.constexpr = COUNT // STEP
    lane = tl.arange(0, COUNT)
    if COUNT < 32 or VISITS < 4:
        lanes, entries = lane, lane
    else:
        # Unless it spanned the warps, it would be read by shuffles, one at a time.
        place = tl.arange(0, max(COUNT, 32 * tile.warps))
        lanes = place % VISITS * STEP + place // VISITS
        entries = lane % STEP * VISITS + lane // STEP
    return lanes, entries


@triton.jit
def _tabled(
    start: tl.tensor,
    nest: Nest,
    array: Array,
    part: Part,
    COUNT: tl.constexpr,
    tile: Tile,
) -> tl.tensor:
    """Return the parts of the offsets along the tile's slower axis."""
    if COUNT > _LONGEST_TABLE:
        offsets = _part(start + tl.arange(0, COUNT), nest, array, part)
    else:
        lanes, entries = table_lanes(
            COUNT, tile.load_vector if array.number else tile.store_vector, tile
        )
        offsets = tl.gather(_part(start + lanes, nest, array, part), entries, 0)
    return offsets[:, None]


@triton.jit
def tile_offsets(corner: tl.tuple, nests: tl.tuple, array: Array, tile: Tile) -> Offsets:
    """Return a tile's offsets in an array.

    A thread keeps its place on the faster axis, and visits many on the other.
    """
    top, left = corner
    if tile.height == 1:
        # Nothing shares the work. Unless it is done just once for each vector, Triton passes the
        # results between threads to save some.
        VECTOR: tl.constexpr = tile.load_vector if array.number else tile.store_vector
        kept = _part(top + tl.arange(0, 1), nests[0], array, array.access.down)
        starts = left + VECTOR * tl.arange(0, tile.width // VECTOR)
        starts = _part(starts, nests[1], array, array.access.across)
        visited = tl.ravel(starts[:, None] + tl.arange(0, VECTOR)[None, :])[None, :]
    elif array.number > 0 and tile.transposed:
        kept = _part(top + tl.arange(0, tile.height), nests[0], array, array.access.down)
        visited = _tabled(left, nests[1], array, array.access.across, tile.width, tile)
    else:
        kept = _part(left + tl.arange(0, tile.width), nests[1], array, array.access.across)
        visited = _tabled(top, nests[0], array, array.access.down, tile.height, tile)
    return Offsets(kept[None, :], visited)


@triton.jit
def addresses(array: Array, offsets: Offsets) -> tl.tensor:
    return advanced(advanced(array.pointer, offsets.kept), offsets.visited)


@triton.jit
def exist(array: Array, offsets: Offsets) -> tl.tensor:
    return offsets.visited < array.access.end - offsets.kept


@triton.jit
def last_first() -> tl.tensor:
    """Return this program's tile.

    The op before left its input's end in L2; the next wants the start.
    """
    return tl.num_programs(0) - 1 - tl.program_id(0)


@triton.jit
def corner_of(grid: Nest) -> tl.tuple:
    """Return the first row and column of this program's tile."""
    top, left = offsets_at(last_first(), grid)
    return integer(top, grid.bits.indices), integer(left, grid.bits.indices)


@triton.jit
def load_whole(
    source: Array, offsets: Offsets, tile: Tile, APART: tl.constexpr = False
) -> tl.tensor:
    """Load a tile from a source that has an element for every one that the tile stores."""
    exists = exist(source, offsets)
    if tile.load_vector == 1:
        # Reading the last element again is cheaper than giving each load a predicate.
        kept = tl.minimum(offsets.kept, source.access.end - 1)
        offsets = Offsets(kept, tl.minimum(offsets.visited, source.access.end - 1 - kept))
        exists = tl.full(exists.shape, True, tl.int1)
    return load_tile(addresses(source, offsets), exists, None, tile, APART)
