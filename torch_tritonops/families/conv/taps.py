"""Launches of the sums over taps, on tiles of channels by windows.

A view's first `rank` outer loops are the taps, and a tile's depth is how many of them are unrolled.
"""

from ...core.device.addressing import Nest
from ...core.integers import ceil_div
from ...core.loops import Loop, volume
from ...core.plan import Launch
from ...core.tiles import Tile
from .kernels.taps import correlate_channels, correlate_windows, weigh_taps
from .views import MatrixArguments, View, fewest_loops


def launch_weighing(
    result: View, planes: View, weights: View, bias: View | None, tile: Tile, rank: int
) -> Launch:
    """Weights that differ by channel have rows, and then threads take vectors of channels."""
    views, vectors = (result, bias or result, planes, weights), bool(weights.rows)
    counts = tuple(map(ceil_div, result.shape, tile[:2]))
    arguments = MatrixArguments(views, counts[0] * counts[1] * volume(result.outer[rank:]), tile)
    return arguments.launch(
        weigh_taps,
        arguments.matrix(result, tile.height, tile.width, vectors),
        arguments.matrix(planes, tile.height, tile.width, vectors),
        arguments.broadcast(weights, tile, vectors),
        bias and arguments.broadcast(bias, tile),
        _taps(arguments, planes, weights, rank),
        arguments.grid(counts, [view._replace(outer=view.outer[rank:]) for view in views]),
        tile.depth,
    )


def launch_sum_of_channels(
    weights: View, planes: View, gradient: View, tile: Tile, rank: int
) -> Launch:
    views, (rows, columns) = (weights, planes, gradient), map(ceil_div, gradient.shape, tile[:2])
    arguments = MatrixArguments(views, columns * volume(weights.outer[rank:]), tile)
    return arguments.launch(
        correlate_channels,
        arguments.matrix(weights, 1, tile.width, vectors=False),
        arguments.matrix(planes, tile.height, tile.width, vectors=False),
        arguments.matrix(gradient, tile.height, tile.width, vectors=False),
        _taps(arguments, planes, weights, rank),
        arguments.grid((columns,), [view._replace(outer=view.outer[rank:]) for view in views]),
        arguments.index(rows - 1) if rows > 1 else None,
        tile.depth,
    )


def launch_sum_of_windows(
    partials: View, planes: View, gradient: View, tile: Tile, splits: int, stride: int
) -> Launch:
    """Into so many partial sums, `stride` apart. The tile's depth must divide the taps."""
    rows, steps = map(ceil_div, planes.shape, (tile.height, tile.width * splits))
    blocks, views = volume(planes.outer) // tile.depth, (partials, planes, gradient)
    arguments = MatrixArguments(views, blocks * rows * splits, tile, tile.width * splits)
    return arguments.launch(
        correlate_windows,
        arguments.matrix(partials, tile.height, 1),
        arguments.matrix(planes, tile.height, tile.width, splits=(1, splits)),
        arguments.matrix(gradient, tile.height, tile.width, splits=(1, splits)),
        _taps(arguments, planes, partials, len(planes.outer)),
        arguments.grid((blocks, rows, splits), ()),
        arguments.index(steps),
        arguments.offset(stride),
        tile.depth,
    )


def _taps(arguments: MatrixArguments, planes: View, weights: View, rank: int) -> Nest:
    """The weights stand in the place of its target."""
    pairs = zip(planes.outer[:rank], weights.outer[:rank], strict=True)
    loops = [Loop(x.size, (weight.source, *x.strides[1:]), x.fixed) for x, weight in pairs]
    return arguments.specialised_nest(fewest_loops(tuple(loops)), len(planes.bounds))
