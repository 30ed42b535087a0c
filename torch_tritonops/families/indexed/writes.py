"""From the arguments of an op that writes to a table, to its plan."""

import torch

from ...core.dtypes import COMPLEX
from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder, Scalar
from ...core.strides import broadcastable_to
from .launch import Value
from .masks import mask_among, plan_masked_write
from .plan import decline_scattered_writes, plan_write
from .reductions import ADDED, add
from .selection import Selection, Subscripts, by_element, by_slice, by_subscript
from .updates import begin_update, check_dtype, covering, matching


def lower_scatter(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand | Scalar
) -> Operand:
    selection = by_element(table, dim, index)
    if isinstance(source, Operand):
        source = covering(source, table, selection)
    return _write(plan, table, selection, source)


def lower_index_copy(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand
) -> Operand:
    selection = by_slice(table, dim, index)
    if index.dtype != torch.int64:
        raise Decline("the index is not int64")
    return _write(plan, table, selection, matching(source, table, selection))


def lower_index_put(
    plan: PlanBuilder,
    table: Operand,
    indices: Subscripts,
    values: Operand | Scalar,
    adds: bool,
    _: bool,
) -> Operand:
    check_dtype(values, table)
    if adds and table.dtype not in ADDED + COMPLEX:
        raise Decline(f"sums of {table.dtype} are not supported")
    mask = mask_among(plan, table, indices)
    if isinstance(values, Scalar) or values.slot in plan.on_host:
        if mask and not adds:
            raise Decline("ATen is as fast for one value under a mask, by `masked_fill`")
        if adds or (isinstance(values, Operand) and values.sizes):
            raise Decline("the values are on the host")
    if mask and isinstance(values, Operand):
        return plan_masked_write(plan, table, mask, values, adds)

    selection = by_subscript(table, [each and plan.on_device(each) for each in indices])
    if isinstance(values, Scalar):
        return _write(plan, table, selection, values)
    if not broadcastable_to(values.sizes, selection.sizes):
        raise Decline("the values do not broadcast to what is indexed")
    source = plan.on_device(values).expanded(selection.sizes)
    return (add if adds else _write)(plan, table, selection, source)


def _write(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand | Scalar
) -> Operand:
    if isinstance(source, Scalar):
        value, tensor = Value(plan.read(source, table.dtype), is_scalar=True), None
    else:
        value, tensor = None, source
    result, problem = begin_update(plan, table, selection, tensor)
    if not problem:
        return result
    # Where all writes are alike, it does not matter which is the last.
    if tensor and plan.deterministic:
        raise Decline("writes to one element would race in deterministic mode")
    if not plan.force:
        decline_scattered_writes(problem, plan.device)
    plan_write(plan, problem, value)
    return result
