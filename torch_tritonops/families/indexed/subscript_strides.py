"""The strides that ATen gives `x[ids]`."""

import math

import torch

from ...core.operand import Operand
from ...core.output_strides import fastest_first
from ...core.strides import c_contiguous_stride, ordered_stride
from .selection import Selection


def subscript_strides(table: Operand, selection: Selection) -> tuple[int, ...]:
    sizes, index = selection.sizes, selection.indices
    others = table.sizes[: selection.dim] + table.sizes[selection.dim + 1 :]
    if 0 in sizes and math.prod(others) == 1:
        return c_contiguous_stride(sizes)
    if index.dtype == torch.int32 and not index.is_dense:  # ATen widens it into a copy
        order = fastest_first(index.sizes, [index.strides])
        index = index._replace(strides=ordered_stride(index.sizes, order))
    operands = selection.fixed_strides(table.strides), _viewed(index, selection)
    order = fastest_first(sizes, operands)
    if order == sorted(order, reverse=True):
        return c_contiguous_stride(sizes)
    # Unlike in `ordered_stride`, an empty dim leaves the slower ones a stride of 0.
    strides = {dim: math.prod(sizes[each] for each in order[:at]) for at, dim in enumerate(order)}
    return tuple(map(strides.__getitem__, range(len(sizes))))


def _viewed(index: Operand, selection: Selection) -> list[int]:
    """The index's strides once it has a dim of 1 for each of the table's others, and is broadcast.

    A dim of 1 that is not broadcast has the stride that would continue the dim after it.
    """
    sizes = selection.sizes
    strides = c_contiguous_stride(index.sizes) if 0 in index.sizes else index.strides
    viewed, following = [0] * len(sizes), strides[-1] if strides else 1
    for dim in reversed(range(len(sizes))):
        own = dim - selection.dim
        if sizes[dim] == 1:
            viewed[dim] = following
        elif 0 <= own < len(strides):
            viewed[dim], following = strides[own], strides[own] * (sizes[dim] or 1)
    return viewed
