"""Reads of whole rows, and sums into them, as the expressions of calls that are held back.

In a chain, a graph's messages go from one table to another and are never written.
"""

import torch

from ...core.operand import SECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder, Scalar
from ..expressions.building import added_to_rows, chosen_rows
from ..expressions.nodes import Expression, Load, Node, Number, RowIndex, Store
from ..expressions.plan import plan_expression
from .atomics import SERIAL_ENTRIES
from .selection import Selection

# Atomics to fewer rows would wait for each other. Alone, such sums are first made on chip.
_FEWEST_ROWS_FOR_ATOMICS = 1024


def rows_of(table: Operand, selection: Selection) -> tuple[Operand, RowIndex]:
    """Return the table with the selection's sizes, and the index that chooses its rows."""
    sizes = selection.sizes
    if len(selection.indices) > 1 or len(sizes) < 2 or 0 in sizes + table.sizes:
        raise Decline("the call has several indices, or no rows")
    chosen = table.view(sizes, selection.fixed_strides(table.strides))
    index = selection.indices[0].view(sizes, tuple(selection.index_strides[0]))
    (dim,) = selection.dims
    if chosen.steps[-1] != 1 or index.steps[-1]:
        raise Decline("the index does not choose contiguous rows")
    return chosen, RowIndex(Load(index), table.sizes[dim], table.steps[dim], selection.is_subscript)


def describe_read(plan: PlanBuilder, table: Operand, selection: Selection, output: Operand) -> None:
    chosen, rows = _long_rows_of(plan, table, selection)
    plan_expression(plan, Expression("gather", [Store(output, chosen_rows(chosen, rows))]))


def describe_sum(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand, alpha: Scalar | None
) -> Operand:
    """Describe a sum in place. It must be one whose terms ATen adds in no fixed order."""
    chosen, rows = _long_rows_of(plan, table, selection)
    races = not plan.deterministic and selection.sizes[selection.dims[0]] > SERIAL_ENTRIES
    if not (races and plan.in_place and table.dtype is torch.float32):
        raise Decline("the sum is ordered, is not in place, or is not in float32")
    if rows.extent < _FEWEST_ROWS_FOR_ATOMICS:
        raise Decline("the sum has few rows")
    terms: Node = Load(source.view(selection.sizes, source.strides))
    store = added_to_rows(chosen, rows, terms * Number(alpha) if alpha else terms)
    plan_expression(plan, Expression("scatter", [store]))
    return plan.update(table)


def _long_rows_of(
    plan: PlanBuilder, table: Operand, selection: Selection
) -> tuple[Operand, RowIndex]:
    chosen, rows = rows_of(table, selection)
    if (
        plan.on_host
        or table.dtype is torch.bool
        or chosen.sizes[-1] * table.itemsize < SECTOR_BYTES
    ):
        raise Decline("the index is on the host, or the rows are short or bool")
    return chosen, rows
