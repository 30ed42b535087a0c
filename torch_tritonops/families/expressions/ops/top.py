"""The record of `topk`. ATen's order among ties follows from its launch, so it needs mode="max"."""

import math

import torch
from torch import Tensor

from ....core.checks import require_elements
from ....core.dtypes import INTEGERS, SHORT_FLOATS
from ....core.operand import Operand
from ....core.plan import TOO_LARGE, Decline, PlanBuilder, Results
from ....core.record import EVERY_PLAN, Op, wrapped_dim
from ..schedule.top import plan_top

_MOST_WANTED, _LONGEST_ROW = 128, 2**30


def _lower(plan: PlanBuilder, x: Operand, k: int, dim: int, is_greatest: bool, _: bool) -> Results:
    require_elements(x)
    dim = int(wrapped_dim(dim, len(x.sizes)))
    if not (0 < k <= _MOST_WANTED and k <= x.sizes[dim]):
        raise Decline("k is 0, is over 128, or is more than there are")
    if x.sizes[dim] > _LONGEST_ROW:
        raise Decline(TOO_LARGE)
    sizes = *x.sizes[:dim], k, *x.sizes[dim + 1 :]
    values, indices = plan.output(sizes, x.dtype), plan.output(sizes, torch.int64)
    *targets, source = (_with_last(each, dim) for each in (indices, values, x))
    plan_top(plan, targets, source, not is_greatest)
    return values, indices


def _with_last(x: Operand, dim: int) -> Operand:
    sizes, strides = ((*each[:dim], *each[dim + 1 :], each[dim]) for each in (x.sizes, x.strides))
    return x.view(sizes, strides)


def _tolerance(result: Tensor, x: Tensor, k: int, dim: int, greatest: bool, sorts: bool) -> Tensor:
    """Return 0, but allow any index of a value that ties, and any order where none is asked for."""
    if not sorts or result.dtype is x.dtype:
        return torch.full((), 0 if sorts else math.inf, device=x.device)
    best = x.topk(min(k + 1, x.size(dim)), dim, greatest).values.movedim(dim, -1)
    before, after = best[..., :-1], best[..., 1:]
    ties = torch.nn.functional.pad((before == after) | (before.isnan() & after.isnan()), (1, 1))
    return torch.where(ties[..., :k] | ties[..., 1 : k + 1], math.inf, 0).movedim(-1, dim)


TOPK = Op(
    name="topk",
    overloads=("topk", "topk.values"),
    lower=_lower,
    dtypes=(*SHORT_FLOATS, *INTEGERS[:-1]),  # a key and an index must fit 64 bits
    reached_by=("`torch.topk`",),
    example=lambda x: x.topk(3),
    tolerance=_tolerance,
    free_plans=EVERY_PLAN,
    mode="max",
)
