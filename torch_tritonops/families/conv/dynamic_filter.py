"""The passes of a dynamic filter, as sums over taps on tiles of channels by windows.

Each pixel is loaded from L1 once for each tap, which keeps them well short of the memory limit.
"""

from ...core.device.addressing import Nest
from ...core.integers import ceil_div, next_power_of_two
from ...core.loops import Loop, volume
from ...core.operand import Operand
from ...core.plan import Launch, PlanBuilder
from ...core.strides import c_contiguous_stride, strides_along
from ...core.tiles import REGISTERS_FOR_GATHERS, Tile
from ..expressions.plan import plan_copy
from .iteration_space import (
    BATCH,
    CHANNEL,
    GROUP,
    POSITION,
    TAP,
    WINDOW,
    along,
    by_coordinate,
    in_groups_of,
    over_positions,
    over_windows,
)
from .kernels.taps import correlate_channels, weigh_taps
from .problem import DGRAD, WGRAD, Layer, Pass
from .views import MatrixArguments, View, fewest_loops

# A thread has all the channels of one window, so it loads each weight once.
_CHANNELS = 16
# Taps whose loads are in flight together. A sum over taps also keeps its totals in registers.
_WEIGHED_TOGETHER, _CORRELATED_TOGETHER = 4, 7

_RANK = 2  # so many of a view's outer loops, the first, run through the taps


def plan_dynamic_filter(plan: PlanBuilder, layer: Layer, work: Pass) -> None:
    (window, groups, _), direction = layer, work.direction
    batch, channels, *size = work.image.sizes
    channels //= groups
    # Neighbouring threads read neighbouring positions, so each row is made contiguous.
    image, weight, output = [
        operand if role == direction else _with_contiguous_rows(plan, operand)
        for role, operand in enumerate((work.image, work.weight, work.output))
    ]
    (sizes, strides), kernel = weight[:2], [slide.kernel for slide in window.slides]
    by_tap = [strides[2] * each for each in c_contiguous_stride(kernel)]
    weight = weight.view((*sizes[:2], *kernel, *sizes[3:]), (*strides[:2], *by_tap, *strides[3:]))
    weight = by_coordinate(weight, (BATCH, GROUP, TAP, TAP + 1, WINDOW, WINDOW + 1))
    image, output = (
        in_groups_of(by_coordinate(each, (BATCH, CHANNEL, first, first + 1)), CHANNEL, channels)
        for each, first in ((image, POSITION), (output, WINDOW))
    )

    height = min(next_power_of_two(channels), _CHANNELS)
    tile = Tile(height, 128, registers=REGISTERS_FOR_GATHERS, depth=_WEIGHED_TOGETHER)
    if direction == WGRAD:
        tile = tile._replace(depth=_CORRELATED_TOGETHER if channels <= _CHANNELS else 1)
    by_channel = along(channels, {CHANNEL: 1})
    for space in (
        over_positions(window, size) if direction == DGRAD else [over_windows(window, size)]
    ):
        columns = space.places + along(batch, {BATCH: 1})
        outer = space.terms + space.phases + along(groups, {GROUP: 1})
        images, outputs = (View.of(x, space, by_channel, columns, outer) for x in (image, output))
        weights = View.of(weight, space, (), columns, outer)
        scaled = tile.scaled(plan.tile_scale, 1, outputs.shape[1])
        if direction == WGRAD:
            plan.add(_launch_sum_of_channels(weights, images, outputs, scaled))
        else:
            result, planes = (images, outputs) if direction == DGRAD else (outputs, images)
            plan.add(_launch_weighing(result, planes, weights, scaled))


def _with_contiguous_rows(plan: PlanBuilder, operand: Operand) -> Operand:
    """Return the operand, or else a copy of it in workspace."""
    if operand.sizes[-1] == 1 or operand.strides[-1] == 1:
        return operand
    copy = plan.allocate(operand.sizes, operand.dtype, strides_along(operand.sizes, -1))
    plan_copy(plan, copy, operand)
    return copy


def _launch_weighing(result: View, planes: View, weights: View, tile: Tile) -> Launch:
    views, counts = (result, planes, weights), tuple(map(ceil_div, result.shape, tile[:2]))
    arguments = MatrixArguments(views, counts[0] * counts[1] * volume(result.outer[_RANK:]), tile)
    return arguments.launch(
        weigh_taps,
        arguments.matrix(result, tile.height, tile.width, vectors=False),
        arguments.matrix(planes, tile.height, tile.width, vectors=False),
        arguments.broadcast(weights, tile),
        _taps(arguments, planes, weights),
        _grid(arguments, counts, views),
        tile.depth,
    )


def _launch_sum_of_channels(weights: View, planes: View, gradient: View, tile: Tile) -> Launch:
    views, (rows, columns) = (weights, planes, gradient), map(ceil_div, gradient.shape, tile[:2])
    arguments = MatrixArguments(views, columns * volume(weights.outer[_RANK:]), tile)
    return arguments.launch(
        correlate_channels,
        arguments.broadcast(weights, tile),
        arguments.matrix(planes, tile.height, tile.width, vectors=False),
        arguments.matrix(gradient, tile.height, tile.width, vectors=False),
        _taps(arguments, planes, weights),
        _grid(arguments, (columns,), views),
        arguments.index(rows - 1) if rows > 1 else None,
        tile.depth,
    )


def _taps(arguments: MatrixArguments, planes: View, weights: View) -> Nest:
    """Return the loops through the taps. The weights stand in the place of their target."""
    pairs = zip(planes.outer[:_RANK], weights.outer[:_RANK], strict=True)
    loops = [Loop(x.size, (weight.source, *x.strides[1:]), x.fixed) for x, weight in pairs]
    return arguments.specialised_nest(fewest_loops(tuple(loops)), len(planes.bounds))


def _grid(arguments: MatrixArguments, counts: tuple[int, ...], views: tuple[View, ...]) -> Nest:
    return arguments.grid(counts, [view._replace(outer=view.outer[_RANK:]) for view in views])
