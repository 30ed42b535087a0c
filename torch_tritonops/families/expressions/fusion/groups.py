"""Which of a chain's calls run next, and their kernel.

It starts with all of them. Where one cannot join, or would make the kernel slower than the calls
one by one, the group shrinks and is tried again. The gate asks anew about the calls that are left.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results
from ..kernels import arithmetic
from ..nodes import (
    Apply,
    Expression,
    Load,
    Reduce,
    Store,
    collapsed,
    fastest_dims,
    nodes_under,
)
from ..schedule.pointwise import plan_pointwise
from ..schedule.rows_launch import reads_again, unrolled_size
from ..schedule.stages import plan_rows
from .chain import DEAD, IN_MEMORY, Call, Given, read_chain, with_needs
from .composition import Composition, Cut, Instance, compose
from .index_maps import View
from .updates import plan_casts

# More would spill registers. A kernel of rows holds 16 to 40 elements of each load along its rows,
# so those are bounded by the bytes of one element of each.
_MOST_LOADS, _MOST_BYTES_IN_ROWS, _MOST_STORES, _MOST_NODES = 12, 24, 8, 160

# Triton's coalescing pass takes time with the cube of a kernel's size: 5 s for this, 25 s for 600.
_MOST_UNROLLED = 320

# A prologue may add so much to what both passes of a norm read, in units of the norm's input. It
# breaks even at 1 if its result is stored in any case, and otherwise at 2.
_MOST_EXTRA_READ = 1.5

# A kernel of so few elements takes about as long as a launch, so fusing gains whatever it repeats.
_FEW_ELEMENTS = 2**18

# These take an instruction or two, which a kernel that waits for memory has to spare.
_CHEAP = {
    *(arithmetic.add, arithmetic.mul, arithmetic.square, arithmetic.neg, arithmetic.where),
    *(arithmetic.same, arithmetic.cube, arithmetic.absolute, arithmetic.bitwise_not),
    *(arithmetic.filled, arithmetic.through_float32, arithmetic.logical_not),
    *(arithmetic.eq, arithmetic.ne, arithmetic.lt, arithmetic.le, arithmetic.gt, arithmetic.ge),
}

Group = list[Call]


class _Output(NamedTuple):
    buffer: int
    call: Call
    store: Store


def lower_chain(plan: PlanBuilder, given: Iterable[Given], states: str) -> Results:
    """Plan the next group of a chain, and return a result or None for each buffer.

    `states` has a letter for each buffer. A group of one call has no launch, since the gate makes
    that call as it came.
    """
    group = calls = read_chain(plan, given)
    if casts := plan_casts(plan, calls, states):
        return casts
    results: list[Operand | None] = [None] * len(states)
    while len(group) > 1:
        attempt = plan.sibling()
        try:
            results = _Kernel(attempt, calls, group, states).plan()
        except Cut as cut:
            group = _shrunk(group, cut.call, states)
        else:
            plan.take_over(attempt)
            break
    plan.group = tuple([each.number for each in group])
    return results


def _last_writers(group: Group) -> dict[int, Call]:
    return {buffer: each for each in group for buffer in each.written}


def _shrunk(group: Group, cut: Call, states: str) -> Group:
    """Return the calls up to one that others need. If none needs it, leave it for later."""
    wanted = [call for buffer, call in _last_writers(group).items() if states[buffer] != DEAD]
    if any(cut in each.needs for each in group):
        # Its result is stored now, and others of its size may yet follow it in that kernel.
        followers = [x for x in wanted if cut in x.needs and x.volume == cut.volume]
        kept = with_needs([cut, *followers, *[x for x in group if _reduce_alike(x, cut)]])
        kept = with_needs([cut]) if len(kept) == len(group) else kept
    else:
        others = [x for x in group if x is not cut and (x in wanted or x not in cut.needs)]
        kept = with_needs(others) or cut.needs
    return [each for each in group if each in kept]


def _reduce_alike(a: Call, b: Call) -> bool:
    """Return whether two calls reduce the same dims, as the gradients of a scale and a shift do."""
    return bool(a.axes and b.axes) and (a.sizes, a.axes[0].dims) == (b.sizes, b.axes[0].dims)


def _check_scatters(group: Group) -> None:
    """Cut off what a scatter adds to, and a scatter whose sums another call uses."""
    for call in group:
        for buffer in call.buffers & call.writers.keys():
            writer = call.writers[buffer]
            if writer.scatters or (call.scatters and buffer in call.written):
                raise Cut(writer)


class _Kernel:
    """This is one attempt to give a group one expression. It raises `Cut` if that fails."""

    def __init__(self, plan: PlanBuilder, calls: Sequence[Call], group: Group, states: str) -> None:
        self._plan, self._group, self._states = plan, group, states
        _check_scatters(group)
        later = {buffer for each in calls if each not in group for buffer in each.buffers}
        writers = _last_writers(group)
        self._writers = {at: x for at, x in writers.items() if states[at] != DEAD or at in later}
        needed = [each for each in group if each in self._writers.values()] or group[-1:]
        ends = [each for each in group if each in needed or each.axes]
        self._first = max(reversed(ends), key=lambda each: each.volume)
        self._composition: Composition = compose(self._first, group, needed, plan.device)
        self._sizes = self._composition.sizes
        self._is_large = math.prod(self._sizes) > _FEW_ELEMENTS
        self._results: list[Operand | None] = [None] * len(states)

    def plan(self) -> list[Operand | None]:
        outputs = [self._output(*each) for each in self._writers.items()]
        if not outputs:
            raise Cut(self._group[-1])
        outputs.sort(key=lambda each: each.call is not self._first)
        stores = [each.store for each in outputs]
        nodes = nodes_under([each.value for each in stores], {})
        loads = [each for each in nodes if isinstance(each, Load)]
        reduces = [each for each in nodes if isinstance(each, Reduce)]
        if reduces:
            self._check_axes(reduces)
        along = [x for x in loads if any(x.operand.strides[max(r.axis.dims)] for r in reduces)]
        counts = len(loads), sum([x.dtype.itemsize for x in along]), len(stores), len(nodes)
        limits = _MOST_LOADS, _MOST_BYTES_IN_ROWS, _MOST_STORES, _MOST_NODES
        if any(map(operator.gt, counts, limits)):
            raise Cut(self._group[len(self._group) // 2])
        self._check_repeats(reduces)
        self._check_writes_in_place(outputs, loads, reduces)
        try:
            if reduces or self._held_sizes() or self._composition.is_indexed:
                self._plan_rows(outputs, loads, reduces)
            else:
                self._plan_pointwise(outputs, loads)
        except Decline:
            raise Cut(self._group[-1]) from None
        return self._results

    def _held_sizes(self) -> list[tuple[int, ...]]:
        """Return the sizes of the statistics that a norm which reduces nothing passes on."""
        return [
            view.extents(self._sizes)
            for call, _, views, _ in self._composition.instances
            for view, store in zip(views, call.expression.stores, strict=True)
            if not call.axes and store.operand.sizes != call.sizes
        ]

    def _output(self, buffer: int, call: Call) -> _Output:
        """Return the store of a buffer, from an instance of its writer that has every element."""
        number = call.written.index(buffer)
        stored = call.expression.stores[number].operand
        elements = math.prod(stored.sizes)
        for instance in self._composition.instances:
            view = instance.views[number] if instance.call is call else None
            if not view or view.valid:
                continue
            sizes = self._sizes if call.scatters else view.extents(self._sizes)
            is_whole = (
                math.prod(sizes) == elements and stored.view(sizes, view.strides).is_injective
            )
            if not (is_whole or call.scatters):
                continue
            if self._states[buffer] == IN_MEMORY:
                memory = stored._replace(origin=-call.places[stored.slot].offset)
            else:
                memory = self._results[buffer] = self._plan.allocate((elements,), stored.dtype)
            operand = memory.view(sizes, view.strides, view.origin)
            return _Output(buffer, call, Store(operand, instance.values[number]))
        raise Cut(call)

    def _check_axes(self, reduces: Sequence[Reduce]) -> None:
        """Cut off a reduction along other dims than another call's, which would need its own pass.

        One along memory stays, since its kernel can also do what follows it.
        """
        calls = [self._composition.originals[each][0] for each in reduces]
        pairs = list(zip(reduces, calls, strict=True))
        first, its_call = max(pairs, key=lambda each: each[0].axis.is_inner)
        for reduce, call in pairs:
            if reduce.axis.dims != first.axis.dims and call is not its_call:
                raise Cut(call)

    def _check_repeats(self, reduces: Sequence[Reduce]) -> None:
        """Cut off a call that a broadcast, a padding or a second view would make costly."""
        seen: set[Call] = set()
        for instance in self._composition.instances if self._is_large else ():
            call = instance.call
            is_repeated = call in seen or 2 * call.volume < math.prod(self._sizes)
            seen.add(call)
            if is_repeated and not _is_held(instance, reduces):
                is_cheap = all(x.function in _CHEAP for x in call.nodes if isinstance(x, Apply))
                # Most lanes of a small part of a concatenation would only find that they are idle.
                # As one of three parts, a rotary embedding's gradient took 3.6 times as long.
                is_mostly_idle = instance.map.valid and 3 * call.volume <= math.prod(self._sizes)
                if not is_cheap or (is_mostly_idle and len(call.loads) > 1):
                    raise Cut(call)

    def _check_writes_in_place(
        self, outputs: Sequence[_Output], loads: Sequence[Load], reduces: Sequence[Reduce]
    ) -> None:
        """Cut off a write to memory that the kernel may yet have to read as it was."""
        for buffer, call, (target, value) in outputs:
            for source in self._composition.sources:
                if source.buffer == buffer and source.load in loads:
                    view = View(call.places[target.slot].offset + target.origin, target.steps)
                    is_alike = source.view == view and source.load.dtype is target.dtype
                    is_alike = is_alike and not (source.load.rows or call.scatters)
                    is_last = set(reduces) <= set(nodes_under([value], {}))
                    if not (is_alike and is_last and target.sizes == self._sizes):
                        raise Cut(call)

    def _plan_pointwise(self, outputs: Sequence[_Output], loads: Sequence[Load]) -> None:
        first = outputs[0].store.operand
        for _, call, (target, _) in outputs:
            if target.sizes != self._sizes or (target is not first and not first.lies_as(target)):
                raise Cut(call)
        # The tiles that can pad and wrap take all their sources in one order.
        ranged = self._composition.ranged
        if ranged and self._is_large and len({_fastest_dim(x.operand) for x in loads} - {None}) > 1:
            raise Cut(ranged[0])
        expression = Expression("fused", [each.store for each in outputs], is_fused=True)
        plan_pointwise(self._plan, expression, {})

    def _plan_rows(
        self, outputs: Sequence[_Output], loads: Sequence[Load], reduces: Sequence[Reduce]
    ) -> None:
        composition, sizes = self._composition, self._sizes
        if composition.ranged:
            raise Cut(composition.ranged[0])
        for load in loads:
            moving = [load.operand, *([load.rows.indices.operand] if load.rows else [])]
            idle = [dim for dim in range(len(sizes)) if not any(x.strides[dim] for x in moving)]
            load.operand = load.operand.view(collapsed(sizes, idle), load.operand.strides)
        shapes = [
            sizes,
            *[collapsed(sizes, each.axis.dims) for each in reduces],
            *self._held_sizes(),
        ]
        users = [(x.reader, x.load.operand) for x in composition.sources if x.load in loads]
        for _, call, (target, _) in outputs:
            if target.sizes not in shapes:
                raise Cut(call)
            users.append((call, target))
        like = reduces[0].axis.like if reduces else outputs[0].store.operand
        can_hold = not self._held_sizes() or _has_rows(sizes, [x for _, x in users])
        if not reduces and not (like.sizes == sizes and can_hold):
            raise Cut(self._group[-1])
        # A kernel of rows has no transpose, so one that a reduction did not have alone stays apart.
        for call, operand in users if self._is_large else ():
            if not call.axes and len(set(fastest_dims(sizes, [like, operand]))) > 1:
                raise Cut(call)

        expression = Expression("fused", [each.store for each in outputs], is_fused=True)
        orders = plan_rows(self._plan, expression)
        if max(map(unrolled_size, self._plan.launches)) > _MOST_UNROLLED:
            raise Cut(self._group[len(self._group) // 2])
        if reduces and self._is_large and any(map(reads_again, self._plan.launches)):
            self._check_second_read(reduces)
        alone: dict[Reduce, object] = {}
        for reduce in reduces:
            call, original = composition.originals[reduce]
            if original not in alone:
                alone |= plan_rows(self._plan.sibling(), call.expression)
            if orders[reduce] != alone[original]:  # its bits could differ
                raise Cut(call)

    def _check_second_read(self, reduces: Sequence[Reduce]) -> None:
        """Cut off a prologue whose inputs cost more to read twice than its result would."""
        terms = nodes_under([x for each in reduces for x in each.arguments], {})
        read = sum([x.operand.distinct_bytes for x in terms if isinstance(x, Load)])
        calls = list(dict.fromkeys([self._composition.originals[each][0] for each in reduces]))
        own = [x.operand.distinct_bytes for call in calls for x in call.loads]
        held = [
            call.writers.get(call.places[x.operand.slot].buffer)
            for call in calls
            for x in call.loads
        ]
        if read > sum(own) + _MOST_EXTRA_READ * max(own) and any(held):
            raise Cut(max(filter(None, held), key=lambda each: each.volume))


def _is_held(instance: Instance, reduces: Sequence[Reduce]) -> bool:
    """Return whether a kernel of rows computes a call once for each row."""
    return bool(reduces) and all(instance.map.dims[dim] is None for dim in reduces[0].axis.dims)


def _has_rows(sizes: tuple[int, ...], operands: Sequence[Operand]) -> bool:
    """Return whether there is a dim along which none of the smaller operands varies."""
    small = [each.sizes for each in operands if each.sizes != sizes]
    return any(n > 1 and all(x[dim] == 1 for x in small) for dim, n in enumerate(sizes))


def _fastest_dim(operand: Operand) -> int | None:
    return next((dim for dim, step in enumerate(operand.steps) if abs(step) == 1), None)
