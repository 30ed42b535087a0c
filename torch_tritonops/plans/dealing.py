"""The ways to deal a copy's loops between the columns and the rows of a tile, and the choice.

The columns take the target's fastest loops, so that stores fill their sectors. The rows take the
rest in the source's order, so that a tile uses all that it loads.
"""

import math
from collections.abc import Iterator

from ..integers import ceil_div
from ..layout import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WIDEST_ELEMENT, volume
from .blocking import Blocking, Shape
from .catalogue import line_shape, lowered, narrow_shape, tile_shapes
from .cost import cost_of, shares_sectors
from .rearrangement import Loops, Rearrangement, aligned_run
from .tiling import mostly_fills

_LONGEST_LINE = 2**30

# A copy this small takes as long as its launch, whatever its tiles.
LAUNCH_BOUND_TURNS = 2**17


class Dealer:
    def __init__(self, problem: Rearrangement) -> None:
        self._problem, self._loops = problem, problem.loops
        target, *sources = problem.buffers
        self._itemsizes = max([source.itemsize for source in sources]), target.itemsize
        self._ends = list(map(problem.end, range(len(problem.buffers))))
        self._longest = [
            math.gcd(alignment // itemsize or 1, origin, end)
            for (_, itemsize, alignment, _, origin), end in zip(
                problem.buffers, self._ends, strict=True
            )
        ]
        self._is_small = volume(self._loops) <= LAUNCH_BOUND_TURNS
        # Of several sources, the largest sets the order.
        self._source = self._ends.index(max(self._ends[1:]), 1)

    def best(self) -> Blocking:
        line = self.line()
        if self._is_small or self._suffices(line):
            return line
        if narrow := self.narrow():
            return narrow
        problem, source = self._problem, self._source
        # The widest elements are few enough to unravel one by one, and L1 may do their transposing.
        options = [*self.tiled(), *[line] * (self._itemsizes[0] == WIDEST_ELEMENT)]
        return min(options, key=lambda each: cost_of(problem, each, source), default=line)

    def line(self) -> Blocking:
        """All in the target's order: at the limit where both sides allow the widest vector."""
        load, store = self._vectors(self._loops, (), False)
        widest = VECTOR_BYTES // max(self._itemsizes)
        if load % widest == 0 and store % widest == 0:
            load, store, loops = widest, widest, 4 if len(self._loops) > 1 else 1
        elif len(self._loops) == 1 and not self._is_small:
            load, store, loops = 1, min(store, 4 // self._itemsizes[1] or 1), 1
        else:
            load, store, loops = 1, 1, 4
        shape = line_shape(self._itemsizes, load, store, loops, self._is_small)
        return Blocking(*_in_short_lines(self._loops), shape)

    def _suffices(self, line: Blocking) -> bool:
        """A line must use each cache line while it has it, and afford to unravel each access."""
        loops, itemsize, vector = self._loops, self._itemsizes[0], line.shape.tile.load_vector
        if len(self._ends) > 2:
            return vector > 1
        read = self._in_source_order(tuple([loop for loop in loops if loop.strides[1]]))
        if loops[0].size * itemsize < LINE_BYTES and read[1:2] not in ((), loops[1:2]):
            return False
        in_order = read[:1] == loops[:1] and len(read) == len(loops) <= 4
        return vector > 1 or (itemsize >= 4 and in_order)

    def narrow(self) -> Blocking | None:
        """No lane of its short axis is spare, so a vector runs on into the other."""
        loops, several = self._loops, len(self._ends) > 2
        if max(self._itemsizes) > (4 if several else 2) or len(loops) < 2:
            return None
        columns, rows = loops[:1], self._in_source_order(loops[1:])
        if is_width := loops[0].size in (2, 4):
            load, store = self._vectors(columns, rows, True)[0], self._vector(0, columns + rows)
        elif rows[0].size in (2, 4) and self._problem.is_plain:
            columns, rows = tuple([loop for loop in loops if loop is not rows[0]]), rows[:1]
            load, store = self._vector(1, rows + columns), self._vector(0, columns, rows)
        else:
            return None
        shape = narrow_shape(self._itemsizes, volume(columns if is_width else rows), is_width)
        return Blocking(columns, rows, shape) if _allows(shape, load, store) else None

    def tiled(self) -> Iterator[Blocking]:
        for columns, rest in self._partitions():
            rows = self._in_source_order(rest)
            across, down = (abs(axis[0].strides[self._source]) for axis in (columns, rows))
            if down * self._itemsizes[0] <= 64 and (down < across or across == 0 or columns[1:]):
                yield from self._fitted(columns, rows, True)
            if across * self._itemsizes[0] <= 64 or columns[0].size < 16 or down >= across:
                yield from self._fitted(columns, rows, False)
        yield from self._in_equal_shares()

    def _partitions(self) -> Iterator[tuple[Loops, Loops]]:
        """After each loop, and again with enough of the next for rows to start on sectors."""
        sector, turns = SECTOR_BYTES // self._itemsizes[1], 1
        for count, (loop, following) in enumerate(zip(self._loops, self._loops[1:], strict=False)):
            turns *= loop.size
            columns, later = self._loops[: count + 1], self._loops[count + 2 :]
            if count == 0 or 2 * turns >= sector:
                yield columns, (following, *later)
            factor = math.gcd(following.size, sector // math.gcd(turns, sector))
            if 1 < factor < following.size and not following.cuts:
                inner, outer = following.split(factor)
                yield (*columns, inner), (outer, *later)

    def _in_equal_shares(self) -> Iterator[Blocking]:
        """Each row is a share of the slowest loop, and starts aligned whatever the sizes are."""
        *inner, slowest = self._loops
        if not inner or slowest.cuts or min(slowest.strides) < 0:
            return
        height, width, *_ = tile_shapes(self._itemsizes, False)[0].tile
        sector, turns = SECTOR_BYTES // self._itemsizes[1], volume(inner)
        multiple = sector // math.gcd(turns, sector)
        # Short shares keep a tile's rows near one another, and an odd multiple keeps them off the
        # same sets of L1. Where too few fit, one tile's rows span the whole loop.
        shares = [(ceil_div(8 * width, turns * multiple) | 1) * multiple]
        while multiple:
            shares.append(ceil_div(slowest.size, height * multiple) * multiple)
            multiple //= 2
        for share in shares:
            if mostly_fills(slowest.size, share * height):
                first, rest = slowest.split(share)
                yield from self._fitted((*inner, first), (rest,), False)
                return

    def _fitted(self, columns: Loops, rows: Loops, transposed: bool) -> Iterator[Blocking]:
        """With the best shape that their vectors allow, if they fill half of one."""
        vectors = self._vectors(columns, rows, transposed)
        for shape in tile_shapes(self._itemsizes, transposed):
            if not transposed:
                shape = lowered(shape, volume(rows))
            if not _allows(shape, *vectors) or 2 * volume(rows) < shape.tile.height + transposed:
                continue
            wider, lower = self._filling(columns, rows, shape)
            if 2 * volume(wider) > shape.tile.width and (
                wider is columns or _allows(shape, *self._vectors(wider, lower, transposed))
            ):
                yield Blocking(wider, lower, shape)
                return

    def _filling(self, columns: Loops, rows: Loops, shape: Shape) -> tuple[Loops, Loops]:
        """Where the last tile across would be half empty, the rows give turns to the columns."""
        (height, width, transposed, *_), turns = shape.tile, volume(columns)
        if mostly_fills(turns, width) or volume(rows) < 8 * height:
            return columns, rows
        if transposed and 2 * turns > width and shares_sectors(columns, rows, self._itemsizes[1]):
            return columns, rows
        if volume(rows[:-1]) >= 4 * height:
            return columns + rows[-1:], rows[:-1]
        # Only the target's slowest loop may be split inexactly: its spare turns pass the end.
        donor = max(rows, key=lambda loop: loop.strides[0])
        reach = self._ends[0] - self._problem.buffers[0].origin
        if donor.cuts or min(donor.strides) < 0 or donor.size * donor.strides[0] < reach:
            return columns, rows
        parts = min(ceil_div(16 * width, turns), volume(rows) // (4 * height))
        inner, outer = donor.split(ceil_div(donor.size, 16 * parts) * 16)
        if outer.size == 1 or donor.size < 0.9 * inner.size * outer.size:
            return columns, rows
        return (*columns, outer), tuple([inner if loop is donor else loop for loop in rows])

    def _vectors(self, columns: Loops, rows: Loops, transposed: bool) -> tuple[int, int]:
        """The most elements that a load and a store can take."""
        axes = (rows, columns) if transposed else (columns, rows)
        loads = [self._vector(source, *axes) for source in range(1, len(self._ends))]
        return min(loads), self._vector(0, columns, rows)

    def _vector(self, array: int, fast: Loops, slow: Loops = ()) -> int:
        return math.gcd(self._longest[array], aligned_run(fast, slow, array))

    def _in_source_order(self, loops: Loops) -> Loops:
        return tuple(sorted(loops, key=lambda loop: abs(loop.strides[self._source])))


def _in_short_lines(loops: Loops) -> tuple[Loops, Loops]:
    """Columns and rows whose indices fit 32 bits, where they can: wider ones are slow to divide."""
    turns = 1
    for at, loop in enumerate(loops):
        if turns * loop.size > _LONGEST_LINE:
            if turns >= 2**14:
                return loops[:at], loops[at:]
            if at == len(loops) - 1 and not loop.cuts and min(loop.strides) >= 0:
                inner, outer = loop.split(2**16)
                return (*loops[:at], inner), (outer,)
        turns *= loop.size
    return loops, ()


def _allows(shape: Shape, load: int, store: int) -> bool:
    return load >= shape.tile.load_vector and store >= shape.tile.store_vector
