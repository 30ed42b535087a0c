"""Ops that write or add to a tensor by an index."""

from collections.abc import Sequence
from typing import Any

import torch

from ..layout import Layout
from ..plans.plan import Decline, Plan, Request
from ..shapes import broadcastable_to, broadcasted_stride
from . import leeway
from .dtypes import COMMON, COMPLEX, FLOAT8, FLOATS
from .indexed import Selection, by_element, by_slice, by_subscript, with_a_dim
from .record import Op, Operand, example_index
from .updates import plan_fill, plan_sum, plan_write

_ADDED = *FLOATS, torch.int32, torch.int64


def _lower_scatter(request: Request, table: Operand, dim: int, index: Operand, source: Any) -> Plan:
    selection = by_element(table, dim, index)
    if isinstance(source, Operand):
        return plan_write(request, table, selection, _covering(source, table, selection))
    return plan_fill(request, table, selection, source)


def _lower_scatter_add(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand
) -> Plan:
    selection = by_element(table, dim, index)
    return plan_sum(request, table, selection, _covering(source, table, selection))


def _lower_index_add(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand, alpha: Any
) -> Plan:
    selection = by_slice(table, dim, index)
    if type(alpha) is not int and not (type(alpha) is float and table.dtype.is_floating_point):
        raise Decline("alpha is of another kind than the input")
    return plan_sum(request, table, selection, _matching(source, table, selection), alpha)


def _lower_index_copy(
    request: Request, table: Operand, dim: int, index: Operand, source: Operand
) -> Plan:
    selection = by_slice(table, dim, index)
    if index.dtype != torch.int64:
        raise Decline("the index is not int64")
    return plan_write(request, table, selection, _matching(source, table, selection))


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
        return plan_write(request, table, selection, source, wraps=True)
    if table.dtype not in _ADDED + COMPLEX:
        raise Decline(f"sums of {table.dtype} are not supported")
    return plan_sum(request, table, selection, source, subscripted=True)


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
    if _layout_of(source, table).sizes != (table.layout.sizes and selection.sizes):
        raise Decline("the source does not have the shape of what is indexed")
    return with_a_dim(source.layout)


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
    example=lambda x: x.index_add(0, example_index(x, 1, 1), x, alpha=2),
    leeway=leeway.of_index_add,
)

INDEX_COPY = Op(
    name="index_copy",
    overloads=("index_copy", "index_copy_", "index_copy.out"),
    dtypes=COMMON,
    lower=_lower_index_copy,
    reached_by=("`torch.index_copy`",),
    example=lambda x: x.index_copy(0, example_index(x, 1, 0), -x),
    leeway=leeway.of_index_copy,
)

INDEX_PUT = Op(
    name="index_put",
    overloads=("_index_put_impl_",),  # every form of `index_put` ends in this one
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index_put,
    reached_by=("`x[ids] = v`", "`torch.index_put`", "the backward of `x[ids]`"),
    example=lambda x: x.index_put((example_index(x, -1, 1),), x, accumulate=True),
    leeway=leeway.of_index_put,
)
