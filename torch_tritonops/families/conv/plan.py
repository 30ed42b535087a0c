"""Plans for a convolution or a dynamic filter, and for their gradients."""

from ...core.integers import next_power_of_two
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import PlanBuilder
from ...core.strides import c_contiguous_stride, strides_along
from ...core.tiles import REGISTERS_FOR_GATHERS, Tile
from ...core.window import Window
from ..copy.plan import plan_copy
from .depthwise import plan_depthwise
from .gemm import Gemm, plan_gemm
from .iteration_space import (
    BATCH,
    CHANNEL,
    FILTER,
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
from .kernels.matrix import Matrix
from .problem import BIAS, DGRAD, FPROP, IMAGE, WEIGHT, WGRAD, Filtering
from .taps import launch_sum_of_channels, launch_weighing
from .views import MatrixArguments, View

# By role, a convolution's first two coordinates, and the first of those that follow.
_COORDINATES = (BATCH, CHANNEL, POSITION), (FILTER, CHANNEL, TAP), (BATCH, FILTER, WINDOW)

# A thread of a dynamic filter has all the channels of one window, so it loads each weight once.
_CHANNELS = 16
# Taps whose loads are in flight together. A sum over taps also keeps its totals in registers.
_WEIGHED_TOGETHER, _CORRELATED_TOGETHER = 4, 7


def plan_convolution(plan: PlanBuilder, problem: Filtering) -> None:
    """As implicit GEMMs with the virtual im2col matrix."""
    direction, given, window, groups, tf32 = problem
    (batch, _, *size), (filters, channels, *_) = given[IMAGE].sizes, given[WEIGHT].sizes
    in_a_group = {CHANNEL: channels, FILTER: filters // groups}
    is_depthwise = groups > 1 and channels == 1 and filters == groups
    operands = []
    for role, (operand, (first, second, spatial)) in enumerate(
        zip(given, _COORDINATES, strict=False)
    ):
        coordinates = [first, second, *range(spatial, spatial + len(size))]
        fastest = _fastest_dim(problem, role, is_depthwise)
        if role != direction and (is_depthwise or in_a_group.get(coordinates[fastest]) != 1):
            operand = _contiguous_along(plan, operand, fastest)
        grouped = second if first == BATCH else first
        operands.append(
            in_groups_of(by_coordinate(operand, coordinates), grouped, in_a_group[grouped])
        )
    biases = [
        in_groups_of(by_coordinate(x, [FILTER]), FILTER, filters // groups) for x in given[BIAS:]
    ]
    if is_depthwise:
        return plan_depthwise(plan, problem._replace(operands=(*operands, *biases)))

    image, weight, output = operands
    by_channel, by_filter = (along(count, {each: 1}) for each, count in in_a_group.items())
    by_image, by_group = along(batch, {BATCH: 1}), along(groups, {GROUP: 1})
    if direction == DGRAD:
        for space in over_positions(window, size):
            rows, inner = space.places + by_image, by_filter + space.terms
            sides = (rows, by_channel), (rows, inner), (inner, by_channel)
            views = [
                View.of(operand, space, *each, space.phases + by_group)
                for operand, each in zip((image, output, weight), sides, strict=True)
            ]
            plan_gemm(plan, Gemm(*views), tf32, along_windows=False)
        return
    space = over_windows(window, size)
    rows, inner = space.places + by_image, by_channel + space.terms
    columns = View.of(image, space, rows, inner, by_group)
    weights = View.of(weight, space, inner, by_filter, by_group)
    outputs = View.of(output, space, rows, by_filter, by_group)
    if direction == FPROP:
        bias = [View.of(each, space, (), by_filter, by_group) for each in biases]
        plan_gemm(plan, Gemm(outputs, columns, weights, *bias), tf32, along_windows=False)
    else:
        wgrad = Gemm(weights.transposed(), outputs.transposed(), columns)
        plan_gemm(plan, wgrad, tf32, along_windows=True)


def _fastest_dim(problem: Filtering, role: int, is_depthwise: bool) -> int:
    """Mostly the channels. Tensor cores transpose an operand for free only if it has 16 bits."""
    weight, tf32 = problem.operands[WEIGHT], problem.tf32
    if is_depthwise:
        return 0 if role == WEIGHT else 1
    if role != WEIGHT:
        return -1 if problem.direction == WGRAD and tf32 else 1
    if problem.direction == DGRAD:
        return 0 if tf32 or weight.sizes[1] * weight.itemsize % VECTOR_BYTES else 1
    # Without tensor cores, a thread reads a row of the right operand from shared memory at once.
    return 0 if weight.itemsize == 4 and not tf32 else 1


def plan_dynamic_filter(plan: PlanBuilder, problem: Filtering) -> None:
    direction, given, window, groups, _ = problem
    batch, channels, *size = given[IMAGE].sizes
    channels //= groups
    # Neighbouring threads read neighbouring positions, so each row is made contiguous.
    image, weight, output = [
        operand if role == direction else _contiguous_along(plan, operand, -1)
        for role, operand in enumerate(given)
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
            plan.add(launch_sum_of_channels(weights, images, outputs, scaled, 2))
        else:
            result, planes = (images, outputs) if direction == DGRAD else (outputs, images)
            plan.add(launch_weighing(result, planes, weights, None, scaled, 2))


def im2col_matrix(
    image: Operand, window: Window, height: int, width: int
) -> tuple[Matrix, list[int]]:
    """For a user's kernel, which reads it in such tiles. Returns its run-time values too."""
    batch, channels, *size = image.sizes
    space, spatial = over_windows(window, size), range(POSITION, POSITION + len(size))
    rows = space.places + along(batch, {BATCH: 1})
    columns = along(channels, {CHANNEL: 1}) + space.terms
    view = View.of(by_coordinate(image, [BATCH, CHANNEL, *spatial]), space, rows, columns)
    arguments = MatrixArguments([view], 0, Tile(height, width))
    return arguments.matrix(view, height, width), arguments.values


def _contiguous_along(plan: PlanBuilder, operand: Operand, dim: int) -> Operand:
    """The operand, or else a copy of it in workspace."""
    if operand.sizes[dim] == 1 or operand.strides[dim] == 1:
        return operand
    copy = plan.allocate(operand.sizes, operand.dtype, strides_along(operand.sizes, dim))
    plan_copy(plan, copy, operand)
    return copy
