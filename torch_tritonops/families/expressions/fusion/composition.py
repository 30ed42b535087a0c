"""One expression for a group of held calls: a load of a held result becomes that result's nodes."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from ....core.operand import VECTOR_BYTES, Operand
from ....core.plan import Device
from ....core.strides import ordered_stride
from ..kernels import arithmetic
from ..nodes import (
    Addend,
    Apply,
    Axis,
    Cast,
    Constant,
    Leaf,
    Load,
    Node,
    Number,
    Pad,
    Position,
    Reduce,
    RowIndex,
    Total,
    memory_order,
)
from ..schedule.order import select_order
from .chain import Call
from .index_maps import IndexMap, Split, Unmappable, View, locate

# Each copy of a call in a kernel repeats all that it needs. The gradient of a rotary embedding has
# two, each for half of the elements, and a stencil would have five.
_MOST_COPIES = 3


class Cut(Exception):
    """This call's result cannot stay in registers, or the call cannot join the others."""

    def __init__(self, call: Call) -> None:
        self.call = call


class Instance(NamedTuple):
    """This is a call in the kernel. It has a view and a value for each of the call's stores."""

    call: Call
    map: IndexMap
    views: list[View]
    values: list[Node]


class Source(NamedTuple):
    """This is a load from memory. The view's origin counts from the start of the buffer."""

    buffer: int
    view: View
    load: Load
    reader: Call


