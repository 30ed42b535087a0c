"""ATen's ops that read, write or add to a tensor by an index."""

import math
import operator
import sys
from collections.abc import Sequence

import torch

from ...core.dtypes import COMMON, COMPLEX, FLOAT8, FLOATS
from ...core.integers import gcd
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder, Scalar
from ...core.record import Op
from ...core.strides import broadcastable_to, broadcasted_stride
from ..copy.plan import plan_contiguous
from . import tolerance
from .plan import plan_read, plan_sum, plan_write
from .problem import Indexing
from .selection import Selection, by_element, by_slice, by_subscript, with_a_dim
from .subscript_strides import subscript_strides

Subscripts = Sequence[Operand | None]

UNMEASURED = "this torch adds rows by a new kernel, which ours has not been measured against"

_ADDED = *FLOATS, torch.int32, torch.int64


def _lower_gather(plan: PlanBuilder, table: Operand, dim: int, index: Operand, _: bool) -> Operand:
    return _read(plan, table, by_element(table, dim, index), index.sizes)


def _lower_index_select(plan: PlanBuilder, table: Operand, dim: int, index: Operand) -> Operand:
    selection = by_slice(table, dim, index)
    return _read(plan, table, selection, table.sizes and selection.sizes)


def _lower_index(plan: PlanBuilder, table: Operand, indices: Subscripts) -> Operand:
    selection = by_subscript(table, indices)
    return _read(plan, table, selection, selection.sizes, subscript_strides(table, selection))


