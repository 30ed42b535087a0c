"""Copies of a convolution's operands, in layouts that its kernels can load in vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...core.operand import Operand
from ...core.plan import PlanBuilder
from ..expressions.plan import plan_padded_copy
from .iteration_space import with_all_coordinates
from .kernels.gemm import to_tf32


def packed(
    operand: Operand, order: Sequence[int], longer: Mapping[int, int] | None = None
) -> Operand:
    """Return the layout of a dense copy, whose dims lie in `order` from the fastest.

    A dim of size 0 is one that the operand does not have. Some others may be made `longer`.
    """
    sizes, strides, stride = list(operand.sizes), [0] * len(operand.sizes), 1
    for dim in order:
        sizes[dim] = (longer or {}).get(dim, sizes[dim])
        if sizes[dim] > 1:
            strides[dim], stride = stride, stride * sizes[dim]
    return Operand(tuple(sizes), tuple(strides), operand.dtype)


class Repacker:
    """This makes each copy once for all the passes of a plan."""

    def __init__(self, plan: PlanBuilder) -> None:
        self._plan = plan
        self._copies: list[tuple[Any, Operand]] = []  # a hash would fix a traced size
        self._scratch: list[tuple[Operand, Operand]] = []

    def copy_of(self, operand: Operand, layout: Operand, in_tf32: bool = False) -> Operand:
        """Return the operand in a layout from `packed`. Where that is longer, it holds zeros."""
        if operand._replace(slot=layout.slot) == layout and not in_tf32:
            return operand
        key = operand.slot, layout, in_tf32
        for known, copy in self._copies:
            if known == key:
                return copy
        copy = self._allocate(layout)
        plan_move(self._plan, copy, operand, to_tf32 if in_tf32 else None)
        self._copies.append((key, copy))
        return copy

    def scratch(self, layout: Operand) -> Operand:
        """Return memory for one pass alone, which a later copy in this layout will take over."""
        self._scratch.append((layout, self._allocate(layout)))
        return self._scratch[-1][1]

    def _allocate(self, layout: Operand) -> Operand:
        if self._scratch and self._scratch[-1][0] == layout:
            return self._scratch.pop()[1]
        elements = math.prod(filter(None, layout.sizes))
        return self._plan.allocate((elements,), layout.dtype).view(layout.sizes, layout.strides)


def plan_move(plan: PlanBuilder, target: Operand, source: Operand, function: Any = None) -> None:
    """Copy between operands that have a size of 0 where they lack a coordinate."""
    plan_padded_copy(plan, with_all_coordinates(target), with_all_coordinates(source), function)
