"""Steps for a convolution with one channel and one filter in each group.

A GEMM would leave tensor cores all but empty, so its groups are the channels of plain sums.
"""

from ...core.dtypes import accumulator_of
from ...core.integers import ceil_div, next_power_of_two
from ...core.loops import volume
from ...core.plan import PlanBuilder
from ...core.tiles import REGISTERS_FOR_GATHERS, Tile
from .gemm import plan_split_reduction
from .iteration_space import (
    BATCH,
    GROUP,
    POSITION,
    TAP,
    IterationSpace,
    along,
    by_coordinate,
    over_positions,
    over_windows,
)
from .problem import BIAS, DGRAD, IMAGE, OUTPUT, WEIGHT, WGRAD, Filtering
from .taps import launch_sum_of_windows, launch_weighing
from .views import View

_VECTORS_IN_A_THREAD, _MOST_ACCUMULATED_TAPS, _PROGRAMS_ON_A_PROCESSOR = 4, 9, 8


def plan_depthwise(plan: PlanBuilder, problem: Filtering) -> None:
    """Its operands have a dim for each coordinate."""
    (direction, operands, window, groups, _), rank = problem, len(problem.window.slides)
    size, by_group = operands[IMAGE].sizes[POSITION : POSITION + rank], along(groups, {GROUP: 1})
    by_image, forward = along(operands[IMAGE].sizes[BATCH], {BATCH: 1}), over_windows(window, size)

    def view(role: int, space: IterationSpace) -> View:
        columns = space.places + by_image if role in (IMAGE, OUTPUT) else ()
        return View.of(operands[role], space, by_group, columns, space.terms + space.phases)

    if direction != WGRAD:
        for space in over_positions(window, size) if direction == DGRAD else [forward]:
            result, planes = view(direction, space), view(IMAGE + OUTPUT - direction, space)
            tile = _select_tile(planes, _VECTORS_IN_A_THREAD, 2, REGISTERS_FOR_GATHERS)
            tile = tile.scaled(plan.tile_scale, *planes.shape)
            bias = view(BIAS, space) if operands[BIAS:] else None
            plan.add(launch_weighing(result, planes, view(WEIGHT, space), bias, tile, rank))
        return

    planes, taps = view(IMAGE, forward), volume(forward.terms)
    unrolled = max(each for each in range(1, _MOST_ACCUMULATED_TAPS + 1) if taps % each == 0)
    tile, windows = _select_tile(planes, 1, unrolled, 0), planes.shape[1]
    programs = _PROGRAMS_ON_A_PROCESSOR * plan.device.processors
    rows, columns = map(ceil_div, planes.shape, tile[:2])
    splits, stride = min(programs * unrolled // taps // rows or 1, columns), taps * groups
    tile = tile.scaled(plan.tile_scale, groups, ceil_div(windows, splits))

    sizes = splits, *[slide.kernel for slide in window.slides], groups
    memory = plan.allocate(sizes, accumulator_of(operands[WEIGHT].dtype))
    partials = by_coordinate(memory, [BATCH, *range(TAP, TAP + rank), GROUP])
    by_tap = View.of(partials, forward, by_group, (), forward.terms)._replace(
        beyond=splits * stride
    )
    plan.add(launch_sum_of_windows(by_tap, planes, view(OUTPUT, forward), tile, splits, stride))
    result, whole = (
        View.of(x, forward, forward.terms, by_group) for x in (operands[WEIGHT], partials)
    )
    plan_split_reduction(plan, result, whole, None, splits, stride)


def _select_tile(planes: View, vectors: int, unrolled: int, registers: int) -> Tile:
    """With so many `vectors` for each thread, and whole lines of the cache if they fit."""
    vector, groups = planes.transposed().vector(), planes.shape[0]
    height = min(vector * (8 if groups % (8 * vector) == 0 else 4), next_power_of_two(groups))
    return Tile(height, 128 * vector * vectors // height, registers=registers, depth=unrolled)
