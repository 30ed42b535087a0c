"""What all these ops decline, mostly so that ATen raises its own error."""

import math

from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder

OUT_OF_RANGE = "a size, stride, dilation or padding is out of range"
WRONG_LENGTH = "an argument has the wrong number of entries"
RACES = "ATen has atomics here, and its own answer to deterministic mode"

# Beyond this many of ATen's kernels raise, each with its own words. Spare threads need some room.
_MOST_ELEMENTS = 2**31 - 2**20


def spatial_sizes(tensor: Operand, rank: int, needs_batch: bool = False) -> tuple[int, ...]:
    if not 1 + needs_batch <= len(tensor.sizes) - rank <= 2:
        raise Decline("the input has the wrong number of dims")
    if 0 in tensor.sizes:
        raise Decline("the input is empty")
    return tensor.sizes[-rank:]


def check_gradient(gradient: Operand, like: Operand, size: tuple[int, ...]) -> None:
    """It is that of an output of this spatial size, from an input `like` this."""
    if gradient.dtype != like.dtype or gradient.sizes != (*like.sizes[: -len(size)], *size):
        raise Decline("the gradient does not match the output")


def check_may_race(plan: PlanBuilder) -> None:
    """For an op whose native kernel uses atomics."""
    if plan.deterministic:
        raise Decline(RACES)


def check_reach(*operands: Operand) -> None:
    for each in operands:
        if math.prod(each.sizes) > _MOST_ELEMENTS or each.span > _MOST_ELEMENTS * each.itemsize:
            raise Decline("the sizes are too large")
