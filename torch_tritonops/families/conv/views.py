"""An operand seen as a matrix, and that matrix as a kernel's argument."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ...core.arguments import Arguments, integer_bits
from ...core.device.addressing import Nest
from ...core.device.padding import Bound
from ...core.integers import gcd
from ...core.loops import SOURCE, Loop, Loops, coalesce, max_offset, vector_width, volume
from ...core.operand import Operand
from ...core.tiles import Tile
from ...core.window import PADDING_MODES
from .iteration_space import IterationSpace
from .kernels.matrix import Matrix, Padding, Partition, Side


class View(NamedTuple):
    """This is a matrix for each iteration of the `outer` loops, which its kernel runs through
    itself.

    The operand is the loops' source, whether it is read or written. They have no target.
    """

    operand: Operand
    rows: Loops
    columns: Loops
    outer: Loops = ()
    bounds: tuple[Bound, ...] = ()
    mode: str = "zeros"

    @classmethod
    def of(
        cls, operand: Operand, space: IterationSpace, rows: Loops, columns: Loops, outer: Loops = ()
    ) -> "View":
        """Return an operand as a view.

        The operand has a dim for each coordinate, and the loops step along those.
        """
        strides = operand.strides
        limits = {each: size for each, size in space.limits.items() if operand.sizes[each]}

        def through(loops: Loops) -> Loops:
            return tuple(
                Loop(size, (0, sum(map(operator.mul, steps, strides)), *moves), fixed)
                for size, steps, fixed, _ in loops
                for moves in [map(steps.__getitem__, limits)]
            )

        mode = space.mode if limits else "zeros"
        bounds = [
            Bound(space.start[c], n, strides[c] * (mode != "zeros")) for c, n in limits.items()
        ]
        origin = sum([start * strides[each] for each, start in space.start.items()])
        sides = fewest_loops(through(rows)), fewest_loops(through(columns))
        return cls(operand.view((), (), origin), *sides, through(outer), tuple(bounds), mode)

    @property
    def shape(self) -> tuple[int, int]:
        return volume(self.rows), volume(self.columns)

    def transposed(self) -> "View":
        return self._replace(rows=self.columns, columns=self.rows)

    def vector(self) -> int:
        """Return how many neighbours in a row are contiguous, aligned and masked alike."""
        fast, slow = self.columns[:1], self.columns[1:] + self.rows + self.outer
        if not fast or any(fast[0].positions):
            return 1
        width = vector_width(self.operand, SOURCE, fast, slow)
        return gcd(width, *[bound.stride for bound in self.bounds])

    def widest_vector(self) -> int:
        """Return that of a row or of a column, whichever is wider."""
        return max(self.vector(), self.transposed().vector())

    def reach(self, spare: int) -> tuple[int, int]:
        """Return the largest index or position, and offset. Tiles pass a side by up to `spare`."""
        loops, index = self.rows + self.columns + self.outer, max(self.shape) + spare
        offset = abs(self.operand.origin) + max_offset(loops, SOURCE)
        for number, (start, size, stride) in enumerate(self.bounds, start=2):
            index = max(index, abs(start) + size + max_offset(loops, number))
            offset += size * stride
        return index, offset


class MatrixArguments(Arguments):
    """These are the arguments of a kernel on `views`, whose tiles pass the end of a side by less
    than `spare`.
    """

    def __init__(self, views: Sequence[View], programs: int, tile: Tile, spare: int = 0) -> None:
        spare = max(tile.height, tile.width, spare)
        indices, offsets = zip(*[view.reach(spare) for view in views], strict=True)
        super().__init__(integer_bits(max(indices), max(offsets)), programs, tile)

    def matrix(self, view: View, height: int, width: int, vectors: bool = True) -> Matrix:
        """Pass a view as a matrix.

        Without `vectors`, each thread has single elements of one column.
        """
        down = vectors and _step(view.rows) < _step(view.columns)
        vector = (view.transposed() if down else view).vector() if vectors else 1
        return Matrix(
            self.pointer(view.operand),
            self.offset(view.operand.origin),
            self.side(view.rows, len(view.bounds), _partition(view.rows, height, vector * down)),
            self.side(
                view.columns, len(view.bounds), _partition(view.columns, width, vector * (not down))
            ),
            self.bounds(view.bounds),
            Padding(PADDING_MODES.index(view.mode)),
        )

    def side(self, loops: Loops, coordinates: int, partition: Partition) -> Side:
        """Return a side whose geometry is compiled in, and whose end is checked only if need be."""
        partition = in_long_runs(partition, loops)
        partition = partition._replace(ragged=volume(loops) % partition.extent != 0)
        return Side(self.specialised_nest(loops, coordinates), partition)

    def broadcast(self, view: View, tile: Tile) -> Matrix:
        """Pass a view as a matrix that broadcasts to the tile.

        A side without loops has tiles of one, which stand for any.
        """
        sides = tile.height if view.rows else 1, tile.width if view.columns else 1
        return self.matrix(view, *sides, vectors=False)

    def grid(self, counts: Sequence[int], views: Sequence[View]) -> Nest:
        """Return a program's counter in each of `counts`, and then its offset in each of `views`.

        The views' outer loops run next after the first count, as they often share its memory.
        """
        strides = range(len(counts) + len(views))
        first, *later = [
            Loop(n, tuple([int(s == at) for s in strides])) for at, n in enumerate(counts)
        ]
        outer = [
            Loop(loops[0].size, (*[0] * len(counts), *[loop.source for loop in loops]))
            for loops in zip(*[view.outer for view in views], strict=True)
        ]
        return self.nest([first, *outer, *later], len(strides))


def _partition(loops: Loops, extent: int, vector: int) -> Partition:
    """Return how a side is divided. `vector` is 0 unless neighbouring threads lie along it."""
    leads = vector > 0 and extent > 1 and _step(loops) < math.inf
    vector = min(vector or 1, extent)
    return Partition(extent, extent > 1, vector, vector, leads)


def in_long_runs(partition: Partition, loops: Loops) -> Partition:
    """Where it can, have a tile unravelled once, in the registers that a warp shares."""
    if len(loops) > 1 and not any(loops[0].positions) and loops[0].size % partition.extent == 0:
        return partition._replace(run=partition.extent)
    return partition


def _step(side: Loops) -> float:
    """Return how far apart in memory neighbours lie."""
    return abs(side[0].source) if side and side[0].source else math.inf


def fewest_loops(loops: Loops) -> Loops:
    """Return a side in the fewest loops.

    An empty side is one loop, so that nothing divides by zero.
    """
    return coalesce(loops) if volume(loops) else (Loop(0, loops[0].strides, True),)
