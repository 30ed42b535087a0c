"""Launches of a product of matrices."""

import itertools
import operator
from typing import NamedTuple

from ..integers import ceil_div
from ..kernels.product import Pipeline, multiply, sum_parts
from ..layout import VECTOR_BYTES, Dim, volume
from ..shapes import tile_sizes
from .plan import Launch, Scratch
from .product_tiles import Blocks, Work
from .tiling import INTERPRETER_TILE
from .views import Array, MatrixArguments, Tiles, View

_SUMMED_TILE, _SUMMING_WARPS = 256, 2


class Product(NamedTuple):
    """result = left @ right + bias, for each turn of their outer loops."""

    result: View
    left: View
    right: View
    bias: View | None = None

    def work(self, tf32: bool, along_windows: bool) -> Work:
        result, left, right, _ = self
        in_vectors = all(
            max(view.vector(), view.transposed().vector()) * view.array.itemsize >= 8
            for view in (left, right)
        )
        sizes = *result.shape, left.shape[1], volume(result.outer), result.array.itemsize
        return Work(*sizes, tf32, in_vectors, along_windows)


def parts_of(product: Product, blocks: Blocks) -> Scratch:
    """The memory for a product that is split along its inner side."""
    result = product.result
    length = volume(result.rows + result.columns + result.outer)
    return Scratch(length * blocks.parts, max(result.array.itemsize, 4))


def launch_in_parts(
    product: Product, blocks: Blocks, tf32: bool, slot: int, interpreted: bool
) -> tuple[Launch, Launch]:
    """`slot` holds `parts_of` it."""
    result, (length, itemsize) = product.result, parts_of(product, blocks)
    height, width = result.shape
    sizes = [width, height, *[dim.size for dim in result.outer]]
    *strides, stride = itertools.accumulate(sizes, operator.mul, initial=1)
    columns, rows, *outer = map(Dim, sizes, strides, itertools.repeat(0))
    array = Array(slot, f"fp{8 * itemsize}", itemsize, VECTOR_BYTES, {})
    parts = View(array, (rows,), (columns,), tuple(outer), beyond=length)
    return (
        launch_product(product._replace(result=parts, bias=None), blocks, tf32, stride),
        launch_sum_of_parts(result, parts, product.bias, blocks.parts, stride, interpreted),
    )


def launch_product(product: Product, blocks: Blocks, tf32: bool, part_stride: int = 0) -> Launch:
    result, left, right, bias = product
    (height, width), depth = result.shape, left.shape[1]
    rows, columns = Tiles.over(height, blocks.height), Tiles.over(width, blocks.width)
    steps = ceil_div(depth, blocks.depth * blocks.parts)
    inner, views = Tiles(blocks.depth, steps * blocks.parts), (result, bias or result, left, right)
    programs = rows.number * columns.number * blocks.parts * volume(result.outer)
    spare = max(blocks.height, blocks.width, blocks.depth * blocks.parts)
    arguments = MatrixArguments(views, spare, programs, blocks.warps)
    return arguments.launch(
        multiply,
        None,
        arguments.matrix(result, rows, columns),
        arguments.matrix(left, rows, inner),
        arguments.matrix(right, inner, columns),
        bias and arguments.broadcast(bias, rows, columns),
        arguments.grid((columns.number, rows.number, blocks.parts), views),
        arguments.index(steps),
        arguments.offset(part_stride),
        Pipeline(blocks.stages, tf32),
    )


def launch_sum_of_parts(
    result: View, parts: View, bias: View | None, count: int, stride: int, interpreted: bool
) -> Launch:
    parts = parts._replace(beyond=count * stride)
    sides = tile_sizes(INTERPRETER_TILE if interpreted else _SUMMED_TILE, *result.shape)
    rows, columns = map(Tiles.over, result.shape, sides)
    views, programs = (result, bias or result, parts), rows.number * columns.number
    arguments = MatrixArguments(views, max(sides), programs * volume(result.outer), _SUMMING_WARPS)
    return arguments.launch(
        sum_parts,
        None,
        arguments.matrix(result, rows, columns),
        arguments.matrix(parts, rows, columns),
        bias and arguments.broadcast(bias, rows, columns),
        arguments.grid((columns.number, rows.number), views),
        arguments.index(count),
        arguments.offset(stride),
    )
