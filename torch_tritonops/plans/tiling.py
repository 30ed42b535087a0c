"""How an op's loops are dealt among the axes of a kernel, and the vectors that this allows."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from ..integers import ceil_div
from ..layout import VECTOR_BYTES, Dim, Dims, volume
from ..shapes import tile_sizes

ANY_VECTOR = (16, 8, 4, 2)

# Left to itself the assembler saves registers by waiting for some loads before it issues others.
# Given an allowance it issues them all, and still takes only what it needs.
REGISTERS_FOR_GATHERS = 128

# The interpreter's cost is by the program, not by the element.
INTERPRETER_TILE = 2**17

_SOURCE, _TARGET = attrgetter("source"), attrgetter("target")


class Tiling(NamedTuple):
    """A tile of `height` rows by `width` columns, and the loops that each axis runs through.

    Neighbouring threads store neighbouring columns. They load neighbouring columns too, or rows
    when `transposed`. Programs run through `inner`, then the tiles, then `outer`, so a loop that
    comes back to the same memory belongs in `inner`, while that memory is still in L2.

    Each vector length is a compile of its own, so `load_vectors` and `store_vectors` list only
    those worth one, longest first. A length beyond `VECTOR_BYTES` stands for the longest that fits.
    """

    columns: Dims
    width: int
    rows: Dims = ()
    height: int = 1
    warps: int = 4
    transposed: bool = False
    steps: Dims = ()
    inner: Dims = ()
    outer: Dims = ()
    rows_first: bool = False
    load_vectors: tuple[int, ...] = ANY_VECTOR
    store_vectors: tuple[int, ...] = ANY_VECTOR

    @property
    def dims(self) -> Dims:
        return self.columns + self.rows + self.steps + self.inner + self.outer

    @property
    def rows_move(self) -> bool:
        """Whether the rows differ in their positions."""
        return any(any(dim.positions) for dim in self.rows)

    @property
    def grid(self) -> Dims:
        across, down = _tiles(self.columns, self.width), _tiles(self.rows, self.height)
        return self.inner + ((down, across) if self.rows_first else (across, down)) + self.outer

    def for_interpreter(self) -> "Tiling":
        """The same work in as few programs as can be."""
        rows = self.rows + self.inner + self.outer
        height, width = tile_sizes(INTERPRETER_TILE, volume(rows), volume(self.columns))
        return self._replace(width=width, rows=rows, height=height, inner=(), outer=())

    def load_vector(self, itemsize: int, alignment: int, *multiples: int) -> int:
        """The elements in a load. It divides each of `multiples` too."""
        aligned = self._aligned_run(_SOURCE, self.transposed)
        return _longest(self.load_vectors, itemsize, alignment // itemsize, aligned, *multiples)

    def store_vector(self, itemsize: int, alignment: int, *multiples: int) -> int:
        if not self.store_vectors:
            return 1
        aligned = self._aligned_run(_TARGET, along_rows=False)
        return _longest(self.store_vectors, itemsize, alignment // itemsize, aligned, *multiples)

    def _aligned_run(self, stride: Callable[[Dim], int], along_rows: bool) -> int:
        """The largest n such that a thread's lanes come n at a time, contiguous and aligned."""
        fast, slow, side = self.columns, self.rows, self.width
        if along_rows:
            fast, slow, side = slow, fast, self.height
        if volume(fast) == side:
            # No lane of this axis is spare, so a vector may run on into the other.
            fast, slow, side = fast + slow, (), self.width * self.height
        run = 1
        while fast and stride(fast[0]) == run:
            run, fast = run * fast[0].size, fast[1:]
        others = fast + slow + self.steps + self.inner + self.outer
        per_thread = max(self.width * self.height // (32 * self.warps), 1)
        return math.gcd(side, per_thread, run, *map(stride, others))


def mostly_fills(turns: int, side: int) -> bool:
    """Whether tiles of this side cover so many turns with few lanes to spare."""
    return turns >= 0.88 * ceil_div(turns, side) * side


def _tiles(dims: Dims, side: int) -> Dim:
    turns, fixed = 1, True
    for dim in dims:
        turns, fixed = turns * dim.size, fixed and dim.fixed
    return Dim(ceil_div(turns, side), 0, 0, (), fixed)


def _longest(wanted: tuple[int, ...], itemsize: int, aligned: int, *multiples: int) -> int:
    fitting = VECTOR_BYTES // itemsize
    possible = math.gcd(aligned or 1, fitting, *multiples)
    for length in wanted:
        if possible % length == 0:
            return length
        if length > fitting == possible:
            return fitting
    return 1
