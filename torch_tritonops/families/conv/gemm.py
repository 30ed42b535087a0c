"""The steps of one implicit GEMM."""

import itertools
import operator
from typing import NamedTuple

from ...core.dtypes import accumulator_of
from ...core.integers import ceil_div
from ...core.loops import Loop, volume
from ...core.plan import Launch, PlanBuilder
from ...core.tiles import Tile, tile_sizes
from .gemm_tiles import GemmShape, select_gemm_tile
from .kernels.gemm import Pipeline, gemm, reduce_splits
from .views import MatrixArguments, View


class Gemm(NamedTuple):
    """result = left @ right + bias, for each iteration of their outer loops."""

    result: View
    left: View
    right: View
    bias: View | None = None


def plan_gemm(plan: PlanBuilder, problem: Gemm, tf32: bool, along_windows: bool) -> None:
    result, left, right, bias = problem
    (height, width), itemsize = result.shape, result.operand.itemsize
    narrowest = min(max(view.vector(), view.transposed().vector()) for view in (left, right))
    sizes = height, width, left.shape[1], volume(result.outer), itemsize
    shape = GemmShape(*sizes, tf32, narrowest * itemsize >= 8, along_windows)
    tile, splits = select_gemm_tile(shape, plan.device)
    tile = tile.scaled(plan.tile_scale, height, width)
    if splits == 1:
        return plan.add(_launch(problem, tile, tf32, 1, 0))

    dims = [width, height, *[loop.size for loop in result.outer]]
    *strides, stride = itertools.accumulate(dims, operator.mul, initial=1)
    columns, rows, *outer = map(Loop, dims, zip(itertools.repeat(0), strides))
    memory = plan.allocate((splits * stride,), accumulator_of(result.operand.dtype))
    partials = View(memory, (rows,), (columns,), tuple(outer), beyond=splits * stride)
    plan.add(_launch(Gemm(partials, left, right), tile, tf32, splits, stride))
    plan_split_reduction(plan, result, partials, bias, splits, stride)


def _launch(problem: Gemm, tile: Tile, tf32: bool, splits: int, stride: int) -> Launch:
    result, left, right, bias = problem
    rows, columns = map(ceil_div, result.shape, tile[:2])
    views, programs = (result, bias or result, left, right), rows * columns * volume(result.outer)
    arguments = MatrixArguments(views, programs * splits, tile, tile.depth * splits)
    return arguments.launch(
        gemm,
        arguments.matrix(result, tile.height, tile.width),
        arguments.matrix(left, tile.height, tile.depth, splits=(1, splits)),
        arguments.matrix(right, tile.depth, tile.width, splits=(splits, 1)),
        bias and arguments.broadcast(bias, tile),
        arguments.grid((columns, rows, splits), views),
        arguments.index(ceil_div(left.shape[1], tile.depth * splits)),
        arguments.offset(stride),
        Pipeline(tile.stages, tf32),
    )


def plan_split_reduction(
    plan: PlanBuilder, result: View, partials: View, bias: View | None, splits: int, stride: int
) -> None:
    """The sum of so many partial results, which lie `stride` apart."""
    height, width = tile_sizes(256, *result.shape)
    tile = Tile(height, width, 2).scaled(plan.tile_scale, *result.shape)
    rows, columns = map(ceil_div, result.shape, tile[:2])
    views = result, bias or result, partials._replace(beyond=splits * stride)
    arguments = MatrixArguments(views, rows * columns * volume(result.outer), tile)
    launch = arguments.launch(
        reduce_splits,
        arguments.matrix(result, tile.height, tile.width),
        arguments.matrix(partials, tile.height, tile.width),
        bias and arguments.broadcast(bias, tile),
        arguments.grid((columns, rows), views),
        arguments.index(splits),
        arguments.offset(stride),
    )
    plan.add(launch)
