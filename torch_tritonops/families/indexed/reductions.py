"""From the arguments of an op that reduces into a table, to its plan: by atomics, on chip, or
sorted."""

import math

import torch

from ...core.device.reducers import MAXIMUM, MEAN, MINIMUM, SIGNED_ZERO_SUM, SUM
from ...core.dtypes import FLOATS
from ...core.integers import gcd
from ...core.loops import volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import BULK_ROWS, Adjustment, Decline, Fill, PlanBuilder, Scalar
from .atomics import SERIAL_ENTRIES, plan_atomic_extremum, plan_atomic_sum
from .held import describe_sum
from .launch import Value
from .on_chip import launch_on_chip, select_on_chip
from .plan import plan_write
from .segmented import Reduction, SegmentedReduction
from .selection import Selection, by_element, by_slice, by_subscript
from .updates import begin_update, covering, matching

ADDED = *FLOATS, torch.int32, torch.int64

_REDUCERS = {"amax": MAXIMUM, "amin": MINIMUM, "mean": MEAN}

# A sort costs as much as reading so many bytes for each entry, and so many in all: by ATen's
# kernel, or by our atomics where those serve.
_SORTED_ENTRY_BYTES, _SORTED_BYTES, _SORTED_BYTES_BESIDE_ATOMICS = 128, 3 * 2**23, 2**27

_UNSORTED_INDICES = 3072  # up to so many, ATen's gradient of an embedding is one kernel

_LOWEST = {
    torch.float32: 0xFF800000_FF800000 - 2**64,
    torch.float64: -(2**52),
    torch.int32: 0x80000000_80000000 - 2**64,
    torch.int64: -(2**63),
}
_HIGHEST = {
    torch.float32: 0x7F800000_7F800000,
    torch.float64: 0x7FF << 52,
    torch.int32: 0x7FFFFFFF_7FFFFFFF,
    torch.int64: 2**63 - 1,
}


def lower_scatter_add(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand
) -> Operand:
    selection = by_element(table, dim, index)
    source = covering(source, table, selection)
    if plan.expressions is not None:
        return describe_sum(plan, table, selection, source, None)
    if _has_bulk_kernel(plan, table, selection, source):
        raise Decline(BULK_ROWS)
    return add(plan, table, selection, source)


def lower_index_add(
    plan: PlanBuilder, table: Operand, dim: int, index: Operand, source: Operand, alpha: Scalar
) -> Operand:
    selection, dtype = by_slice(table, dim, index), table.dtype
    if alpha.kind is not int and not (alpha.kind is float and dtype.is_floating_point):
        raise Decline("alpha is of another kind than the input")
    # It is used in the accumulator's type. ATen's atomics round it to the table's first.
    wide = dtype if dtype.itemsize >= 4 else torch.float32
    source = matching(source, table, selection)
    if plan.expressions is not None:
        return describe_sum(plan, table, selection, source, alpha)
    checks = [Adjustment.DECLINE_ONE] * _has_bulk_kernel(plan, table, selection, source)
    word = plan.read(alpha, *checks, wide if plan.deterministic else dtype, wide)
    return add(plan, table, selection, source, word, in_order=_is_serial(table, selection))


def lower_scatter_reduce(
    plan: PlanBuilder,
    table: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    reduce: str,
    keeps: bool,
) -> Operand:
    selection = by_element(table, dim, index)
    source = covering(source, table, selection)
    plan.correct_if(reduce == "mean" and _outnumbers_dtype(table, selection, keeps))
    if plan.deterministic and reduce == "mean":
        plan.reorder()
        selection = _as_aten_wraps(plan, selection)
    if reduce == "sum":
        return add(plan, table, selection, source, keeps=keeps)
    return _reduce(plan, table, selection, source, reduce, keeps)


def lower_index_reduce(
    plan: PlanBuilder,
    table: Operand,
    dim: int,
    index: Operand,
    source: Operand,
    reduce: str,
    keeps: bool,
) -> Operand:
    selection = by_slice(table, dim, index)
    source = matching(source, table, selection)
    plan.correct_if(reduce == "mean" and _outnumbers_dtype(table, selection, keeps))
    if plan.must_report_races:
        raise Decline("ATen raises or warns in deterministic mode")
    if reduce == "mean" and _is_serial(table, selection):
        plan.reorder()
    return _reduce(plan, table, selection, source, reduce, keeps)


def lower_embedding_backward(
    plan: PlanBuilder, gradient: Operand, index: Operand, rows: int, padding: int, averages: bool
) -> Operand:
    if gradient.sizes[:-1] != index.sizes or not gradient.sizes or rows < 0:
        raise Decline("the gradient does not have a row for each index")
    if math.prod(index.sizes) <= _UNSORTED_INDICES and not averages and not plan.force:
        raise Decline("ATen is faster for an embedding's gradient with few indices")
    result = plan.output((rows, gradient.sizes[-1]), gradient.dtype)
    selection = by_subscript(result, [index])._replace(is_subscript=False)
    plan.add(Fill(result.slot, 0))
    if 0 not in gradient.sizes:
        problem = selection.indexing(result, gradient).in_writing_order()
        skipped = padding if 0 <= padding < rows else None
        reduction = Reduction(MEAN if averages else SUM, False, None, skipped)
        SegmentedReduction(plan, problem, reduction).add_steps()
    return result


