"""The kernels of an expression that reduces: one for all of it if that can be, and else stages.

One kernel will do where the registers hold a row, or where L2 holds it until it is read again.
Otherwise each axis gets a stage, which stores the few values that the rest needs of its totals, and
a last pass stores the large results.
"""

import math
from collections.abc import Sequence

import torch

from ....core.operand import VECTOR_BYTES, Operand
from ....core.plan import PlanBuilder
from ....core.strides import ordered_stride
from ..kernels.statistics import SUM
from ..nodes import (
    Address,
    Apply,
    Axis,
    Expression,
    Load,
    Node,
    Position,
    Reduce,
    Store,
    collapsed,
    fastest_dims,
    first_along,
    memory_order,
    nodes_under,
    resolved,
)
from .order import Order, select_order
from .pointwise import plan_pointwise
from .rows_launch import (
    Stage,
    launch_in_one_step,
    launch_in_steps,
    launch_with_column_sums,
    widening_of,
)
from .rows_tiles import can_reread, layout_for, select_pass, select_row_steps

SHORTEST_HELD = 16
"""A value is worth holding, or a sum worth its own stage, along so many elements or more."""


def needs_rows(expression: Expression) -> bool:
    """Return whether it reduces, needs positions, or computes on what a broadcast repeats."""
    sizes = expression.stores[0].operand.sizes
    nodes = nodes_under([each.value for each in expression.stores], {})
    if any(isinstance(each, (Reduce, Position, Address)) for each in nodes):
        return True
    large: set[Node] = set()
    for node in nodes:
        if large.intersection(node.arguments) or (
            isinstance(node, Load) and node.operand.sizes == sizes
        ):
            large.add(node)
    return any(isinstance(each, Apply) and each not in large for each in nodes)


def plan_rows(plan: PlanBuilder, expression: Expression) -> dict[Reduce, list[object]]:
    """Add its launches, and return for each reduction all that the bits of its totals depend on."""
    stages = _Stages(plan, expression.stores)
    stages.plan()
    return stages.orders


