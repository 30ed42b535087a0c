"""From the arguments of an op that reads a table, to its plan."""

import math

import torch

from ...core.broadcasting import broadcast_sizes
from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from .held import describe_read
from .masks import Mask, mask_among, plan_masked_read
from .plan import plan_read
from .selection import Selection, Subscripts, by_element, by_slice, by_subscript, with_a_dim
from .subscript_strides import subscript_strides


def lower_gather(plan: PlanBuilder, table: Operand, dim: int, index: Operand, _: bool) -> Operand:
    return _read(plan, table, by_element(table, dim, index), index.sizes)


def lower_index_select(plan: PlanBuilder, table: Operand, dim: int, index: Operand) -> Operand:
    selection = by_slice(table, dim, index)
    return _read(plan, table, selection, table.sizes and selection.sizes)


def lower_index(plan: PlanBuilder, table: Operand, indices: Subscripts) -> Operand:
    if mask := mask_among(plan, table, indices):
        if plan.expressions is not None or not mask.keeps_order_of(table):
            raise Decline("the result of the mask would not be contiguous")
        return plan_masked_read(plan, table, mask)
    selection = by_subscript(table, [each and plan.on_device(each) for each in indices])
    strides = subscript_strides(table, selection, plan.device.type == "cuda")
    return _read(plan, table, selection, selection.sizes, strides)


def lower_masked_select(plan: PlanBuilder, table: Operand, mask: Operand) -> Operand:
    if mask.dtype != torch.bool:
        raise Decline("the mask is not bool")
    sizes = broadcast_sizes([with_a_dim(table), mask])
    return plan_masked_read(plan, table.expanded(sizes), Mask(mask.expanded(sizes), 0))


def _read(
    plan: PlanBuilder,
    table: Operand,
    selection: Selection,
    sizes: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> Operand:
    output = plan.output(sizes, table.dtype, strides)
    if plan.expressions is not None:
        describe_read(plan, table, selection, output)
    elif 0 not in sizes:
        plan.visits_only(table, math.prod(sizes))
        plan_read(plan, selection.indexing(table, output, is_read=True))
    return output
