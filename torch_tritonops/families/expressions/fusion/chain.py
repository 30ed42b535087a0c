"""The calls that the gate has held back, as expressions, and what each needs of the others."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results
from ..building import length_of
from ..nodes import Addend, Address, Axis, Expression, Load, Node, Number, Reduce, nodes_under
from ..ops.pointwise import DTYPES

# The gate's `chain.cpp` has the same letters.
IN_MEMORY, WANTED, DEAD = "mwd"
_NO_BUFFER = 127

Lower = Callable[..., Results]


class Place(NamedTuple):
    """This is where a tensor starts: in which storage of the chain, and at which element."""

    buffer: int
    offset: int = 0


class Given(NamedTuple):
    """This is a held call as the chain's key has it."""

    lower: Callable[..., Any]
    is_in_place: bool
    buffers: str  # a letter for each input, and then for each result
    offsets: Sequence[int]  # of the inputs
    arguments: Sequence[Any]


@dataclasses.dataclass(eq=False)
class Call:
    number: int
    expression: Expression
    places: dict[int, Place]  # by slot
    writers: dict[int, "Call"]  # by buffer: the last call before this one that wrote it
    needs: set["Call"]  # all that must run before it

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return nodes_under([each.value for each in self.expression.stores], {})

    @functools.cached_property
    def loads(self) -> list[Load]:
        return [each for each in self.nodes if isinstance(each, Load)]

    @functools.cached_property
    def axes(self) -> list[Axis]:
        return [each.axis for each in self.nodes if isinstance(each, Reduce)]

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """Return the sizes of its loops, which for a reduction are those of its terms."""
        return self.axes[0].like.sizes if self.axes else self.expression.stores[0].operand.sizes

    @functools.cached_property
    def volume(self) -> int:
        return math.prod(self.sizes)

    @functools.cached_property
    def written(self) -> list[int]:
        """Return the buffer of each store."""
        return [self.places[each.operand.slot].buffer for each in self.expression.stores]

    @property
    def scatters(self) -> bool:
        return isinstance(self.expression.stores[0].value, Addend)

    @functools.cached_property
    def buffers(self) -> set[int]:
        return {each.buffer for each in self.places.values()}


def describe(lower: Lower, plan: PlanBuilder, *arguments: Any) -> Results:
    """Plan a call's results but no launch, or decline a call that no chain can have."""
    plan.expressions = []
    results = lower(plan, *arguments)
    if len(plan.expressions) != 1 or plan.corrects:
        raise Decline("the call is not one expression")
    stores = plan.expressions[0].stores
    for node in nodes_under([each.value for each in stores], {}):
        if isinstance(node, Address) or node.dtype not in DTYPES:
            raise Decline("the call looks up its elements, or has an unusual dtype")
        if isinstance(node, Reduce) and length_of(node.axis) == 1:
            raise Decline("the call reduces single terms")
        if isinstance(node, Number):
            plan.read(node.scalar, *node.conversions, node.dtype)  # which checks that it fits
    plan.forget_writes()
    return results


def read_chain(plan: PlanBuilder, given: Iterable[Given]) -> list[Call]:
    calls: list[Call] = []
    writers: dict[int, Call] = {}
    slot = 0
    for number, (lower, is_in_place, letters, offsets, arguments) in enumerate(given):
        own = plan.sibling(is_in_place)
        results = describe(lower, own, *arguments)
        buffers = list(map(ord, letters))
        places = dict(enumerate(map(Place, buffers, offsets), slot))
        slot += len(offsets)
        listed = [results] if isinstance(results, Operand) else results
        for result, buffer in zip(listed, buffers[len(offsets) :], strict=True):
            if result and buffer != _NO_BUFFER:
                places.setdefault(result.slot, Place(buffer))
        assert own.expressions
        call = Call(number, own.expressions[0], places, dict(writers), set())
        # A write in place also waits for those who read what it overwrites.
        earlier = [writers[each] for each in call.buffers & writers.keys()]
        earlier += [each for each in calls if each.buffers.intersection(call.written)]
        call.needs = with_needs(earlier)
        writers.update(dict.fromkeys(call.written, call))
        calls.append(call)
    return calls


def with_needs(calls: Iterable[Call]) -> set[Call]:
    return {each for call in calls for each in (call, *call.needs)}
