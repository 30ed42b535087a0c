"""The strides that ATen gives `x[i, j]`."""

import math

import torch

from ...core.operand import Operand
from ...core.output_strides import fastest_first, preserved_strides
from ...core.strides import broadcasted_stride, c_contiguous_stride
from .selection import Selection


def subscript_strides(table: Operand, selection: Selection, on_gpu: bool) -> tuple[int, ...]:
    sizes = selection.sizes
    others = [size for dim, size in enumerate(table.sizes) if dim not in selection.dims]
    if 0 in sizes and math.prod(others) == 1:
        return c_contiguous_stride(sizes)
    views = [_viewed(index, selection) for index in selection.indices]
    if on_gpu and any(each.strides != views[0].strides for each in views):
        views = [each if each.is_contiguous else each.dense_view(each.sizes) for each in views]
    indices = [broadcasted_stride(each.sizes, each.strides, sizes) for each in views]
    order = fastest_first(sizes, [selection.fixed_strides(table.strides), *indices])
    if order == sorted(order, reverse=True):
        return c_contiguous_stride(sizes)
    # Unlike in `ordered_stride`, an empty dim leaves the slower ones a stride of 0.
    strides = {dim: math.prod(sizes[each] for each in order[:at]) for at, dim in enumerate(order)}
    return tuple(map(strides.__getitem__, range(len(sizes))))


def _viewed(index: Operand, selection: Selection) -> Operand:
    """Return the index once it is expanded as the others are, and has a dim of 1 for each of the
    table's.

    Any dim of 1 has the stride that would continue the dim after it.
    """
    taken = selection.taken
    shape = selection.sizes[taken.start : taken.stop]
    index = index.view(shape, _expanded(index, shape))
    if index.dtype == torch.int32:  # ATen widens it into a copy
        index = index.view(shape, preserved_strides(index))
    strides = c_contiguous_stride(shape) if 0 in shape else index.strides
    sizes = tuple([size if dim in taken else 1 for dim, size in enumerate(selection.sizes)])
    viewed, following = [0] * len(sizes), strides[-1] if strides else 1
    for dim in reversed(range(len(sizes))):
        if sizes[dim] == 1:
            viewed[dim] = following
        else:
            viewed[dim] = strides[dim - taken.start]
            following = viewed[dim] * (sizes[dim] or 1)
    return index.view(sizes, tuple(viewed))


def _expanded(index: Operand, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the strides that `Tensor.expand` gives, where a new dim of 1 continues the next."""
    strides = list(broadcasted_stride(index.sizes, index.strides, shape))
    for dim in reversed(range(len(shape) - len(index.sizes) if index.sizes else 0)):
        strides[dim] = strides[dim + 1] * shape[dim + 1] if shape[dim] == 1 else 0
    return tuple(strides)
