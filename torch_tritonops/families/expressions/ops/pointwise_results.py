"""From an elementwise call to its nodes, and to the strides that ATen gives its results."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import torch

from ....core.broadcasting import broadcast_sizes
from ....core.operand import Operand
from ....core.output_strides import iterated_strides, preserved_strides, suggested_strides
from ....core.plan import Decline, PlanBuilder
from ....core.tiles import LAUNCH_BOUND_ITERATIONS
from ..nodes import Apply, Constant, Expression, Load, Node, Number, Store, number_dtype

DENSE_OPERANDS = "ATen is as fast where all operands are dense and of one dtype"

_NO_DIMS = Operand((), (), torch.bool)


class Call(NamedTuple):
    """A call computes `function(*operands, *parameters)`, with each tensor converted to `dtype`."""

    function: Any  # on the device; a tuple has one for each result
    dtype: torch.dtype
    operands: tuple[Operand | Number, ...]  # in the order in which they decide the result's strides
    parameters: tuple[Number | Constant, ...] = ()
    is_predicate: bool = False  # the result is bool
    may_narrow: bool = False  # in place, it may be rounded to a narrower dtype
    selects: bool = False  # the first operand is a mask, and numbers among the others have `dtype`
    strides: Literal["iterated", "contiguous", "preserved", "suggested"] = "iterated"

    @property
    def result_dtype(self) -> torch.dtype:
        return torch.bool if self.is_predicate else self.dtype


def describe(plan: PlanBuilder, call: Call, first: Operand | None) -> Expression:
    """Declare the call's results, and return its expression. A call in place writes `first`."""
    tensors = [each for each in call.operands if isinstance(each, Operand)]
    if not tensors:
        raise Decline("every operand is a number")
    sizes = broadcast_sizes(tensors)
    if 0 in sizes:
        raise Decline("ATen is as fast for an empty result")
    functions = call.function if isinstance(call.function, tuple) else (call.function,)
    target, *others = (_target(plan, call, sizes, first) for _ in functions)
    sources = [each.expanded(sizes) for each in tensors]
    if not plan.force and is_fast_in_aten(call, target, sources, plan.in_place):
        raise Decline(DENSE_OPERANDS)
    for source in sources:
        if source.itemsize == target.itemsize and source.steps == target.steps:
            plan.may_alias(source)
    arguments = [
        _node_of(call, at, x, sizes) for at, x in enumerate(call.operands + call.parameters)
    ]
    values = [Apply(each, arguments, target.dtype) for each in functions]
    return Expression("elementwise", list(map(Store, (target, *others), values)))


def _node_of(call: Call, at: int, value: Operand | Node, sizes: tuple[int, ...]) -> Node:
    if isinstance(value, Number):
        is_chosen = call.selects and at < len(call.operands)
        return dataclasses.replace(
            value, dtype=call.dtype if is_chosen else number_dtype(call.dtype)
        )
    if isinstance(value, Node):
        return value
    load = Load(value.expanded(sizes))
    return load if call.selects and (at == 0 or value.dtype is call.dtype) else load.to(call.dtype)


def _target(
    plan: PlanBuilder, call: Call, sizes: tuple[int, ...], first: Operand | None
) -> Operand:
    dtype = call.result_dtype
    if first:
        if first.sizes != sizes:
            raise Decline("the result is larger than the tensor that is to hold it")
        narrows = call.may_narrow and torch.can_cast(dtype, first.dtype)
        if first.dtype != dtype and not (narrows or call.is_predicate):
            raise Decline("the result has another dtype than the tensor that is to hold it")
        return plan.update(first)
    if out := plan.strided_out(sizes, dtype):
        return out
    if call.strides == "contiguous":
        return plan.allocate(sizes, dtype)
    inputs = [each if isinstance(each, Operand) else _NO_DIMS for each in call.operands]
    if call.strides == "suggested":
        if plan.device.type == "cpu":  # where ATen multiplies by the mask
            return plan.allocate(sizes, dtype, iterated_strides(sizes, inputs[::-1]))
        return plan.allocate(sizes, dtype, suggested_strides(sizes, inputs[-1:]))
    if call.strides == "preserved":
        if inputs[0].sizes != sizes:
            raise Decline("the result is larger than the input")
        return plan.allocate(sizes, dtype, preserved_strides(inputs[0]))
    # There ATen makes a converted copy of an input first, whose strides are those that count.
    if call.selects or plan.device.type == "cpu":
        for at in range(call.selects, len(inputs)):
            if inputs[at].dtype != call.dtype:
                inputs[at] = inputs[at].view(inputs[at].sizes, preserved_strides(inputs[at]))
    return plan.allocate(sizes, dtype, iterated_strides(sizes, inputs))


def is_fast_in_aten(call: Call, target: Operand, sources: list[Operand], in_place: bool) -> bool:
    if math.prod(target.sizes) <= LAUNCH_BOUND_ITERATIONS:
        return False  # our launch is quicker
    if call.strides == "contiguous" and not in_place:
        return False  # it copies first, and then fills
    typed = sources[call.selects :]
    return (
        target.dtype == call.result_dtype
        and all(each.dtype == call.dtype for each in typed)
        and all(each.steps == target.steps for each in sources)
        and target.is_dense
    )