class _Stages:
    def __init__(self, plan: PlanBuilder, stores: Sequence[Store]) -> None:
        self._plan, self._device = plan, plan.device
        self._stores = list(stores)  # those that no kernel makes yet
        self._replaced: dict[Node, Node] = {}
        self.orders: dict[Reduce, list[object]] = {}  # a merge of shares adds to its reduction's

    def _note(self, reduces: Sequence[Reduce], *facts: object) -> None:
        for each in reduces:
            self.orders.setdefault(each, []).extend(facts)

    def plan(self) -> None:
        axis = None
        while reduces := self._reduces_under([each.value for each in self._stores]):
            if self._plan_at_once(reduces):
                return
            axis = reduces[0].axis
            self._plan_stage(
                [x for x in reduces if x.axis is axis and not self._reduces_under(x.arguments)]
            )
        if self._stores:
            self._plan_pass(axis)

    def _reduces_under(self, roots: Sequence[Node]) -> list[Reduce]:
        return [each for each in nodes_under(roots, self._replaced) if isinstance(each, Reduce)]

    def _order_of(self, reduces: Sequence[Reduce]) -> Order:
        return select_order(reduces[0].axis, sum([len(x.totals) for x in reduces]), self._device)

    def _plan_at_once(self, reduces: list[Reduce]) -> bool:
        """Make all the stores by one kernel, and any sums down its columns by one more."""
        large = [
            each.value for each in self._stores if each.operand.sizes == reduces[-1].axis.like.sizes
        ]
        along = self._reduces_under(large) or reduces * bool(large)
        if not along or any(each.axis is not along[0].axis for each in along):
            return False
        axis = along[0].axis
        columns = [each for each in reduces if each.axis is not axis]
        order = self._order_of([each for each in reduces if each.axis is axis])
        if order.shares > 1:
            return False
        if columns:
            is_planned = self._plan_with_column_sums(axis, order, columns)
            self._note([x for x in reduces if x.axis is axis] * is_planned, order)
            return is_planned
        stage = Stage(axis, self._stores, self._replaced)
        layout = layout_for(stage.problem, order, self._device, stores=True)
        fastest = fastest_dims(axis.like.sizes, [axis.like, stage.problem.lead])
        if len(set(fastest)) > 1:  # its stores would be scattered
            return False
        if order.is_whole:
            launch_in_one_step(self._plan, stage, layout, order)
        elif self._reduces_under(large) and can_reread(stage.problem, layout, self._device):
            launch_in_steps(self._plan, stage, layout, order, False, False)
        else:
            return False
        self._note(reduces, order)
        return True

    def _plan_with_column_sums(self, axis: Axis, order: Order, columns: list[Reduce]) -> bool:
        like, down = axis.like, columns[0].axis
        kept = [dim for dim in range(len(like.sizes)) if dim not in axis.dims]
        are_sums = all(each.statistic is SUM and each.axis is down for each in columns)
        if not (order.is_whole and axis.is_inner and are_sums and kept and list(down.dims) == kept):
            return False
        later = [x for x in self._stores if set(self._reduces_under([x.value])) & set(columns)]
        stores = [each for each in self._stores if not any(each is other for other in later)]
        problem = Stage(axis, stores, self._replaced).problem
        layout = layout_for(problem, order, self._device, stores=True, sums_columns=True)
        split = select_row_steps(problem, layout, self._device)
        partials = self._partials(down, split[0], [torch.float32] * len(columns))
        firsts = [first_along(each, kept) for each in partials]
        shares = list(map(Store, firsts, [each.arguments[0] for each in columns]))
        stage = Stage(axis, stores, self._replaced, shares)
        launch_with_column_sums(self._plan, stage, layout, order, split)
        # Rows are taken in the order of an operand that lies across them, if there is one.
        is_crossed = any(x not in axis.dims for x in fastest_dims(like.sizes, problem.operands))
        self._note(columns, layout.tile.height, split, object() if is_crossed else None)
        self._reduce(self._merged(columns, partials), later, False)
        return True

    def _plan_stage(self, reduces: list[Reduce]) -> None:
        """Make each small store that these reductions allow, and keep what the others need."""
        axis, replaced = reduces[0].axis, self._replaced
        sizes = collapsed(axis.like.sizes, axis.dims)
        nodes = nodes_under([each.value for each in self._stores], replaced)
        small: set[Node] = set(reduces)  # these do not vary along the axis, and can be had now
        new: set[Node] = set(reduces)
        for node in nodes:
            arguments = {resolved(each, replaced) for each in node.arguments}
            own = node.operand.sizes if isinstance(node, (Load, Position)) else sizes
            if (
                arguments <= small
                and all(own[dim] == 1 for dim in axis.dims)
                and not isinstance(node, Reduce)
            ):
                small.add(node)
                new.update([node] * bool(arguments & new))
        is_due = [
            x.operand.sizes == sizes and resolved(x.value, replaced) in small for x in self._stores
        ]
        stores = [each for each, due in zip(self._stores, is_due, strict=True) if due]
        self._stores = [each for each, due in zip(self._stores, is_due, strict=True) if not due]
        early = [each for each in self._stores if self._is_early(each, axis)]
        self._stores = [x for x in self._stores if not any(x is each for each in early)]

        needed = [each.value for each in self._stores]
        needed += [
            x for node in nodes_under(needed, replaced) if node not in small for x in node.arguments
        ]
        kept = {value: operand for operand, value in stores if operand.dtype is value.dtype}
        missing = [each for each in dict.fromkeys(needed) if each in new and each not in kept]
        if self._order_of(reduces).has_few_results:  # a total in float64 is rounded to be kept
            self._note([x for x in reduces if set(x.totals) & set(missing)], "rounded")
        if missing:
            workspace = self._partials(axis, 1, [each.dtype for each in missing])
            stores += map(Store, workspace, missing)
            kept.update(zip(missing, workspace, strict=True))
        self._reduce(reduces, stores, bool(self._stores), early)
        replaced.update({each: Load(kept[each]) for each in needed if each in new})

    def _is_early(self, store: Store, axis: Axis) -> bool:
        """Return whether a large store can be made while the terms are read."""
        like, target = axis.like, store.operand
        is_alike = (
            target.sizes == like.sizes and len(set(fastest_dims(like.sizes, [like, target]))) == 1
        )
        return is_alike and not self._reduces_under([store.value])

    def _reduce(
        self,
        reduces: list[Reduce],
        stores: Sequence[Store],
        has_next: bool,
        early: Sequence[Store] = (),
    ) -> None:
        """Make small stores, by one kernel or by one for each level of shares, and `early` ones."""
        axis, order, plan = reduces[0].axis, self._order_of(reduces), self._plan
        totals, partials = [total for each in reduces for total in each.totals], []
        if order.shares > 1:
            is_wide = any(widening_of(each, order)[1] for each in reduces)
            dtypes = [torch.float64 if is_wide else each.dtype for each in totals]
            partials = self._partials(axis, order.shares, dtypes)
        firsts = [first_along(each, axis.dims) for each in partials]
        self._note(reduces, order)
        stage = Stage(axis, [*(list(map(Store, firsts, totals)) or stores), *early], self._replaced)
        layout = layout_for(stage.problem, order, self._device, stores=False)
        # A plain total has the same bits in either skeleton, and one that steps has fewer variants.
        if order.is_whole and any(each.statistic.shift_of for each in reduces):
            launch_in_one_step(plan, stage, layout, order, has_next)
        else:
            launch_in_steps(plan, stage, layout, order, not has_next, has_next or bool(partials))
        if partials:
            self._reduce(self._merged(reduces, partials), stores, has_next)

    def _merged(self, reduces: Sequence[Reduce], partials: Sequence[Operand]) -> list[Reduce]:
        """Return reductions of the shares' totals, which from now on stand for these."""
        axis, loads = Axis(partials[0], reduces[0].axis.dims), iter(map(Load, partials))
        merged = [Reduce(x.statistic, [next(loads) for _ in x.totals], axis) for x in reduces]
        for first, second in zip(reduces, merged, strict=True):
            self._replaced.update(zip(first.totals, second.totals, strict=True))
            self.orders[second] = self.orders.setdefault(first, [])
        return merged

    def _partials(self, axis: Axis, shares: int, dtypes: Sequence[torch.dtype]) -> list[Operand]:
        """Return workspace whose kept dims lie as the terms' do, with the shares outside them."""
        sizes = list(collapsed(axis.like.sizes, axis.dims))
        order = [dim for dim in memory_order(axis.like) if dim not in axis.dims]
        sizes[min(axis.dims)] = shares
        strides = ordered_stride(
            sizes, order + [dim for dim in range(len(sizes)) if dim not in order]
        )
        length = math.prod(sizes)
        memory = {
            x: self._plan.allocate((dtypes.count(x) * length,), x) for x in dict.fromkeys(dtypes)
        }
        starts = [dtypes[:at].count(each) * length for at, each in enumerate(dtypes)]
        return [
            memory[x].view(tuple(sizes), strides, start)
            for x, start in zip(dtypes, starts, strict=True)
        ]

    def _plan_pass(self, reduced: Axis | None) -> None:
        """Make the stores that are left, along the dims in which the small operands do not vary."""
        nodes = nodes_under([each.value for each in self._stores], self._replaced)
        operands = [
            each.operand for each in (*self._stores, *nodes) if isinstance(each, (Store, Load))
        ]
        like = max([each.operand for each in self._stores], key=lambda each: -each.sizes.count(1))
        small = [each for each in operands if each.sizes != like.sizes]
        dims = [dim for dim in range(len(like.sizes)) if all(x.sizes[dim] == 1 for x in small)]
        if reduced and math.prod([like.sizes[dim] for dim in dims]) < SHORTEST_HELD:
            dims = list(reduced.dims)
        dims = dims or memory_order(like)[:1]
        # A source that lies along another of them needs that dim on the tile's other axis.
        first, *others = fastest_dims(like.sizes, [like, *operands]) or [0]
        if first in dims and all(each.operand.sizes == like.sizes for each in self._stores):
            dims = [dim for dim in dims if dim == first or dim not in others]
        stage = Stage(Axis(like, dims), self._stores, self._replaced)
        if reduced and _needs_a_transpose(stage):
            expression = Expression("rows", self._stores, is_fused=True)
            plan_pointwise(self._plan, expression, self._replaced)
        else:
            launch_in_one_step(self._plan, stage, select_pass(stage.problem, self._device), None)


def _needs_a_transpose(stage: Stage) -> bool:
    """Return whether a pass reads across its one result, and an elementwise tile could take it.

    A tile of rows does as well only if it stores whole vectors, and the sources lie down its rows.
    """
    problem, target = stage.problem, stage.stores[0].operand
    crossing = [
        x for x in problem.operands if len(set(fastest_dims(target.sizes, [target, x]))) > 1
    ]
    has_vectors = problem.vector * problem.lead.itemsize == VECTOR_BYTES
    if not crossing or problem.is_small or (has_vectors and all(map(problem.crosses, crossing))):
        return False
    looks_up = stage.positions or stage.indices or any(isinstance(x, Address) for x in stage.nodes)
    return len(stage.stores) == 1 and not looks_up
