"""A concatenation of many inputs, each of which has a stretch of every row of the target."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest
from ....core.device.language import tl, triton
from ....core.device.tiling import corner_of
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile


class Stretch(NamedTuple):
    """A stretch has an input's rows.

    They start at this column of the target's, and end at the next input's.
    """

    pointer: Any
    start: Any
    stride: Any


@triton.jit(repr=lambda _: "tritonops_cat_many")
def cat_many(
    target: Stretch, sources: tl.tuple, end: tl.tensor, rows: tl.tensor, grid: Nest, tile: Tile
) -> None:
    """Concatenate many inputs.

    A thread chooses its column's input once, and takes it from `tile.depth` rows.
    """
    VECTOR: tl.constexpr = tile.load_vector
    top, left = corner_of(grid)
    lane = tl.arange(0, tile.height * tile.width)
    row, column = top + lane // tile.width, target.start + (left + lane % tile.width) * VECTOR
    start, stride = column * 0 + sources[0].start, column * 0 + sources[0].stride
    pointer = sources[0].pointer + lane * 0
    for at in tl.static_range(1, len(sources)):
        is_reached = column >= sources[at].start
        pointer = tl.where(is_reached, sources[at].pointer, pointer)
        start = tl.where(is_reached, sources[at].start, start)
        stride = tl.where(is_reached, sources[at].stride, stride)
    loaded: tl.tuple = ()
    for step in tl.static_range(tile.depth):
        own = (row + step * tile.height).to(stride.dtype)
        exists = (own < rows) & (column < end)
        values = load_vectors(pointer + (own * stride + column - start), exists, VECTOR)
        loaded += ((own * target.stride + column, values, exists),)
    for step in tl.static_range(tile.depth):
        store_vectors(target.pointer + loaded[step][0], loaded[step][1], loaded[step][2])