def _read(
    plan: PlanBuilder,
    table: Operand,
    selection: Selection,
    sizes: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> Operand:
    output = plan.output(sizes, table.dtype, strides)
    if 0 not in sizes:
        plan.visits_only(table, math.prod(sizes))
        plan_read(plan, selection.indexing(table, output, is_read=True))
    return output


def _lower_scatter(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand | Scalar
) -> Operand:
    selection = by_element(table, dim, index)
    if isinstance(source, Operand):
        return _write(plan, table, selection, _covering(source, table, selection))
    # All writes are alike, so it does not matter which is the last.
    value = plan.read(source, table.dtype)
    result, problem = _begin_update(plan, table, selection, None)
    if problem:
        plan_write(plan, problem, value)
    return result


def _lower_scatter_add(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand
) -> Operand:
    selection = by_element(table, dim, index)
    return _add(plan, table, selection, _covering(source, table, selection))


def _lower_index_add(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand, alpha: Scalar
) -> Operand:
    selection, dtype = by_slice(table, dim, index), table.dtype
    if alpha.kind is not int and not (alpha.kind is float and dtype.is_floating_point):
        raise Decline("alpha is of another kind than the input")
    # It is used in the accumulator's type. ATen's atomics round it to the table's first.
    wide = dtype if dtype.itemsize >= 4 else torch.float32
    word = plan.read(alpha, wide if plan.deterministic else dtype, wide)
    return _add(plan, table, selection, _matching(source, table, selection), word)


def _lower_index_copy(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand
) -> Operand:
    selection = by_slice(table, dim, index)
    if index.dtype != torch.int64:
        raise Decline("the index is not int64")
    return _write(plan, table, selection, _matching(source, table, selection))


def _lower_index_put(
    plan: PlanBuilder, table: Operand, indices: Subscripts, values: Operand, adds: bool, _: bool
) -> Operand:
    selection = by_subscript(table, indices)
    _check_dtype(values, table)
    if not broadcastable_to(values.sizes, selection.sizes):
        raise Decline("the values do not broadcast to what is indexed")
    source = values.view(selection.sizes, broadcasted_stride(*values[:2], selection.sizes))
    if adds and table.dtype not in _ADDED + COMPLEX:
        raise Decline(f"sums of {table.dtype} are not supported")
    return (_add if adds else _write)(plan, table, selection, source)


def _write(plan: PlanBuilder, table: Operand, selection: Selection, source: Operand) -> Operand:
    result, problem = _begin_update(plan, table, selection, source)
    if problem and plan.deterministic:
        raise Decline("writes to one element would race in deterministic mode")
    if problem:
        plan_write(plan, problem)
    return result


def _add(
    plan: PlanBuilder,
    table: Operand,
    selection: Selection,
    source: Operand,
    alpha: int | None = None,
) -> Operand:
    repeatable = selection.is_subscript or plan.deterministic
    may_yield = plan.device.has_bulk_scatter_add and not repeatable and not plan.force
    if may_yield and _adds_whole_rows(table, selection, source):
        raise Decline(UNMEASURED)
    result, problem = _begin_update(plan, table, selection, source)
    # On a GPU ATen's deterministic sums all go through `index_put`, and wrap as it does.
    if problem and plan.deterministic and plan.device.type == "cuda":
        problem = problem._replace(wraps=True)
    if problem:
        plan_sum(plan, problem, alpha, repeatable)
    return result


def _adds_whole_rows(table: Operand, selection: Selection, source: Operand) -> bool:
    """Along the first dim, by one index for each, and in aligned vectors of floats."""
    sizes = selection.sizes
    if selection.dim or len(sizes) < 2 or 0 in sizes or not table.dtype.is_floating_point:
        return False
    row_sizes, by_index = sizes[1:], zip(sizes[1:], selection.index_strides[1:], strict=True)
    return not any(size > 1 and stride for size, stride in by_index) and all(
        each.view(row_sizes, each.strides[1:]).is_contiguous
        and gcd(each.alignment, gcd(each.steps[0], math.prod(row_sizes)) * each.itemsize)
        == VECTOR_BYTES
        for each in (table, source)
    )


def _begin_update(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand | None
) -> tuple[Operand, Indexing | None]:
    """The result, which is a copy of the table unless in place, and its indexed writes, if any."""
    if plan.deterministic and not (table.sizes and selection.indices.sizes):
        # On a GPU ATen then goes through `index_put`, which refuses some of these.
        raise Decline("a tensor has no dims in deterministic mode")
    result = plan.update(table) if plan.in_place else plan_contiguous(plan, table)
    if plan.in_place:
        plan.visits_only(table, math.prod(selection.sizes))
    return result, None if 0 in selection.sizes else selection.indexing(result, source)


def _check_dtype(source: Operand, table: Operand) -> None:
    if source.dtype != table.dtype:
        raise Decline("the source has another dtype")


def _covering(source: Operand, table: Operand, selection: Selection) -> Operand:
    _check_dtype(source, table)
    given, sizes = with_a_dim(source).sizes, selection.sizes
    if 0 not in sizes and (len(sizes) != len(given) or any(map(operator.gt, sizes, given))):
        raise Decline("the source does not cover the index")
    return source


def _matching(source: Operand, table: Operand, selection: Selection) -> Operand:
    _check_dtype(source, table)
    if source.sizes != (table.sizes and selection.sizes):
        raise Decline("the source does not have the shape of what is indexed")
    return source


def _example_index(like: torch.Tensor, *indices: int) -> torch.Tensor:
    return torch.tensor(indices, device=like.device)


GATHER = Op(
    name="gather",
    overloads=("gather", "gather.out"),
    dtypes=COMMON,
    lower=_lower_gather,
    reached_by=("`torch.gather`", "`torch.take_along_dim`", "the backward of scatter"),
    example=lambda x: x.gather(2, x.argsort(2)),
)

INDEX_SELECT = Op(
    name="index_select",
    overloads=("index_select", "index_select.out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index_select,
    reached_by=("`torch.index_select`", "`nn.Embedding`", "the backward of `index_add`"),
    example=lambda x: x.index_select(1, _example_index(x, 2, 0, 2)),
)

INDEX = Op(
    name="index",
    overloads=("index.Tensor", "index.Tensor_out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index,
    reached_by=("`x[ids]`", "`x[:, ids]`"),
    example=lambda x: x[:, _example_index(x, -1, 0)],
)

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
    scalars=("value",),
    tolerance=tolerance.of_scatter,
)

SCATTER_ADD = Op(
    name="scatter_add",
    overloads=("scatter_add", "scatter_add_", "scatter_add.out"),
    dtypes=(*_ADDED, *COMPLEX),
    lower=_lower_scatter_add,
    reached_by=("`torch.scatter_add`", "the backward of `gather`"),
    example=lambda x: x.scatter_add(2, x.argsort(2) // 2, x),
    tolerance=tolerance.of_scatter_add,
)

INDEX_ADD = Op(
    name="index_add",
    overloads=("index_add", "index_add_", "index_add.out"),
    dtypes=_ADDED,
    lower=_lower_index_add,
    reached_by=("`torch.index_add`", "the backward of `index_select`"),
    example=lambda x: x.index_add(0, _example_index(x, 1, 1), x, alpha=2),
    scalars=("alpha",),
    tolerance=tolerance.of_index_add,
    delegate="scatter_add",
)

INDEX_COPY = Op(
    name="index_copy",
    overloads=("index_copy", "index_copy_", "index_copy.out"),
    dtypes=COMMON,
    lower=_lower_index_copy,
    reached_by=("`torch.index_copy`",),
    example=lambda x: x.index_copy(0, _example_index(x, 1, 0), -x),
    tolerance=tolerance.of_index_copy,
)

INDEX_PUT = Op(
    name="index_put",
    overloads=("_index_put_impl_",),  # every form of `index_put` ends in this one
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index_put,
    reached_by=("`x[ids] = v`", "`torch.index_put`", "the backward of `x[ids]`"),
    example=lambda x: x.index_put((_example_index(x, -1, 1),), x, accumulate=True),
    tolerance=tolerance.of_index_put,
    free_plans=sys.maxsize,  # its sums repeat, so a call's bits must not depend on earlier calls
)
