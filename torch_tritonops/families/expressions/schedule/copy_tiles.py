"""Tile selection for a copy: which loops run along a tile's columns, and which down its rows.

The columns take the target's fastest loops, so that stores fill their sectors. The rows take the
rest in the source's order, so that a tile uses all that it loads.
"""

from collections.abc import Iterator

from ....core.integers import ceil_div, gcd, maximum, minimum, next_power_of_two
from ....core.loops import SOURCE, TARGET, Loops, vector_width, volume
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WIDEST_ELEMENT
from ....core.tile_cost import cost_of, shares_sectors
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, Tile, Tiling, mostly_fills
from .copy_problem import Copy
from .tile_configs import Configs, line_tile, narrow_tile, tile_configs

_LONGEST_LINE = 2**30

_SHORTEST_SPLIT_LINE = 2**14  # shorter rows would leave much of their last tile empty

# Loads that lie at most this far apart share cache lines, and so may run along a tile's side.
_NEAR_BYTES = LINE_BYTES // 2
_SHORT_LOOP = 16  # it does not fill a tile's side, so its own stride matters little

_FEW_TILES_DOWN = 16  # up to which neighbouring programs go down the rows
_TILES_DOWN_TO_SPARE = 8  # from which the rows can give the columns a loop
_FULL_ENOUGH = 0.9  # the share of a loop's iterations that exist, once it is split inexactly


