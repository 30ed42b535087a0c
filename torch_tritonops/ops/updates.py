"""The plan of a valid indexed write: a copy of the table unless in place, and then the update."""

from typing import Any

import torch

from ..layout import Layout
from ..plans.copy import plan_copy
from ..plans.indexing import Indexing, Slots
from ..plans.ordered import OrderedSum
from ..plans.plan import Decline, Destination, Launch, Plan, Request
from ..plans.scatter import launch_atomic_sum, launch_scatter
from .dtypes import SUMMANDS, element_bytes
from .indexed import Selection, with_a_dim
from .record import Operand


def plan_write(
    request: Request, table: Operand, selection: Selection, source: Layout, wraps: bool = False
) -> Plan:
    plan, indexing = _begin(request, table, selection, source, wraps)
    if indexing is None:
        return plan
    if request.deterministic:
        raise Decline("writes to one element would race in deterministic mode")
    return _then(plan, launch_scatter(indexing, None, request))


def plan_fill(request: Request, table: Operand, selection: Selection, value: Any) -> Plan:
    """All writes are alike, so it does not matter which is the last."""
    element = element_bytes(value, table.dtype)
    plan, indexing = _begin(request, table, selection, None)
    return _then(plan, launch_scatter(indexing, element, request)) if indexing else plan


def plan_sum(
    request: Request,
    table: Operand,
    selection: Selection,
    source: Layout,
    alpha: float = 1,
    subscripted: bool = False,
) -> Plan:
    # On a GPU ATen's deterministic sums all go through `index_put`, and wrap as it does.
    repeatable = subscripted or request.deterministic
    wraps = subscripted or (request.deterministic and not request.interpreted)
    plan, indexing = _begin(request, table, selection, source, wraps)
    factor = _factor(alpha, table.dtype.to_real(), rounded=not repeatable)
    if indexing is None:
        return plan
    summand = SUMMANDS[table.dtype]
    # Integers add up to the same in any order. The interpreter has no atomics for bfloat16.
    ordered = repeatable and not summand.name.startswith("i")
    if ordered or (request.interpreted and summand.name == "bf16"):
        total = OrderedSum(indexing, summand, request)
        if ordered and not request.force:
            total.decline_if_slower()
        launches, scratch = total.steps(factor)
        return _then(plan._replace(scratch=scratch, sort_after=len(plan.launches) + 1), *launches)
    launches, scratch = launch_atomic_sum(indexing, summand, factor, request)
    return _then(plan._replace(scratch=scratch), *launches)


def _factor(alpha: float, dtype: torch.dtype, rounded: bool) -> int:
    """The bits of `alpha` in the accumulator's type. ATen's atomics round it to `dtype` first."""
    wide = dtype if dtype.itemsize >= 4 else torch.float32
    element = element_bytes(alpha, dtype if rounded else wide, wide)
    return int.from_bytes(element, "little", signed=True)


def _begin(
    request: Request,
    table: Operand,
    selection: Selection,
    source: Layout | None,
    wraps: bool = False,
) -> tuple[Plan, Indexing | None]:
    """The plan up to the indexed writes, and what those are, if any."""
    if request.deterministic and not (table.layout.sizes and selection.chooser.layout.sizes):
        # On a GPU ATen then goes through `index_put`, which refuses some of these.
        raise Decline("a tensor has no dims in deterministic mode")
    inputs, layout = 2 + (source is not None), table.layout
    # The slots are the table, the index, the source if there is one, and the result if it is apart.
    if request.destination is Destination.SELF:
        if not layout.is_injective:
            raise Decline("the input may overlap itself")
        plan, slots = Plan(layout.sizes, layout.strides, ()), Slots(2, 0, 1, inputs)
    else:
        plan, slots = plan_copy(layout, request, inputs), Slots(2, inputs, 1, inputs + 1)
        layout = Layout(plan.sizes, plan.strides, layout.itemsize, request.output_alignment)
    if 0 in selection.sizes:
        return plan, None
    layout = with_a_dim(layout)
    fixed = selection.fixed_strides(layout.strides)
    source = source or layout._replace(strides=tuple(fixed))  # a value allows what the table does
    alignment = min(source.alignment, layout.alignment)
    return plan, selection.indexing(layout, (source.strides, fixed), alignment, slots, wraps)


def _then(plan: Plan, *launches: Launch) -> Plan:
    return plan._replace(launches=plan.launches + launches)
