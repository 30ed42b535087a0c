"""The overloads that the gate may hold back, and the planner of a chain of them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ...core.plan import PlanBuilder, Results
from ...core.record import Function, Op
from ...families import OPS
from ...families.expressions.fusion.chain import Given, describe
from ...families.expressions.fusion.groups import lower_chain
from ...families.expressions.fusion.updates import LIST_OPS, lower_update
from ...families.expressions.ops import composites
from ...families.indexed.tolerance import of_a_chain
from ...runtime.planning import Entry
from ..schema import entry_for, schema_of

_BY_ATOMICS = {"scatter_add_", "index_add_"}


class Holdable(NamedTuple):
    overload: str
    op: str  # which switches it on, and counts its calls
    lower: Callable[..., Any]
    entry: Entry  # which plans its results, and no launch


def _holdables() -> Iterator[Holdable]:
    for op in filter(lambda each: each.fuses, OPS.values()):
        describer = dataclasses.replace(op, lower=functools.partial(describe, op.lower))
        for overload in op.overloads:
            if not (entry := entry_for(describer, overload)).outs:
                yield Holdable(overload, op.name, op.lower, entry)
    for overload, function, counts_as in composites.COMPOSITES:
        arguments = schema_of(overload).arguments
        first = str(arguments[0].type) != "Tensor"  # the gate puts one before a factory's own
        scalars = tuple(at for at, x in enumerate(arguments) if x.name in composites.SCALARS)
        dtypes = tuple(at + first for at, x in enumerate(arguments) if x.name == "dtype")
        described = Function(function.name, functools.partial(describe, function.lower))
        entry = Entry(described, 0, arguments[0].is_write, scalars, dtypes)
        yield Holdable(overload, counts_as, function.lower, entry)
    for overload, apply, counts_as in LIST_OPS:
        yield Holdable(overload, counts_as, apply, CHAIN)  # the gate itself checks these calls


@functools.cache
def holdables() -> list[Holdable]:
    """Return them in the order by which a chain's key numbers them."""
    return list(_holdables())


def _lower(plan: PlanBuilder, calls: Sequence[Any], buffers: Any) -> Results:
    given = [Given(x.lower, x.entry.in_place, *rest) for x, *rest in calls]
    return (lower_chain if isinstance(buffers, str) else lower_update)(plan, given, buffers)


CHAIN = Entry(Function("a chain", _lower))
"""Its arguments are the calls, each with its `Holdable` first, and then the state of each buffer.

An optimizer's update has its lists of tensors in the place of the states.
"""


@functools.cache
def as_an_op(overloads: tuple[str, ...]) -> Op:
    """Return a record for a group of calls, whose results must have the bits of those calls."""
    name = "+".join([each.partition(".")[0] for each in overloads])
    races = not _BY_ATOMICS.isdisjoint(overloads)
    return Op(name, _lower, (), (), (), torch.clone, tolerance=of_a_chain if races else None)