class Composition:
    """This is a kernel's expression as it grows. Its loops are those of the call it starts from."""

    def __init__(self, first: Call, map: IndexMap, device: Device) -> None:
        self.sizes, self._device = map.sizes, device
        self.instances: list[Instance] = []
        self.sources: list[Source] = []
        self.originals: dict[Reduce, tuple[Call, Reduce]] = {}
        self.ranged: list[Call] = []  # the calls that pad, wrap or flip
        self.is_indexed = False  # it uses positions or looks up rows, as only kernels of rows can
        self._axes: list[tuple[Axis, object]] = []
        self._masks: list[Load] = []
        self._like = map.view_of(_in_order_of(first.expression.stores[0].operand))
        self._instance(first, map)

    def has(self, call: Call) -> bool:
        return any(each.call is call for each in self.instances)

    def join(self, call: Call) -> None:
        """Add a call that nothing in the kernel needs, if it reads what the kernel has too."""
        for load in call.loads:
            operand, (buffer, offset) = load.operand, call.places[load.operand.slot]
            if load.valid or operand.sizes != call.sizes or not operand.is_injective:
                continue
            if min(operand.steps, default=0) < 0 or load.rows:
                continue
            own = operand.view(operand.sizes, operand.strides, offset)
            for view in self._views_of(buffer, call.writers.get(buffer), operand.dtype):
                if view.valid or view.volume(self.sizes) != call.volume:
                    continue
                try:
                    map = locate(self.sizes, view, own)
                except Unmappable:
                    continue
                self._instance(call, map)
                return

    def _views_of(self, buffer: int, writer: Call | None, dtype: torch.dtype) -> list[View]:
        if not writer:
            return [each.view for each in self._plain_sources(buffer, dtype)]
        return [x.views[writer.written.index(buffer)] for x in self.instances if x.call is writer]

    def _plain_sources(self, buffer: int, dtype: torch.dtype) -> list[Source]:
        plain = [each for each in self.sources if not each.load.rows]
        return [each for each in plain if (each.buffer, each.load.dtype) == (buffer, dtype)]

    def _instance(self, call: Call, map: IndexMap) -> Instance:
        others = [each for each in self.instances if each.call is call]
        if found := next((each for each in others if each.map == map), None):
            return found
        is_repeated = (call.axes or call.scatters) and (others or not self._runs_once(call, map))
        if is_repeated or len(others) == _MOST_COPIES:
            raise Cut(call)
        nodes: dict[Node, Node | None] = {}
        views, values = [], []
        for operand, value in call.expression.stores:
            offset = call.places[operand.slot].offset
            view, node = map.view_of(operand), self._translated(value, call, map, nodes)
            assert view
            assert node
            views.append(view._replace(origin=view.origin + offset))
            values.append(_as_stored(node, operand.dtype))
        self.instances.append(Instance(call, map, views, values))
        return self.instances[-1]

    def _runs_once(self, call: Call, map: IndexMap) -> bool:
        """Return whether the kernel has each iteration of a call just once, and in order."""
        like = _in_order_of(call.axes[0].like if call.axes else call.expression.stores[0].operand)
        view = map.view_of(like)
        assert view
        is_whole = math.prod(self.sizes) == call.volume and not view.valid
        return is_whole and like.view(self.sizes, view.strides).is_injective

    def _translated(
        self, node: Node, call: Call, map: IndexMap, known: dict[Node, Node | None]
    ) -> Node | None:
        """Return a call's node in the kernel, or None for one that has no element there."""
        if node in known:
            return known[node]
        if isinstance(node, Load):
            own = self._loaded(node, call, map, self._rows(node.rows, call, map, known))
        elif isinstance(node, Position):
            own = self._position(node, call, map)
        elif isinstance(node, Leaf):
            own = node
        elif isinstance(node, Pad):
            own = self._padded(node, call, map, known)
        else:
            given = [self._translated(each, call, map, known) for each in node.arguments]
            arguments = [each for each in given if each]
            if len(arguments) < len(given):
                own = None
            elif isinstance(node, Total):
                assert isinstance(arguments[0], Reduce)
                own = arguments[0].totals[node.number]
            elif isinstance(node, Reduce):
                own = Reduce(node.statistic, arguments, self._axis(node, map))
                self.originals[own] = call, node
            elif isinstance(node, Addend):
                rows = self._rows(node.rows, call, map, known)
                own = dataclasses.replace(node, arguments=arguments, rows=rows)
            elif isinstance(node, Cast) and not node.function:
                own = _cast(arguments[0], node.dtype)
            else:
                own = dataclasses.replace(node, arguments=arguments)  # type: ignore[type-var]
        known[node] = own
        return own

    def _rows(
        self, rows: RowIndex | None, call: Call, map: IndexMap, known: dict[Node, Node | None]
    ) -> RowIndex | None:
        """Return a row index in the kernel, which reads it from memory before it computes."""
        if not rows:
            return None
        if writer := call.writers.get(call.places[rows.indices.operand.slot].buffer):
            raise Cut(writer)
        index, self.is_indexed = self._translated(rows.indices, call, map, known), True
        assert isinstance(index, Load)
        return rows._replace(indices=index)

    def _position(self, position: Position, call: Call, map: IndexMap) -> Position:
        view = map.view_of(position.operand)
        if not view or view.origin or view.valid or min(view.strides, default=0) < 0:
            raise Cut(call)
        self.is_indexed = True
        operand = Operand(view.extents(self.sizes), view.strides, position.dtype)
        return dataclasses.replace(position, operand=operand)

    def _view(self, load: Load, call: Call, map: IndexMap) -> View | None:
        if load.valid or min(load.operand.steps, default=0) < 0:
            self.ranged.append(call)
        try:
            view = map.view_of(load.operand, load.valid, load.wraps)
        except Unmappable:
            raise Cut(call) from None
        if view and any(view.strides[dim] < 0 for dim in view.valid):
            raise Cut(call)
        return view and view._replace(origin=view.origin + call.places[load.operand.slot].offset)

    def _loaded(self, load: Load, call: Call, map: IndexMap, rows: RowIndex | None) -> Node | None:
        if not (view := self._view(load, call, map)):
            return None
        buffer, offset = call.places[load.operand.slot]
        if writer := call.writers.get(buffer):
            if rows:
                raise Cut(writer)
            return self._result(writer, writer.written.index(buffer), view)
        for source in () if rows else self._plain_sources(buffer, load.dtype):
            if source.view == view:
                return source.load
        operand = self.operand_of(view, load.operand._replace(origin=-offset))
        own = Load(operand, view.valid, view.wraps, rows=rows)
        self.sources.append(Source(buffer, view, own, call))
        return own

    def operand_of(self, view: View, memory: Operand) -> Operand:
        """Return a view as an operand. The origin of `memory` is that of the buffer's start."""
        lengths = view.lengths(self.sizes)
        below = sum([(n - 1) * x for n, x in zip(lengths, view.strides, strict=True) if x < 0])
        return memory.view(lengths, view.strides, view.origin + below)

    def _result(self, writer: Call, number: int, view: View) -> Node:
        stored = writer.expression.stores[number].operand
        try:
            map = locate(self.sizes, view, stored)
            if stored.sizes != writer.sizes:
                # It is a reduction's, and may be one of several results that the kernel has.
                for each in self.instances:
                    if each.call is writer and each.views[number] == view:
                        return each.values[number]
                if not writer.axes:
                    raise Cut(writer)
                pairs = enumerate(zip(stored.sizes, writer.sizes, strict=True))
                map = map.with_reduced(writer.axes[0].like, [d for d, (a, b) in pairs if a != b])
        except Unmappable:
            raise Cut(writer) from None
        return self._instance(writer, map).values[number]

    def _padded(
        self, pad: Pad, call: Call, map: IndexMap, known: dict[Node, Node | None]
    ) -> Node | None:
        inside, outside = pad.arguments
        view = self._view(pad.load, call, map)
        if not view:
            return self._translated(outside, call, map, known)
        first = self._translated(inside, call, map, known)
        is_everywhere = view.wraps or view.valid == map.valid
        second = None if is_everywhere else self._translated(outside, call, map, known)
        return Pad([first, second], self._mask(view)) if first and second else first

    def _mask(self, view: View) -> Load:
        """Return a load that has the view's ranges, and reads nothing unless the kernel does."""
        for load in *[each.load for each in self.sources], *self._masks:
            if load.is_partial and load.valid == view.valid:
                return load
        if not self.sources or not self._like:
            raise Cut(self.ranged[-1])
        memory = self.sources[0].load.operand._replace(origin=0, alignment=VECTOR_BYTES)
        operand = memory.view(view.lengths(self.sizes), self._like.strides)
        self._masks.append(Load(operand, view.valid, is_read=False))
        return self._masks[-1]

    def _axis(self, reduce: Reduce, map: IndexMap) -> Axis:
        """Return the axis in the kernel. Reductions whose orders agree get the same object."""
        like = _in_order_of(reduce.axis.like)
        view = map.view_of(like)
        assert view
        dims = map.along(list(reduce.axis.dims))
        axis = reduce.axis._replace(
            like=like.view(view.extents(self.sizes), view.strides), dims=dims
        )
        order = select_order(axis, len(reduce.totals), self._device)
        facts = dims, axis.like.sizes, memory_order(axis.like), order
        for other, its in self._axes:
            if facts == its:
                return other
        self._axes.append((axis, facts))
        return axis


