"""The steps of one implicit GEMM."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ...core.device.padding import Bound
from ...core.dtypes import accumulator_of
from ...core.integers import ceil_div, minimum
from ...core.loops import Loop, Loops, volume
from ...core.operand import Operand
from ...core.plan import Launch, PlanBuilder
from ...core.strides import c_contiguous_stride
from ...core.tiles import Tile
from ..expressions.plan import plan_copy, plan_sum
from .gemm_tiles import GemmShape, select_gemm_tile
from .iteration_space import IterationSpace
from .kernels.gemm import Depth, Pipeline, gemm
from .kernels.matrix import Partition, Side
from .views import MatrixArguments, View, in_long_runs

# A side with several loops or with bounds gets idle ones up to so many, so layers share variants.
_RANK = 3

# A sum that scatters its results takes 12 us for each million, and a further launch 2 us.
_ELEMENTS_FOR_A_TRANSPOSE = 2**18


class Gemm(NamedTuple):
    """A GEMM computes `result = left @ right + bias`, for each iteration of the `outer` loops.

    The loops step along the coordinates of `space`, and each operand has a dim for each of those.
    A loop may run past the result's end, where it stands for channels of zeros in the others.
    """

    space: IterationSpace
    rows: Loops
    columns: Loops
    depth: Loops
    outer: Loops
    result: Operand
    left: Operand
    right: Operand
    bias: Operand | None = None  # it varies along the columns
    row_sums: Operand | None = None  # a further result: the sum of each row of `left`
    along_windows: bool = False  # the depth runs through them, as in the gradient of a weight


def plan_gemm(plan: PlanBuilder, problem: Gemm, tf32: bool, is_rounded: bool) -> None:
    """Plan the product. In TF32 it rounds its operands, unless each `is_rounded` already."""
    space, rows, columns, depth, outer, result, *_ = problem
    views = _Views(
        View.of(result, space, rows, columns, outer),
        View.of(problem.left, space, rows, depth, outer),
        View.of(problem.right, space, depth, columns, outer),
        problem.bias and View.of(problem.bias, space, (), columns, outer),
        problem.row_sums and View.of(problem.row_sums, space, rows, (), outer),
    )
    sizes = volume(rows), volume(columns), volume(depth), volume(outer)
    vector = int(minimum(views.left.widest_vector(), views.right.widest_vector()))
    shape = GemmShape(*sizes, result.itemsize, tf32, vector * result.itemsize)
    tile, splits = select_gemm_tile(shape, plan.device)
    tile = tile.scaled(plan.tile_scale, shape.height, shape.width)
    pipeline = Pipeline(tile.stages, tf32, tf32 and not is_rounded)
    # A weight's taps may be its fastest dim, or it may lack channels that the loops run through.
    has_all = math.prod(filter(None, result.sizes)) == shape.height * shape.width * shape.batch
    if splits == 1 and (
        not problem.along_windows or (has_all and views.result.widest_vector() > 1)
    ):
        return plan.add(_launch(views, tile, pipeline, 1))

    totals = _Partials(plan, problem, rows, columns, splits)
    sums = _Partials(plan, problem, rows, (), splits) if problem.row_sums else None
    views = views._replace(result=totals.view, bias=None, row_sums=sums.view if sums else None)
    plan.add(_launch(views, tile, pipeline, splits))
    totals.add_up(result, problem.bias)
    if sums and problem.row_sums:
        sums.add_up(problem.row_sums, None)
    return None


class _Partials:
    """This workspace has a dense matrix for each split of the depth and each outer iteration."""

    def __init__(
        self, plan: PlanBuilder, problem: Gemm, rows: Loops, columns: Loops, splits: int
    ) -> None:
        self._plan, self._space = plan, problem.space
        self._loops = (*columns, *rows, *problem.outer)[::-1]
        sizes = splits, *[loop.size for loop in self._loops]
        self._memory = plan.allocate(sizes, accumulator_of(problem.result.dtype))
        lengths = splits, volume(problem.outer), volume(rows), volume(columns)
        by_split, by_outer, by_row, by_column = (
            (Loop(size, (0, stride)),)
            for size, stride in zip(lengths, c_contiguous_stride(lengths), strict=True)
        )
        pointer = self._memory.view((), ())
        self.view = View(pointer, by_row, by_column if columns else (), by_outer + by_split)

    def add_up(self, result: Operand, bias: Operand | None) -> None:
        """Sum the splits in a fixed order, and leave out the channels that the result lacks."""
        sizes = [1]
        for size, steps, _, _ in self._loops:
            own = [result.sizes[at] for at, step in enumerate(steps) if step and result.sizes[at]]
            sizes.append(min(size, *own) if own else size)

        def over_loops(operand: Operand) -> Operand:
            strides = [sum(map(operator.mul, x.strides, operand.strides)) for x in self._loops]
            origin = sum([at * operand.strides[each] for each, at in self._space.start.items()])
            return operand.view(tuple(sizes), (0, *strides), origin)

        terms = self._memory.view((self._memory.sizes[0], *sizes[1:]), self._memory.strides)
        target, addend = over_loops(result), bias and over_loops(bias)
        fastest = next((at for at in reversed(range(len(sizes))) if sizes[at] > 1), 0)
        if target.strides[fastest] == 1 or math.prod(sizes) < _ELEMENTS_FOR_A_TRANSPOSE:
            return plan_sum(self._plan, target, terms, addend)
        if terms.sizes[0] > 1 or addend:
            dense = self._plan.allocate(target.sizes, result.dtype)
            plan_sum(self._plan, dense, terms, addend)
            terms = dense
        return plan_copy(self._plan, target, terms)


class _Views(NamedTuple):
    """These are a GEMM's operands as matrices.

    Where the depth is split, the last outer loop of each result runs through the splits.
    """

    result: View
    left: View
    right: View
    bias: View | None = None
    row_sums: View | None = None


class _Arguments(MatrixArguments):
    """These are the GEMM kernel's arguments.

    Nothing of the window is compiled in, and of the sizes only what spares work at each step.
    """

    def __init__(self, views: _Views, programs: int, tile: Tile) -> None:
        super().__init__([each for each in views if each], programs, tile, tile.depth)
        self._depths = views.left.columns, views.right.rows

    def side(self, loops: Loops, coordinates: int, partition: Partition) -> Side:
        if any(loops is each for each in self._depths):  # the others are unravelled only once
            partition = in_long_runs(partition, loops)
        rank = _RANK if len(loops) > 1 or coordinates else 1
        return Side(self.nest(loops, 2 + coordinates, rank), partition)

    def bounds(self, bounds: Sequence[Bound]) -> tuple[Bound, ...]:
        return tuple([x._replace(start=self.index(x.start)) for x in super().bounds(bounds)])


def _launch(views: _Views, tile: Tile, pipeline: Pipeline, splits: int) -> Launch:
    result, left, right, bias, row_sums = views
    rows, columns = map(ceil_div, result.shape, tile[:2])
    every = [result, left, right, bias or result, row_sums or result]
    outer = volume(left.outer)
    # The outer loops run next after the columns, as they often share the same rows of memory.
    loops = [
        Loop(columns, (1, 0, 0, 0, 0, 0, 0, 0)),
        Loop(outer, (0, 0, 0, *[each.outer[0].source for each in every])),
        Loop(rows, (0, 1, 0, 0, 0, 0, 0, 0)),
        Loop(splits, (0, 0, 1, *[sum([x.source for x in each.outer[1:]]) for each in every])),
    ]
    steps = ceil_div(left.shape[1], tile.depth)
    arguments = _Arguments(views, volume(loops), tile)
    return arguments.launch(
        gemm,
        arguments.matrix(result, tile.height, tile.width),
        arguments.matrix(left, tile.height, tile.depth),
        arguments.matrix(right, tile.depth, tile.width),
        bias and arguments.broadcast(bias, tile),
        row_sums and arguments.matrix(row_sums, tile.height, 1, vectors=False),
        arguments.nest(loops, len(every) + 3),
        Depth(arguments.index(steps), arguments.index(ceil_div(steps, splits))),
        pipeline,
    )
