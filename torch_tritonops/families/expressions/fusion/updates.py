"""One kernel for the `_foreach_*` calls of an optimizer's update, or for several weights' casts."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ....core.dtypes import SHORT_FLOATS
from ....core.operand import Operand
from ....core.plan import Adjustment, Decline, PlanBuilder, Results, Scalar
from ..kernels import arithmetic
from ..nodes import Apply, Cast, Node, Number
from ..schedule.lists import Numbers, Tensors, plan_lists
from .chain import WANTED, Call, Given

TENSORS_OF_AN_UPDATE = 32
"""One launch takes so many of each list. With more, its arguments could pass 4 KB."""

MOST_CASTS = 4


class ListOp(NamedTuple):
    overload: str
    apply: Callable[..., Node]  # it takes a node for each of ATen's arguments
    counts_as: str  # in the report, and for `include` and `exclude`


def _applied(function: Any, *arguments: Node) -> Node:
    return Apply(function, arguments, arguments[0].dtype)


def _divided_by_a_number(x: Node, divisor: Number) -> Node:
    return _applied(arithmetic.mul, x, Number(divisor.scalar, conversions=(Adjustment.INVERT,)))


def _list_ops() -> Iterator[ListOp]:
    """Yield each op with its form in place. ATen computes in float32, and rounds once."""
    for name, forms, function in (
        ("add", "List", arithmetic.add),
        ("add", "Scalar ScalarList", arithmetic.plus),
        ("mul", "List Scalar ScalarList", arithmetic.mul),
        ("div", "List ScalarList", arithmetic.div),
        ("div", "Scalar", None),
        ("addcmul", "Scalar ScalarList", arithmetic.addcmul),
        ("addcdiv", "Scalar ScalarList", arithmetic.addcdiv),
        ("lerp", "Scalar", arithmetic.lerp),
        ("maximum", "List", arithmetic.first_if_greater),
        ("sqrt", "", arithmetic.sqrt),
        ("neg", "", arithmetic.neg),
    ):
        apply = functools.partial(_applied, function) if function else _divided_by_a_number
        for form in forms.split(" "):
            for suffix in "", "_":
                yield ListOp(f"_foreach_{name}{suffix}.{form}".rstrip("."), apply, name)


LIST_OPS = tuple(_list_ops())


def lower_update(
    plan: PlanBuilder, calls: Sequence[Given], lists: Sequence[Sequence[Operand]]
) -> Results:
    """Plan the calls' writes to the given lists. A list that a call makes has no tensors.

    A call's `buffers` number the lists that stand for None among its arguments, and its result.
    """
    given = {at: Tensors(each) for at, each in enumerate(lists) if each}
    values: dict[int, Node] = dict(given)
    for call in calls:
        *inputs, result = map(ord, call.buffers)
        own = map(values.__getitem__, inputs)
        nodes = [next(own) if each is None else _number(each) for each in call.arguments]
        values[result] = call.lower(*nodes)
    stores = {each: values[at] for at, each in given.items() if values[at] is not each}
    if not stores or given[0].dtype not in SHORT_FLOATS:
        raise Decline("the calls write nothing, or have an unusual dtype")
    plan_lists(plan, stores, TENSORS_OF_AN_UPDATE)
    plan.group = tuple(range(len(calls)))
    return ()


def _number(given: Scalar | Sequence[Scalar]) -> Node:
    return Number(given) if isinstance(given, Scalar) else Numbers(given)


def plan_casts(plan: PlanBuilder, calls: Sequence[Call], states: str) -> Results | None:
    """Plan a chain that is only a few casts of different dense tensors, all between two dtypes."""
    stores = [each.expression.stores[0] for each in calls]
    for call, (target, value) in zip(calls, stores, strict=True):
        is_cast = isinstance(value, Cast) and list(value.arguments) == call.loads == call.nodes[:-1]
        if not is_cast or call.needs or states[call.written[0]] != WANTED or call.loads[0].valid:
            return None
        source, dtypes = call.loads[0].operand, (calls[0].loads[0].dtype, stores[0].value.dtype)
        if source.steps != target.steps or source.origin or (source.dtype, value.dtype) != dtypes:
            return None
    if len(calls) > MOST_CASTS or not set(dtypes) <= set(SHORT_FLOATS):
        return None
    results: list[Operand | None] = [None] * len(states)
    targets = [plan.allocate((math.prod(each.sizes),), each.dtype) for each, _ in stores]
    for call, target in zip(calls, targets, strict=True):
        results[call.written[0]] = target
    sources = Tensors([each.loads[0].operand for each in calls])
    plan_lists(plan, {Tensors(targets): sources.to(dtypes[1])}, MOST_CASTS)
    plan.group = tuple(range(len(calls)))
    return results