def compose(
    first: Call, others: Sequence[Call], needed: Collection[Call], device: Device
) -> Composition:
    """Return a composition that starts from `first`, and has each of `needed` if it can.

    A call joins through one of `others`, which are in their order, whose input the kernel has.
    """
    map = IndexMap.identity(first.sizes)
    while True:
        try:
            composition = Composition(first, map, device)
            for call in reversed(list(needed)):
                _join(composition, call, others)
            return composition
        except Split as split:
            map = map.split(split.dim, split.inner)


def _join(composition: Composition, call: Call, others: Sequence[Call]) -> None:
    try:
        for each in [x for x in others if x is call or x in call.needs]:
            if not composition.has(call) and not composition.has(each):
                composition.join(each)
    except Cut:
        raise Cut(call) from None


def _in_order_of(operand: Operand) -> Operand:
    """Return a dense operand whose dims have the same order in memory."""
    order = memory_order(operand)
    order += [dim for dim in range(len(operand.sizes)) if dim not in order]
    return Operand(operand.sizes, ordered_stride(operand.sizes, order), operand.dtype)


def _as_stored(value: Node, dtype: torch.dtype) -> Node:
    """Return what a load would give of a value that had been stored."""
    if _is_a_number(value):
        return Apply(arithmetic.filled, [value], dtype)
    if isinstance(value, Total):  # which the kernel may keep in float64
        return Apply(arithmetic.same, [value], dtype)
    return value if value.dtype is dtype else _cast(value, dtype)


def _is_a_number(node: Node) -> bool:
    if isinstance(node, Cast):
        return _is_a_number(node.arguments[0])
    return isinstance(node, (Number, Constant))


def _cast(value: Node, dtype: torch.dtype) -> Node:
    """Return a cast. Were it cancelled against an earlier one, a NaN would keep its payload."""
    if value.dtype is torch.float32 and dtype.is_floating_point and dtype.itemsize == 2:
        return Apply(arithmetic.through_float32, [value], dtype)
    return Cast([value], dtype)
