"""Ops that write or add to a tensor by an index. Unless in place, they copy it first."""

from collections.abc import Sequence
from typing import Any

import torch

from ..layout import Layout
from ..plans.copy import plan_copy
from ..plans.indexing import Indexing, Slots
from ..plans.ordered import OrderedSum
from ..plans.plan import Decline, Destination, Plan, Request
from ..plans.scatter import launch_atomic_sum, launch_scatter
from ..shapes import broadcastable_to, broadcasted_stride
from . import leeway
from .dtypes import COMMON, COMPLEX, FLOAT8, FLOATS, SUMMANDS, element_bytes
from .indexed import Selection, by_element, by_slice, by_subscript, with_a_dim
from .record import Op, Operand

_ADDED = *FLOATS, torch.int32, torch.int64


def _lower_scatter(request: Request, table: Operand, dim: int, index: Operand, source: Any) -> Plan:
    selection = by_element(table, dim, index)
    if isinstance(source, Operand):
        return _write(request, table, selection, _covering(source, table, selection))
    value = element_bytes(source, table.dtype)
    plan, indexing = _begin(request, table, selection, None)
    return _then(plan, launch_scatter(indexing, value, request)) if indexing else plan


def _lower_scatter_add(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand
) -> Plan:
    selection = by_element(table, dim, index)
    return _add(request, table, selection, _covering(source, table, selection))


def _lower_index_add(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand, alpha: Any
) -> Plan:
    selection = by_slice(table, dim, index)
    if type(alpha) is not int and not (type(alpha) is float and table.dtype.is_floating_point):
        raise Decline("alpha is of another kind than the input")
    return _add(request, table, selection, _matching(source, table, selection), alpha)


def _lower_index_copy(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand
) -> Plan:
    selection = by_slice(table, dim, index)
    if index.dtype != torch.int64:
        raise Decline("the index is not int64")
    return _write(request, table, selection, _matching(source, table, selection))


def _lower_index_put(
    request: Request,
    table: Operand,
    indices: Sequence[Operand | None],
    values: Operand,
    accumulate: bool,
    _: bool,
) -> Plan:
    selection, layout = by_subscript(table, indices), _layout_of(values, table)
    if not broadcastable_to(layout.sizes, selection.sizes):
        raise Decline("the values do not broadcast to what is indexed")
    source = layout._replace(strides=broadcasted_stride(*layout[:2], selection.sizes))
    if not accumulate:
        return _write(request, table, selection, source, wraps=True)
    if table.dtype not in _ADDED + COMPLEX:
        raise Decline(f"sums of {table.dtype} are not supported")
    return _add(request, table, selection, source, subscripted=True)


def _layout_of(source: Operand, table: Operand) -> Layout:
    if source.dtype != table.dtype:
        raise Decline("the source has another dtype")
    return source.layout


def _covering(source: Operand, table: Operand, selection: Selection) -> Layout:
    layout, sizes = with_a_dim(_layout_of(source, table)), selection.sizes
    if 0 not in sizes and (
        len(sizes) != len(layout.sizes) or any(map(int.__gt__, sizes, layout.sizes))
    ):
        raise Decline("the source does not cover the index")
    return layout


def _matching(source: Operand, table: Operand, selection: Selection) -> Layout:
    if _layout_of(source, table).sizes != (table.layout.sizes and selection.sizes) or (
        not table.layout.sizes and selection.sizes != (1,)
    ):
        raise Decline("the source does not have the shape of what is indexed")
    return with_a_dim(source.layout)


def _write(
    request: Request, table: Operand, selection: Selection, source: Layout, wraps: bool = False
) -> Plan:
    plan, indexing = _begin(request, table, selection, source, wraps)
    if indexing is None:
        return plan
    if request.deterministic:
        raise Decline("writes to one element would race in deterministic mode")
    return _then(plan, launch_scatter(indexing, None, request))


def _add(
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
    inputs, layout = 2 + (source is not None), table.layout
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


def _then(plan: Plan, *launches: Any) -> Plan:
    return plan._replace(launches=plan.launches + launches)


def _ids(like: torch.Tensor, *indices: int) -> torch.Tensor:
    return torch.tensor(indices, device=like.device)


SCATTER = Op(
    name="scatter",
    overloads=(
        *("scatter.src", "scatter_.src", "scatter.src_out"),
        *("scatter.value", "scatter_.value", "scatter.value_out"),
    ),
    dtypes=COMMON,
    lower=_lower_scatter,
    reached_by=("`torch.scatter` without `reduce`", "the backward of `topk` and `sort`"),
    example=lambda x: x.scatter(2, x.argsort(2), -x),
    leeway=leeway.of_scatter,
)

SCATTER_ADD = Op(
    name="scatter_add",
    overloads=("scatter_add", "scatter_add_", "scatter_add.out"),
    dtypes=(*_ADDED, *COMPLEX),
    lower=_lower_scatter_add,
    reached_by=("`torch.scatter_add`", "the backward of `gather`"),
    example=lambda x: x.scatter_add(2, x.argsort(2) // 2, x),
    leeway=leeway.of_scatter_add,
)

INDEX_ADD = Op(
    name="index_add",
    overloads=("index_add", "index_add_", "index_add.out"),
    dtypes=_ADDED,
    lower=_lower_index_add,
    reached_by=("`torch.index_add`", "the backward of `index_select`"),
    example=lambda x: x.index_add(0, _ids(x, 1, 1), x, alpha=2),
    leeway=leeway.of_index_add,
)

INDEX_COPY = Op(
    name="index_copy",
    overloads=("index_copy", "index_copy_", "index_copy.out"),
    dtypes=COMMON,
    lower=_lower_index_copy,
    reached_by=("`torch.index_copy`",),
    example=lambda x: x.index_copy(0, _ids(x, 1, 0), -x),
    leeway=leeway.of_index_copy,
)

INDEX_PUT = Op(
    name="index_put",
    overloads=("_index_put_impl_",),  # every form of `index_put` ends in this one
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index_put,
    reached_by=("`x[ids] = v`", "`torch.index_put`", "the backward of `x[ids]`"),
    example=lambda x: x.index_put((_ids(x, -1, 1),), x, accumulate=True),
    leeway=leeway.of_index_put,
)
