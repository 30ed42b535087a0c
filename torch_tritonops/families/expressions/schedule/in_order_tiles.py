"""Tile selection for elementwise inputs that are read in the target's order.

One loop is split in three: a share that runs along the columns, the rows, and the rest, which is
columns again. With 7 x 1001 elements and 2 rows, a share of 4 makes rows of 4004, which both start
on a vector although 1001 is odd. The second has 3003 elements, and then spare lanes.

In odd rows of 16 bits, and of bools, each element takes a load and an address of its own, which
fills the integer pipes. A source with a step has its sectors read whole, so with a step of 2 a
unary op moves half as much again as the limit counts.
"""

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....core.integers import ceil_div, gcd
from ....core.loops import TARGET, Loop, Loops, coalesce, vector_width, volume
from ....core.operand import LINE_BYTES, VECTOR_BYTES, Operand
from ....core.tile_cost import lines_touched
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, REGISTERS_FOR_GATHERS, Tile

Operands = Sequence[Operand]
"""The target, and then each source."""

RANK = 6
"""Idle loops pad the columns to a multiple of this."""

_MOST_COPIES = 4
_MOST_LINES = 10  # for one load of a warp

# A split is taken at once if this share of its lanes have elements. The fullest split of a tile is
# still better than a tile with shorter vectors down to the second share.
_FULL, _FULL_ENOUGH = 0.85, 0.65


class Access(enum.IntEnum):
    """This says how an operand has the elements of one of the tile's vectors."""

    WHOLE = 0
    EVENLY_SPACED = 1  # or all at one place
    SCATTERED = 2


class InOrder(NamedTuple):
    """This is a tiling in the target's order.

    Its strides end with one for the place in the loop that was split.
    """

    tile: Tile
    columns: Loops
    rows: Loop
    split_size: int
    serves: Access  # WHOLE includes one element for each vector, and SCATTERED any access

    @property
    def lanes(self) -> int:
        """Return the lanes that load and compute. A tile's copies only store."""
        return volume(self.columns) * self.tile.height

    def access(self, operand: Operand, number: int) -> Access:
        vector = self.tile.load_vector
        if vector_width(operand, number, self.columns, (self.rows,)) % vector == 0:
            return Access.WHOLE
        run = coalesce([Loop(x.size, (x.strides[number],)) for x in self.columns])[0]
        return Access.SCATTERED if run.size % vector else Access.EVENLY_SPACED

    def can_reach(self, operand: Operand, number: int) -> bool:
        if number == TARGET:
            return self.access(operand, number) is Access.WHOLE
        if self.serves is Access.SCATTERED:
            return True
        access = self.access(operand, number)
        is_repeated = access is Access.EVENLY_SPACED and not self.columns[0].strides[number]
        return access is Access.WHOLE or is_repeated


def widest_vector(operands: Operands) -> int:
    return VECTOR_BYTES // max([each.itemsize for each in operands])


def mostly_reads(operands: Operands) -> bool:
    """Return whether a call reads much more than it writes.

    Such a call is up to 12% faster if its sources are the first to leave L2.
    """
    return sum([each.itemsize for each in operands[1:]]) >= 4 and operands[TARGET].itemsize == 1


def select_in_order(operands: Operands, loops: Loops, scale: int, others: Operands = ()) -> InOrder:
    """Return the first tile that the operands allow and mostly fill, or else the fullest.

    The `others` are further targets, which lie as the first does.
    """
    loops = loops or (Loop(1, (0,) * len(operands)),)
    count, sparse = volume(loops), []
    for tile, serves in _tiles(operands, loops, widest_vector([*operands, *others])):
        scaled = tile.scaled(scale, 1, ceil_div(count, tile.height))
        for tiling in _splits(operands, loops, scaled, serves):
            if count <= LAUNCH_BOUND_ITERATIONS or count >= _FULL * tiling.lanes:
                return tiling
            sparse.append(tiling)
        fullest = min(sparse, key=lambda each: each.lanes, default=None)
        if fullest and count >= _FULL_ENOUGH * fullest.lanes:
            return fullest
    return min(sparse, key=lambda each: each.lanes)


def _tiles(operands: Operands, loops: Loops, widest: int) -> Iterator[tuple[Tile, Access]]:
    """Yield each tile with the access that its kernel serves. The best comes first."""

    def tile(height: int, vector: int) -> Tile:
        read_once = mostly_reads(operands)
        registers = REGISTERS_FOR_GATHERS * read_once
        return Tile(height, 128 * vector, 4, False, vector, vector, read_once, registers)

    yield tile(2, widest), Access.WHOLE
    # A vector spreads the threads of one scattered load over as many times the cache lines.
    vector, is_small = min(widest, 4), volume(loops) <= LAUNCH_BOUND_ITERATIONS
    lines = (lines_touched(loops, 32 * vector, at, x.itemsize) for at, x in enumerate(operands))
    if is_small or all(each <= _MOST_LINES for each in lines):
        yield tile(4, vector), Access.SCATTERED
    yield tile(8, 1), Access.SCATTERED


def _splits(operands: Operands, loops: Loops, tile: Tile, serves: Access) -> Iterator[InOrder]:
    """Yield the ways to split a loop.

    Best are rows that need no loads, and then those that share sectors or at least lie close.
    """
    places = [len(loops) - 1] if volume(loops) <= LAUNCH_BOUND_ITERATIONS else range(len(loops))
    repeated = [at for at in places if len(operands) == 2 and not loops[at].source]
    interleaved = [at for at in places if at and 1 in loops[at].strides]
    for at in dict.fromkeys([*repeated, *interleaved * (tile.load_vector == 1), *places]):
        tiling = _split(operands[TARGET], loops, at, tile, serves, at in repeated)
        if tiling and all(map(tiling.can_reach, operands, itertools.count())):
            yield tiling


def _split(
    target: Operand, loops: Loops, at: int, tile: Tile, serves: Access, is_repeated: bool
) -> InOrder | None:
    inside, size, vector = volume(loops[:at]), loops[at].size, tile.store_vector
    if inside * size % vector:
        return None  # the loop would end inside a vector
    multiple = vector // gcd(vector, inside)
    # A tile that straddles two shares has more partial sectors, so a share spans several.
    length = tile.width * (1 if is_repeated else 8)
    tiles = ceil_div(size, ceil_div(length, inside * multiple) * multiple * tile.height)
    groups = ceil_div(tiles, _MOST_COPIES) if is_repeated else tiles
    copies, rest = ceil_div(tiles, groups), groups if len(loops) < RANK else 1
    share = ceil_div(size, rest * copies * tile.height * multiple) * multiple
    if at < len(loops) - 1 and inside * share * target.itemsize < 2 * LINE_BYTES:
        return None  # a row would be in many short pieces
    tracked = [Loop(x.size, (*x.strides, int(number == at))) for number, x in enumerate(loops)]
    inner, others = tracked[at].split(share)
    rows, outer = others.split(copies * tile.height)
    columns = [each for each in (*tracked[:at], inner, outer, *tracked[at + 1 :]) if each.size > 1]
    return InOrder(tile, tuple(columns), rows, size, serves)
