"""From an expression to its result's tensor, its loops and its launches."""

import math

import torch

from ...core.broadcasting import broadcast_sizes
from ...core.loops import coalesce, loops_over
from ...core.operand import Operand
from ...core.output_strides import iterated_strides, preserved_strides
from ...core.plan import Decline, PlanBuilder
from ...core.tiles import LAUNCH_BOUND_ITERATIONS
from .expression import Expression
from .formula import FormulaBuilder
from .launch import launch_in_order, launch_transposing
from .transposing_tiles import select_transposing

DENSE_OPERANDS = "ATen is as fast where all operands are dense and of one dtype"

_NO_DIMS = Operand((), (), torch.bool)


def plan_elementwise(plan: PlanBuilder, expression: Expression, first: Operand | None) -> Operand:
    """`first` is the tensor that a call in place writes."""
    tensors = expression.tensors
    if not tensors:
        raise Decline("every operand is a number")
    sizes = broadcast_sizes(tensors)
    if 0 in sizes:
        raise Decline("ATen is as fast for an empty result")
    target = _target(plan, expression, sizes, first)
    sources = [x.expanded(sizes) for x in tensors]
    if not plan.force and _is_fast_in_aten(expression, target, sources, plan.in_place):
        raise Decline(DENSE_OPERANDS)
    for source in sources:
        if source.itemsize == target.itemsize and source.steps == target.steps:
            plan.may_alias(source)

    formula = FormulaBuilder(plan, expression, [target, *sources])
    loops = coalesce(loops_over(sizes, [each.strides for each in formula.operands]))
    if tiling := select_transposing(formula.operands, loops):
        plan.add(launch_transposing(formula.operands, loops, tiling, formula, plan.tile_scale))
    else:
        plan.add(*launch_in_order(formula.operands, loops, formula, plan.tile_scale))
    return target


def _target(
    plan: PlanBuilder, expression: Expression, sizes: tuple[int, ...], first: Operand | None
) -> Operand:
    dtype = expression.result_dtype
    if first:
        if first.sizes != sizes:
            raise Decline("the result is larger than the tensor that is to hold it")
        narrows = expression.may_narrow and torch.can_cast(dtype, first.dtype)
        if first.dtype != dtype and not (narrows or expression.is_predicate):
            raise Decline("the result has another dtype than the tensor that is to hold it")
        return plan.update(first)
    if out := plan.strided_out(sizes, dtype):
        return out
    if expression.is_contiguous:
        return plan.allocate(sizes, dtype)
    inputs = [each if isinstance(each, Operand) else _NO_DIMS for each in expression.operands]
    # There ATen makes a converted copy of an input first, whose strides are those that count.
    if expression.selects or plan.device.type == "cpu":
        for at in range(expression.selects, len(inputs)):
            if inputs[at].dtype != expression.dtype:
                inputs[at] = inputs[at].view(inputs[at].sizes, preserved_strides(inputs[at]))
    return plan.allocate(sizes, dtype, iterated_strides(sizes, inputs))


def _is_fast_in_aten(
    expression: Expression, target: Operand, sources: list[Operand], in_place: bool
) -> bool:
    if math.prod(target.sizes) <= LAUNCH_BOUND_ITERATIONS:
        return False  # our launch is quicker
    if expression.is_contiguous and not in_place:
        return False  # it copies first, and then fills
    typed = sources[expression.selects :]
    return (
        target.dtype == expression.result_dtype
        and all(each.dtype == expression.dtype for each in typed)
        and all(each.steps == target.steps for each in sources)
        and target.is_dense
    )