def add(
    plan: PlanBuilder,
    table: Operand,
    selection: Selection,
    source: Operand,
    alpha: int | None = None,
    keeps: bool = True,
    in_order: bool = False,
) -> Operand:
    """Plan an indexed sum.

    `alpha` is the scalar word that scales the source. Unless it `keeps` them, the table's chosen
    elements start from 0. With `in_order` the few atomics to each element do not race.
    """
    repeatable = selection.is_subscript or plan.deterministic
    selection = _as_aten_wraps(plan, selection)
    is_unordered = not (repeatable or in_order)
    if keeps and is_unordered and (result := _add_on_chip(plan, table, selection, source, alpha)):
        return result
    result, problem = begin_update(plan, table, selection, source)
    if not problem:
        return result
    if not keeps:
        plan_write(plan, selection.indexing(result, None), Value(0))
    problem = problem.in_writing_order().in_elements_of(table.dtype.to_real())
    if repeatable and problem.target.dtype in FLOATS:  # integers add up to the same in any order
        plan.reorder()  # ours is a tree, and ATen's a chain
        ordered = SegmentedReduction(plan, problem, Reduction(SIGNED_ZERO_SUM, True, alpha))
        if not plan.force:
            ordered.decline_if_slower()
        ordered.add_steps()
    else:
        plan_atomic_sum(plan, problem, result, alpha, in_order)
    return result


def _add_on_chip(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand, alpha: int | None
) -> Operand | None:
    """Plan a sum in shared memory if it suits.

    That writes whole rows, so where those are all of the table, the table need not be copied first.
    """
    if 0 in selection.sizes:
        return None
    like = table if plan.in_place else table.dense_view(table.sizes)
    if not (choice := select_on_chip(selection.indexing(like, source).in_writing_order())):
        return None
    covered = volume(choice.rows) * choice.repeats.size * table.sizes[selection.dims[0]]
    writes_all = choice.owns_rows and covered == math.prod(table.sizes)
    if writes_all and not plan.in_place and table.is_contiguous:
        result, initial = plan.output(table.sizes, table.dtype), table
    else:
        result = initial = begin_update(plan, table, selection, source)[0]
    plan.add(launch_on_chip(selection.indexing(result, source), choice, initial, alpha))
    return result


def _reduce(
    plan: PlanBuilder,
    table: Operand,
    selection: Selection,
    source: Operand,
    reduce: str,
    keeps: bool,
) -> Operand:
    reducer = _REDUCERS.get(reduce)
    if not reducer or (reducer is MEAN and table.dtype not in FLOATS):
        raise Decline("the reduction is not supported")
    result, problem = begin_update(plan, table, selection, source)
    if not problem:
        return result
    problem = problem.in_writing_order()
    ordered = SegmentedReduction(plan, problem, Reduction(reducer, keeps))
    has_atomics = reducer is not MEAN and table.itemsize >= 4
    least = _SORTED_BYTES_BESIDE_ATOMICS if has_atomics else _SORTED_BYTES
    is_large = volume(problem.loops) * table.itemsize >= least
    repays_sort = is_large and ordered.entry_bytes >= _SORTED_ENTRY_BYTES and problem.stride > 1
    if has_atomics and not repays_sort:
        if not keeps:
            start = Value((_LOWEST if reducer is MAXIMUM else _HIGHEST)[table.dtype])
            plan_write(plan, selection.indexing(result, None), start)
        plan_atomic_extremum(plan, problem, reducer is MAXIMUM)
    elif repays_sort or plan.force:
        ordered.add_steps()
    else:
        raise Decline("ATen is as fast for a small or narrow reduction that would need a sort")
    return result


def _as_aten_wraps(plan: PlanBuilder, selection: Selection) -> Selection:
    """Return the selection with ATen's treatment of negative indices.

    On a GPU ATen's deterministic sums all go through `index_put`, and wrap as it does.
    """
    is_by_index_put = plan.deterministic and plan.device.type == "cuda"
    return selection._replace(is_subscript=True) if is_by_index_put else selection


def _is_serial(table: Operand, selection: Selection) -> bool:
    """Return whether there are so few slices that ATen's atomics do not race."""
    return table.dtype in FLOATS and selection.sizes[selection.dims[0]] <= SERIAL_ENTRIES


def _outnumbers_dtype(table: Operand, selection: Selection, keeps: bool) -> bool:
    """Return whether a mean may have more terms than ATen can count.

    It adds ones in the table's dtype, and in bfloat16 256 + 1 is 256.
    """
    if table.dtype not in FLOATS or 0 in selection.sizes:
        return False
    return selection.sizes[selection.dims[0]] + keeps > int(2 / torch.finfo(table.dtype).eps)


def _has_bulk_kernel(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand
) -> bool:
    """Return whether to leave a sum to ATen's kernel for whole rows.

    That adds along the first dim, by a contiguous index, in aligned vectors of floats.
    """
    sizes = selection.sizes
    if not plan.device.has_bulk_scatter_add or plan.deterministic or plan.force:
        return False
    if selection.dims[0] or len(sizes) < 2 or 0 in sizes or not table.dtype.is_floating_point:
        return False
    if selection.index_strides[0][0] != 1:
        return False
    row_sizes, by_index = sizes[1:], zip(sizes[1:], selection.index_strides[0][1:], strict=True)
    return not any(size > 1 and stride for size, stride in by_index) and all(
        each.view(row_sizes, each.strides[1:]).is_contiguous
        and gcd(each.alignment, gcd(each.steps[0], math.prod(row_sizes)) * each.itemsize)
        == VECTOR_BYTES
        for each in (table, source)
    )
