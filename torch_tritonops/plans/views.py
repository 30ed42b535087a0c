"""An array seen as a matrix, and that matrix as a kernel's argument."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..integers import ceil_div
from ..kernels.addressing import Nest
from ..kernels.matrix import Cut, Form, Matrix, Side
from ..kernels.padding import Bound
from ..layout import VECTOR_BYTES, Dim, Dims, Layout, coalesce, volume
from ..window import PADDING_MODES
from .arguments import Arguments, integer_bits
from .sweep import Coordinate, Run, Runs, Steps, Sweep


class Array(NamedTuple):
    """A tensor in a slot, and its stride along each coordinate that it has."""

    slot: int
    element: str  # Triton's name for it
    itemsize: int
    alignment: int
    strides: Steps

    @classmethod
    def of(
        cls, slot: int, element: str, layout: Layout, coordinates: Sequence[Coordinate]
    ) -> "Array":
        strides = dict(zip(coordinates, layout.steps, strict=True))
        return cls(slot, element, layout.itemsize, layout.alignment, strides)

    def grouped(self, coordinate: Coordinate, each: int) -> "Array":
        """Each group has so many of the coordinate, which then counts within a group."""
        return self._replace(strides={**self.strides, "group": each * self.strides[coordinate]})

    def offset(self, steps: Steps) -> int:
        return sum([step * self.strides.get(key, 0) for key, step in steps.items()])

    def view(self, sweep: Sweep, rows: Runs, columns: Runs, outer: Runs = ()) -> "View":
        limits = {key: size for key, size in sweep.limits.items() if key in self.strides}

        def dim(run: Run) -> Dim:
            positions = tuple([run.steps.get(key, 0) for key in limits])
            return Dim(run.size, self.offset(run.steps), 0, positions, run.fixed)

        mode = sweep.mode if limits else "zeros"
        bounds = [
            Bound(sweep.start[key], size, self.strides[key] * (mode != "zeros"))
            for key, size in limits.items()
        ]
        sides = fewest_loops(tuple(map(dim, rows))), fewest_loops(tuple(map(dim, columns)))
        return View(
            self, *sides, tuple(map(dim, outer)), self.offset(sweep.start), tuple(bounds), mode
        )


class View(NamedTuple):
    """A matrix for each turn of the `outer` loops, which its kernel runs through itself."""

    array: Array
    rows: Dims
    columns: Dims
    outer: Dims = ()
    origin: int = 0
    bounds: tuple[Bound, ...] = ()
    mode: str = "zeros"
    beyond: int = 0  # what its kernel may add to an offset

    @property
    def shape(self) -> tuple[int, int]:
        return volume(self.rows), volume(self.columns)

    def transposed(self) -> "View":
        return self._replace(rows=self.columns, columns=self.rows)

    def vector(self) -> int:
        """How many neighbours in a row are contiguous, aligned and masked alike."""
        side = self.columns
        if not side or side[0].source != 1 or any(side[0].positions):
            return 1
        strides = [dim.source for dim in side[1:] + self.rows + self.outer]
        strides += [bound.stride for bound in self.bounds]
        widest = min(self.array.alignment, VECTOR_BYTES) // self.array.itemsize or 1
        return math.gcd(widest, side[0].size, self.origin, *strides)

    def reach(self, spare: int) -> tuple[int, int]:
        """The largest index or position, and offset. Tiles pass a side by up to `spare`."""
        dims = self.rows + self.columns + self.outer
        index = max(self.shape) + spare
        offset = abs(self.origin) + self.beyond
        offset += sum([max(dim.size - 1, 1) * abs(dim.source) for dim in dims])
        for at, (start, size, stride) in enumerate(self.bounds):
            moved = sum([dim.size * abs(dim.positions[at]) for dim in dims])
            index, offset = max(index, abs(start) + size + moved), offset + size * stride
        return index, offset


class Tiles(NamedTuple):
    """Along one side of a matrix."""

    side: int
    number: int

    @classmethod
    def over(cls, length: int, side: int) -> "Tiles":
        return cls(side, ceil_div(length, side))


ONE_TILE = Tiles(1, 1)


class MatrixArguments(Arguments):
    """For a kernel on `views`, whose tiles pass the end of a side by less than `spare`."""

    def __init__(self, views: Sequence[View], spare: int, programs: int, warps: int) -> None:
        indices, offsets = zip(*[view.reach(spare) for view in views], strict=True)
        super().__init__(integer_bits(max(indices), max(offsets)), programs, warps)

    def matrix(self, view: View, rows: Tiles, columns: Tiles, vectors: bool = True) -> Matrix:
        """Without `vectors`, each thread has single elements of one column."""
        down = vectors and _step(view.rows) < _step(view.columns)
        vector = (view.transposed() if down else view).vector() if vectors else 1
        return Matrix(
            self.pointer(view.array.slot, view.array.element),
            self.offset(view.origin),
            self._side(view.rows, len(view.bounds), rows, vector * down),
            self._side(view.columns, len(view.bounds), columns, vector * (not down)),
            self.bounds(view.bounds),
            Form(PADDING_MODES.index(view.mode), *self.bits),
        )

    def broadcast(self, view: View, rows: Tiles, columns: Tiles, vectors: bool = False) -> Matrix:
        """A side without loops has tiles of one, which stand for any."""
        return self.matrix(
            view, rows if view.rows else ONE_TILE, columns if view.columns else ONE_TILE, vectors
        )

    def grid(self, counts: Sequence[int], views: Sequence[View]) -> Nest:
        """A program's turn of each of `counts`, and then its offset in each of `views`.

        The views' outer loops run next after the first count, as they often share its memory.
        """
        turns, offsets = (0,) * len(counts), (0,) * len(views)
        counted = [
            (count, *turns[:at], 1, *turns[at + 1 :], *offsets) for at, count in enumerate(counts)
        ]
        outer = [
            (dims[0].size, *turns, *[dim.source for dim in dims])
            for dims in zip(*[view.outer for view in views], strict=True)
        ]
        return self.nest([counted[0], *outer, *counted[1:]])

    def _side(self, dims: Dims, coordinates: int, tiles: Tiles, vector: int) -> Side:
        """`vector` is 0 unless neighbouring threads lie along this side."""
        leads = vector > 0 and tiles.side > 1 and _step(dims) < math.inf
        run = vector = min(vector or 1, tiles.side)
        if len(dims) > 1 and dims[0].size % tiles.side == 0 and not any(dims[0].positions):
            run = tiles.side  # so a tile is unravelled once, in the registers that a warp shares
        ragged = volume(dims) != tiles.side * tiles.number
        return Side(self.axis(dims, coordinates), Cut(tiles.side, ragged, run, vector, leads))


def _step(side: Dims) -> float:
    """How far apart in memory neighbours lie."""
    return abs(side[0].source) if side and side[0].source else math.inf


def fewest_loops(dims: Dims) -> Dims:
    """An empty side is one loop, so that nothing divides by zero."""
    return coalesce(dims) if volume(dims) else (dims[0]._replace(size=0, fixed=True),)
