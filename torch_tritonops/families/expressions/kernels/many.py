"""A concatenation of many inputs, each of which has a stretch of every row of the target."""

from typing import Any, NamedTuple

from ....core.device.addressing import Divisor, Nest, advanced, divided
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


class Strip(NamedTuple):
    """A program takes so many `rows` of `width` vectors, and its lanes cover `height` at a time."""

    rows: Any
    height: Any
    width: Divisor


@triton.jit(repr=lambda _: "tritonops_cat_many")
def cat_many(
    target: Stretch,
    sources: tl.tuple,
    end: tl.tensor,
    rows: tl.tensor,
    strip: Strip,
    grid: Nest,
    tile: Tile,
) -> None:
    """Concatenate many inputs.

    A thread chooses its column's input once for the whole strip, and has `tile.depth` of its rows
    in flight.
    """
    VECTOR: tl.constexpr = tile.load_vector
    top, left = corner_of(grid)
    lane = tl.arange(0, tile.width).to(top.dtype)
    down = divided(lane, strip.width)
    row, column = top + down, target.start + (left + lane - down * strip.width.size) * VECTOR
    start, stride = column * 0 + sources[0].start, column * 0 + sources[0].stride
    pointer = sources[0].pointer + lane * 0
    for at in tl.static_range(1, len(sources)):
        is_reached = column >= sources[at].start
        pointer = tl.where(is_reached, sources[at].pointer, pointer)
        start = tl.where(is_reached, sources[at].start, start)
        stride = tl.where(is_reached, sources[at].stride, stride)
    pointer, ends = pointer + (column - start), target.pointer + column
    stop = tl.where((column < end) & (down < strip.height), rows, 0)
    for walked in tl.range(0, strip.rows, strip.height * tile.depth, loop_unroll_factor=1):
        loaded: tl.tuple = ()
        for step in tl.static_range(tile.depth):
            own = (row + walked + step * strip.height).to(stride.dtype)
            loaded += ((own, load_vectors(advanced(pointer, own * stride), own < stop, VECTOR)),)
        for step in tl.static_range(tile.depth):
            own, values = loaded[step]
            store_vectors(advanced(ends, own * target.stride), values, own < stop)
