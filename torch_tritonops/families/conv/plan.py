"""Plans for a convolution and for its gradients."""

from ...core.operand import Operand
from ...core.plan import PlanBuilder
from ...core.tiles import Tile
from ...core.window import Window
from ..expressions.plan import plan_sum
from .depthwise import Depthwise
from .implicit import ImplicitGemms
from .iteration_space import (
    BATCH,
    CHANNEL,
    FILTER,
    POSITION,
    TAP,
    WINDOW,
    along,
    by_coordinate,
    in_groups_of,
    over_windows,
)
from .kernels.matrix import Matrix
from .problem import DGRAD, Layer, Pass
from .repacking import Repacker
from .views import MatrixArguments, View


def plan_convolution(plan: PlanBuilder, layer: Layer, *passes: Pass) -> None:
    """Plan some passes of one layer, none of them empty. They share any copy of an operand."""
    repacker = Repacker(plan)
    for work in passes:
        planner = Depthwise if is_depthwise(layer, work) else ImplicitGemms
        planner(plan, layer, repacker, _by_coordinates(work, layer.groups)).add()


def is_depthwise(layer: Layer, work: Pass) -> bool:
    return layer.groups > 1 and work.weight.sizes[1] == 1


def plan_bias_gradient(plan: PlanBuilder, result: Operand, gradient: Operand) -> None:
    """Sum each channel of a gradient, where no pass for the weight does so on its way."""
    spatial = len(gradient.sizes) - 2
    sizes, strides = (1, *result.sizes, *[1] * spatial), (0, *result.strides, *[0] * spatial)
    plan_sum(plan, result.view(sizes, strides), gradient)


def _by_coordinates(work: Pass, groups: int) -> Pass:
    """Return the pass with a dim in each operand for each coordinate of its iteration space."""

    def grouped(operand: Operand, split: int, *coordinates: int) -> Operand:
        operand = by_coordinate(operand, coordinates)
        return in_groups_of(operand, split, operand.sizes[split] // groups)

    direction, image, weight, output, bias = work
    dims, biased = range(len(image.sizes) - 2), CHANNEL if direction == DGRAD else FILTER
    return Pass(
        direction,
        grouped(image, CHANNEL, BATCH, CHANNEL, *[POSITION + dim for dim in dims]),
        grouped(weight, FILTER, FILTER, CHANNEL, *[TAP + dim for dim in dims]),
        grouped(output, FILTER, BATCH, FILTER, *[WINDOW + dim for dim in dims]),
        bias and grouped(bias, biased, biased),
    )


def im2col_matrix(
    image: Operand, window: Window, height: int, width: int
) -> tuple[Matrix, list[int]]:
    """Return the matrix for a user's kernel that reads it in such tiles, and its passed values."""
    batch, channels, *size = image.sizes
    space, spatial = over_windows(window, size), range(POSITION, POSITION + len(size))
    rows = space.places + along(batch, {BATCH: 1})
    columns = along(channels, {CHANNEL: 1}) + space.terms
    view = View.of(by_coordinate(image, [BATCH, CHANNEL, *spatial]), space, rows, columns)
    arguments = MatrixArguments([view], 0, Tile(height, width))
    return arguments.matrix(view, height, width), arguments.values