class TileSelector:
    def __init__(self, problem: Copy, configs: Configs = tile_configs) -> None:
        self._configs = configs
        self._problem, self._loops, self._ends = problem, problem.loops, problem.ends()
        target, *sources = problem.operands
        self._itemsizes = max([source.itemsize for source in sources]), target.itemsize
        self._is_small = volume(self._loops) <= LAUNCH_BOUND_ITERATIONS
        # Of several sources, the largest sets the order.
        self._source = max(range(SOURCE, len(self._ends)), key=self._ends.__getitem__)

    def best(self) -> Tiling:
        line = self.line()
        if self._is_small or self._suffices(line.tile):
            return line
        if narrow := self.narrow():
            return narrow
        facts = self._problem.operands, self._loops
        # The widest elements are few enough to unravel one by one, and L1 may do their transposing.
        options = [*self.tiled(), *[line] * (self._itemsizes[0] == WIDEST_ELEMENT)]
        return min(options, key=lambda each: cost_of(*facts, each, self._source), default=line)

    def line(self) -> Tiling:
        """Return a tiling that is all in the target's order.

        It is at the limit where both sides allow the widest vector.
        """
        load, store = self._vectors(self._loops, (), False)
        widest = VECTOR_BYTES // max(self._itemsizes)
        if load % widest == 0 and store % widest == 0:
            load, store, rank = widest, widest, 4 if len(self._loops) > 1 else 1
        elif len(self._loops) == 1 and not self._is_small:
            load, store, rank = 1, minimum(store, 4 // self._itemsizes[1] or 1), 1
        else:
            load, store, rank = 1, 1, 4
        tile = line_tile(self._itemsizes[0], load, store, self._is_small)
        if load > 1 and self._reads_once():
            tile = tile._replace(read_once=True)
        return self._tiling(tile, *_in_short_lines(self._loops), rank)

    def narrow(self) -> Tiling | None:
        """Return a tiling for two or four interleaved planes, if there are such.

        No lane of its short axis is spare, so a vector runs on into the other.
        """
        loops, several = self._loops, len(self._ends) > 2
        if max(self._itemsizes) > (4 if several else 2) or len(loops) < 2:
            return None
        columns, rows = loops[:1], self._in_source_order(loops[1:])
        if is_width := loops[0].size in (2, 4):
            load = self._vectors(columns, rows, True)[0]
            store = self._vector(TARGET, columns + rows)
        elif rows[0].size in (2, 4) and self._problem.is_plain:
            columns, rows = tuple([loop for loop in loops if loop is not rows[0]]), rows[:1]
            load, store = self._vector(SOURCE, rows + columns), self._vector(TARGET, columns, rows)
        else:
            return None
        tile = narrow_tile(self._itemsizes, int(volume(columns if is_width else rows)), is_width)
        return self._tiling(tile, columns, rows) if _allows(tile, load, store) else None

    def tiled(self) -> Iterator[Tiling]:
        for columns, rest in self._partitions():
            rows = self._in_source_order(rest)
            across, down = (abs(axis[0].strides[self._source]) for axis in (columns, rows))
            if down * self._itemsizes[0] <= _NEAR_BYTES and (
                down < across or across == 0 or columns[1:]
            ):
                yield from self._fitted(columns, rows, True)
            if (
                across * self._itemsizes[0] <= _NEAR_BYTES
                or columns[0].size < _SHORT_LOOP
                or down >= across
            ):
                yield from self._fitted(columns, rows, False)
        yield from self._in_equal_shares()

    def _tiling(self, tile: Tile, columns: Loops, rows: Loops, rank: int = 0) -> Tiling:
        # Single elements are bound by instructions, so they get fewer loops to unravel.
        rank = rank or (3 if tile.load_vector == 1 and self._itemsizes[0] < WIDEST_ELEMENT else 6)
        # Neighbouring programs share the sectors at their tiles' edges, which then wait less in L2.
        # Those of the target matter more, unless a few tiles span the source's rows.
        rows_first = (
            bool(rows)
            and volume(rows) <= _FEW_TILES_DOWN * tile.height
            and abs(columns[0].source) > 1
        )
        return Tiling(tile, columns, rows, rows_first=rows_first, rank=rank)

    def _suffices(self, line: Tile) -> bool:
        """Return whether a line is good enough.

        A line must use each cache line while it has it, and afford to unravel each access.
        """
        loops, itemsize = self._loops, self._itemsizes[0]
        if len(self._ends) > 2:
            return line.load_vector > 1
        read = self._in_source_order(tuple([loop for loop in loops if loop.source]))
        if loops[0].size * itemsize < LINE_BYTES and read[1:2] not in ((), loops[1:2]):
            return False
        in_order = read[:1] == loops[:1] and len(read) == len(loops) <= 4
        return line.load_vector > 1 or (itemsize >= 4 and in_order)

    def _reads_once(self) -> bool:
        """Return whether no other load of a line needs a load's cache lines, which may then leave
        L2.
        """
        loops, itemsize, count = self._loops, self._itemsizes[0], volume(self._loops)
        if not self._problem.is_plain or self._is_small:
            return False
        is_long = loops[0].size * itemsize >= LINE_BYTES
        return is_long and count <= self._ends[SOURCE] and all(loop.source for loop in loops)

    def _partitions(self) -> Iterator[tuple[Loops, Loops]]:
        """Yield columns and rows that part after each loop, and again with enough of the next for
        rows to start on sectors.
        """
        sector, length = SECTOR_BYTES // self._itemsizes[1], 1
        for count, (loop, following) in enumerate(zip(self._loops, self._loops[1:], strict=False)):
            length *= loop.size
            columns, later = self._loops[: count + 1], self._loops[count + 2 :]
            if count == 0 or 2 * length >= sector:
                yield columns, (following, *later)
            factor = gcd(following.size, sector // gcd(length, sector))
            if 1 < factor < following.size and not following.valid:
                inner, outer = following.split(factor)
                yield (*columns, inner), (outer, *later)

    def _in_equal_shares(self) -> Iterator[Tiling]:
        """Yield a tiling in which each row is a share of the slowest loop, and starts aligned
        whatever the sizes are.
        """
        *inner, slowest = self._loops
        if not inner or slowest.valid or min(slowest.strides) < 0:
            return
        if not self._configs(self._itemsizes, False):
            return
        height, width, *_ = self._configs(self._itemsizes, False)[0]
        sector, length = SECTOR_BYTES // self._itemsizes[1], volume(inner)
        multiple = sector // gcd(length, sector)
        # Short shares keep a tile's rows near one another, and an odd multiple keeps them off the
        # same sets of L1. Where too few fit, one tile's rows span the whole loop.
        share = (ceil_div(8 * width, length * multiple) | 1) * multiple
        while not mostly_fills(slowest.size, share * height):
            if not multiple:
                return
            share, multiple = ceil_div(slowest.size, height * multiple) * multiple, multiple // 2
        first, rest = slowest.split(share)
        yield from self._fitted((*inner, first), (rest,), False)

    def _fitted(self, columns: Loops, rows: Loops, transposed: bool) -> Iterator[Tiling]:
        """Yield these columns and rows with the best tile that their vectors allow, if they fill
        half of one.
        """
        vectors, height = self._vectors(columns, rows, transposed), volume(rows)
        # A few planes may lie interleaved in the source, as an image's colours do.
        enough = maximum(next_power_of_two(height), 4)
        for tile in self._configs(self._itemsizes, transposed):
            if not transposed and enough < tile.height:
                tile = tile._replace(height=enough)
            if not _allows(tile, *vectors) or 2 * height < tile.height + transposed:
                continue
            wider, lower = self._filling(columns, rows, tile)
            if 2 * volume(wider) > tile.width and (
                wider is columns or _allows(tile, *self._vectors(wider, lower, transposed))
            ):
                yield self._tiling(tile, wider, lower)
                return

    def _filling(self, columns: Loops, rows: Loops, tile: Tile) -> tuple[Loops, Loops]:
        """Return columns and rows that fill the tile better.

        Where the last tile across would be half empty, the rows give the columns a loop.
        """
        (height, width, _, transposed, *_), length = tile, volume(columns)
        if mostly_fills(length, width) or volume(rows) < _TILES_DOWN_TO_SPARE * height:
            return columns, rows
        if transposed and 2 * length > width and shares_sectors(columns, rows, self._itemsizes[1]):
            return columns, rows
        if volume(rows[:-1]) >= 4 * height:
            return columns + rows[-1:], rows[:-1]
        # Only the target's slowest loop may be split inexactly: its spare iterations pass the end.
        donor = max(rows, key=lambda loop: loop.target)
        reach = self._ends[TARGET] - self._problem.operands[TARGET].origin
        if donor.valid or min(donor.strides) < 0 or donor.size * donor.target < reach:
            return columns, rows
        parts = minimum(ceil_div(16 * width, length), volume(rows) // (4 * height))
        inner, outer = donor.split(ceil_div(donor.size, 16 * parts) * 16)
        if outer.size == 1 or donor.size < _FULL_ENOUGH * inner.size * outer.size:
            return columns, rows
        return (*columns, outer), tuple([inner if loop is donor else loop for loop in rows])

    def _vectors(self, columns: Loops, rows: Loops, transposed: bool) -> tuple[int, int]:
        """Return the most elements that a load and a store can take."""
        axes = (rows, columns) if transposed else (columns, rows)
        loads = [self._vector(source, *axes) for source in range(SOURCE, len(self._ends))]
        return minimum(*loads), self._vector(TARGET, columns, rows)

    def _vector(self, number: int, fast: Loops, slow: Loops = ()) -> int:
        """Return an operand's longest vector.

        The kernel masks by an operand's end, so no vector may straddle that.
        """
        width = vector_width(self._problem.operands[number], number, fast, slow)
        return gcd(width, self._ends[number])

    def _in_source_order(self, loops: Loops) -> Loops:
        return tuple(sorted(loops, key=lambda loop: abs(loop.strides[self._source])))


def _in_short_lines(loops: Loops) -> tuple[Loops, Loops]:
    """Return columns and rows whose indices fit 32 bits, where they can: wider ones are slow to
    divide.
    """
    length = 1
    for at, loop in enumerate(loops):
        if length * loop.size > _LONGEST_LINE:
            if length >= _SHORTEST_SPLIT_LINE:
                return loops[:at], loops[at:]
            if at == len(loops) - 1 and not loop.valid and min(loop.strides) >= 0:
                inner, outer = loop.split(2**16)
                return (*loops[:at], inner), (outer,)
        length *= loop.size
    return loops, ()


def _allows(tile: Tile, load: int, store: int) -> bool:
    return load >= tile.load_vector and store >= tile.store_vector
