"""What all these ops decline, mostly so that ATen raises its own error."""

import math

from ...core.operand import Operand
from ...core.plan import TOO_LARGE, Decline, PlanBuilder

OUT_OF_RANGE = "a size, stride, dilation or padding is out of range"
WRONG_LENGTH = "an argument has the wrong number of entries"
RACES = "ATen has atomics here, and its own answer to deterministic mode"

_MOST_ELEMENTS = 2**31 - 2**20  # spare threads need some room


def spatial_sizes(tensor: Operand, rank: int, needs_batch: bool = False) -> tuple[int, ...]:
    if not 1 + needs_batch <= len(tensor.sizes) - rank <= 2:
        raise Decline("the input has the wrong number of dims")
    if 0 in tensor.sizes:
        raise Decline("the input is empty")
    return tensor.sizes[-rank:]


def check_gradient(gradient: Operand, like: Operand, size: tuple[int, ...]) -> None:
    """Decline unless the gradient fits the input `like` and an output of this spatial size."""
    if gradient.dtype != like.dtype or gradient.sizes != (*like.sizes[: -len(size)], *size):
        raise Decline("the gradient does not match the output")


def check_may_race(plan: PlanBuilder) -> None:
    """Decline an op whose native kernel uses atomics, if deterministic mode must report that."""
    if plan.must_report_races:
        raise Decline(RACES)


def is_in_reach(operand: Operand) -> bool:
    """Return whether 32 bits hold its indices and its offsets."""
    elements = math.prod(operand.sizes)
    return elements <= _MOST_ELEMENTS and operand.span <= _MOST_ELEMENTS * operand.itemsize


def check_reach(*operands: Operand) -> None:
    """Decline operands in whose planes a position does not fit 32 bits."""
    if any(math.prod(each.sizes[2:]) > _MOST_ELEMENTS for each in operands):
        raise Decline(TOO_LARGE)
