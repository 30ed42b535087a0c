"""What the ops that change a table have in common: their checks, and their result."""

import math
import operator

from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder, Scalar
from ..expressions.plan import plan_contiguous
from .problem import Indexing
from .selection import Selection, with_a_dim


def begin_update(
    plan: PlanBuilder, table: Operand, selection: Selection, source: Operand | None
) -> tuple[Operand, Indexing | None]:
    """Return the result, which is a copy of the table unless in place, and its indexed writes, if
    any.
    """
    if plan.deterministic and not (table.sizes and all(each.sizes for each in selection.indices)):
        # On a GPU ATen then goes through `index_put`, which refuses some of these.
        raise Decline("a tensor has no dims in deterministic mode")
    result = plan.update(table) if plan.in_place else plan_contiguous(plan, table)
    if plan.in_place:
        plan.visits_only(table, math.prod(selection.sizes))
    return result, None if 0 in selection.sizes else selection.indexing(result, source)


def check_dtype(source: Operand | Scalar, table: Operand) -> None:
    if source.dtype != table.dtype:
        raise Decline("the source has another dtype")


def covering(source: Operand, table: Operand, selection: Selection) -> Operand:
    check_dtype(source, table)
    given, sizes = with_a_dim(source).sizes, selection.sizes
    if 0 not in sizes and (len(sizes) != len(given) or any(map(operator.gt, sizes, given))):
        raise Decline("the source does not cover the index")
    return source


def matching(source: Operand, table: Operand, selection: Selection) -> Operand:
    check_dtype(source, table)
    if source.sizes != (table.sizes and selection.sizes):
        raise Decline("the source does not have the shape of what is indexed")
    return source
