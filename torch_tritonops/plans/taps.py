"""Launches of the sums over taps. A view's first outer loops are the taps, one for each dim."""

from typing import NamedTuple

from ..integers import ceil_div
from ..kernels.matrix import Cut, Side
from ..kernels.taps import correlate_channels, correlate_windows, weigh_taps
from ..layout import volume
from ..shapes import tile_sizes
from .plan import Launch
from .tiling import INTERPRETER_TILE, REGISTERS_FOR_GATHERS
from .views import ONE_TILE, MatrixArguments, Tiles, View, fewest_loops

WARPS = 4


class TapTiling(NamedTuple):
    """Tiles of channels by windows."""

    rows: Tiles
    columns: Tiles
    rank: int
    unrolled: int  # taps whose loads are in flight together
    vectors: bool  # along the channels; or else each thread has all the channels of a window

    def arguments(self, views: tuple[View, ...], programs: int, spare: int = 0) -> MatrixArguments:
        spare = max(self.rows.side, self.columns.side, spare)
        return MatrixArguments(views, spare, programs * volume(views[0].outer[self.rank :]), WARPS)

    def taps(self, arguments: MatrixArguments, planes: View, weights: View) -> Side:
        pairs = zip(planes.outer[: self.rank], weights.outer[: self.rank], strict=True)
        dims = fewest_loops(tuple([dim._replace(target=other.source) for dim, other in pairs]))
        return Side(arguments.axis(dims, len(planes.bounds)), Cut(self.unrolled, True))

    def without_taps(self, *views: View) -> list[View]:
        return [view._replace(outer=view.outer[self.rank :]) for view in views]


def tiles_of(view: View, height: int, width: int, interpreted: bool) -> tuple[Tiles, Tiles]:
    channels, windows = view.shape
    (height,) = tile_sizes(height, channels)
    if interpreted:
        (width,) = tile_sizes(INTERPRETER_TILE // height, windows)
    return Tiles.over(channels, height), Tiles.over(windows, width)


def launch_weighing(
    result: View, planes: View, weights: View, bias: View | None, tiling: TapTiling
) -> Launch:
    rows, columns, *_, vectors = tiling
    views = result, bias or result, planes, weights
    arguments = tiling.arguments(views, rows.number * columns.number)
    return arguments.launch(
        weigh_taps,
        REGISTERS_FOR_GATHERS,
        arguments.matrix(result, rows, columns, vectors),
        arguments.matrix(planes, rows, columns, vectors),
        arguments.broadcast(weights, rows, columns, vectors),
        bias and arguments.broadcast(bias, rows, columns),
        tiling.taps(arguments, planes, weights),
        arguments.grid((rows.number, columns.number), tiling.without_taps(*views)),
    )


def launch_sum_of_channels(
    weights: View, planes: View, gradient: View, tiling: TapTiling
) -> Launch:
    rows, columns, *_ = tiling
    arguments = tiling.arguments((weights, planes, gradient), columns.number)
    return arguments.launch(
        correlate_channels,
        REGISTERS_FOR_GATHERS,
        arguments.matrix(weights, ONE_TILE, columns, vectors=False),
        arguments.matrix(planes, rows, columns, vectors=False),
        arguments.matrix(gradient, rows, columns, vectors=False),
        tiling.taps(arguments, planes, weights),
        arguments.grid((columns.number,), tiling.without_taps(weights, planes, gradient)),
        arguments.index(rows.number - 1) if rows.number > 1 else None,
    )


def launch_sum_of_windows(
    parts: View, planes: View, gradient: View, tiling: TapTiling, count: int, stride: int
) -> Launch:
    """Into `count` parts, which lie `stride` apart. The unrolled taps must divide all the taps."""
    rows, steps = tiling.rows, ceil_div(tiling.columns.number, count)
    columns = tiling.columns._replace(number=steps * count)
    blocks, views = volume(planes.outer) // tiling.unrolled, (parts, planes, gradient)
    arguments = tiling.arguments(views, blocks * rows.number * count, columns.side * count)
    return arguments.launch(
        correlate_windows,
        None,
        arguments.matrix(parts, rows, ONE_TILE),
        arguments.matrix(planes, rows, columns),
        arguments.matrix(gradient, rows, columns),
        tiling.taps(arguments, planes, parts),
        arguments.grid((blocks, rows.number, count), ()),
        arguments.index(steps),
        arguments.offset(stride),
    )
