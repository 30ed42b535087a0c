"""The tile that one program works on, and how an op's loops are assigned to its axes."""

from typing import Any, NamedTuple

from .integers import ceil_div, next_power_of_two, previous_power_of_two
from .loops import Loops, volume

WARP = 32
REGISTERS_OF_A_PROCESSOR = 2**16

# Left to itself the assembler saves registers by waiting for some loads before it issues others.
# Given an allowance it issues them all, and still takes only what it needs.
REGISTERS_FOR_GATHERS = 128

LAUNCH_BOUND_ITERATIONS = 2**17
"""A call this small takes as long as its launch, whatever its tiles."""

LARGEST_TILE = 2**17
"""In elements, however it is scaled."""

_MOSTLY = 0.88  # of a tiling's lanes. It is just over 7/8, so an eighth of spare lanes is too many.


class Tile(NamedTuple):
    """A tile has `height` rows and `width` columns.

    Neighbouring threads store neighbouring columns.

    It is a kernel argument too, and is compiled in.
    """

    height: int
    width: int
    warps: int = 4
    transposed: bool = False  # neighbouring threads load neighbouring rows, rather than columns
    load_vector: int = 1
    store_vector: int = 1
    read_once: bool = False  # so what it loads need not push other data out of L2
    registers: int = 0  # a thread's allowance; 0 leaves it to the assembler
    depth: int = 1  # how much of a sum's inner loop is unrolled into one step
    stages: int = 1  # of that loop's software pipeline

    def scaled(self, scale: int, rows: int, columns: int) -> "Tile":
        """Return a tile of up to `scale` times the area, as far as so many rows and columns can use
        it.
        """
        if scale == 1:
            return self
        scale = min(scale, LARGEST_TILE // (self.height * self.width) or 1)
        down, across = tile_sizes(scale, ceil_div(rows, self.height), ceil_div(columns, self.width))
        return self._replace(height=self.height * down, width=self.width * across)


class Tiling(NamedTuple):
    """A tiling is a tile, and the loops that each of its axes runs through.

    Programs run through `inner`, then the tiles, then `outer`, so a loop that comes back to the
    same memory belongs in `inner`, while that memory is still in L2.
    """

    tile: Tile
    columns: Loops
    rows: Loops = ()
    steps: Loops = ()  # unrolled in each program
    inner: Loops = ()
    outer: Loops = ()
    rows_first: bool = False  # neighbouring programs lie down the rows, rather than across
    rank: int = 1  # idle loops pad each axis to a multiple of this, so that variants are shared

    @property
    def loops(self) -> Loops:
        return self.columns + self.rows + self.steps + self.inner + self.outer

    @property
    def lanes(self) -> int:
        """Return the lanes of all the tiles over its rows and columns, spare ones included."""
        height, width, *_ = self.tile
        across, down = ceil_div(volume(self.columns), width), ceil_div(volume(self.rows), height)
        return across * width * down * height

    def with_tile(self, **changes: Any) -> "Tiling":
        return Tiling(self.tile._replace(**changes), *self[1:])

    def scaled(self, scale: int) -> "Tiling":
        return Tiling(self.tile.scaled(scale, volume(self.rows), volume(self.columns)), *self[1:])


def mostly_fills(iterations: int, side: int) -> bool:
    """Return whether tiles of this side cover so many iterations with few lanes to spare."""
    return iterations >= _MOSTLY * ceil_div(iterations, side) * side


def tile_sizes(max_tile: int, *sizes: int) -> tuple[int, ...]:
    """Return a power of two for each size, with a product of at most `max_tile`.

    From the last size to the first, each takes what covers it, or else all that is left.
    """
    sides: tuple[int, ...] = ()
    left = previous_power_of_two(max_tile)
    for size in reversed(sizes):
        sides = (min(next_power_of_two(size or 1), left), *sides)
        left //= sides[0]
    return sides
