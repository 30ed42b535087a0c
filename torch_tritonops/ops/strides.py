"""The strides that ATen gives a result. They follow the order of its operands'."""

import math
from collections.abc import Sequence

import torch

from ..layout import Layout
from ..shapes import c_contiguous_stride, ordered_stride
from .indexed import Selection, Strides


def preserved_strides(layout: Layout) -> tuple[int, ...]:
    """Those of `empty_like`."""
    if 0 in layout.sizes or layout.is_dense:
        return layout.strides
    return ordered_stride(layout.sizes, _fastest_first(layout.sizes, [layout.strides]))


def suggested_strides(sizes: Sequence[int], like: Sequence[Layout]) -> tuple[int, ...]:
    """Channels last if all of `like` look so, and otherwise contiguous."""
    if all(map(_looks_channels_last, like)):
        return ordered_stride(sizes, _channels_last_order(len(sizes)))
    return c_contiguous_stride(sizes)


def _channels_last_order(rank: int) -> tuple[int, ...]:
    return 1, *range(rank - 1, 1, -1), 0


def _looks_channels_last(layout: Layout) -> bool:
    """Gaps are allowed. Where dims of size 1 leave it in doubt, ATen says no."""
    sizes, strides = layout.sizes, layout.strides
    if len(sizes) not in (4, 5) or 0 in sizes or strides[1] == 0:
        return False
    reach = strides[1]
    for dim in _channels_last_order(len(sizes)):
        if strides[dim] < reach or (dim == 0 and reach == strides[1]):
            return False
        reach = strides[dim] * sizes[dim]
    return True


def subscript_strides(table: Layout, selection: Selection) -> tuple[int, ...]:
    """Those of `x[ids]`."""
    sizes, index = selection.sizes, selection.chooser.layout
    if (
        0 in sizes
        and math.prod(table.sizes[: selection.dim] + table.sizes[selection.dim + 1 :]) == 1
    ):
        return c_contiguous_stride(sizes)
    if selection.chooser.dtype == torch.int32 and not index.is_dense:  # ATen widens it into a copy
        order = _fastest_first(index.sizes, [index.strides])
        index = index._replace(strides=ordered_stride(index.sizes, order))
    operands = selection.fixed_strides(table.strides), _viewed(index, selection)
    order = _fastest_first(sizes, operands)
    if order == sorted(order, reverse=True):
        return c_contiguous_stride(sizes)
    # Unlike in `ordered_stride`, an empty dim leaves the slower ones a stride of 0.
    strides = {dim: math.prod(sizes[each] for each in order[:at]) for at, dim in enumerate(order)}
    return tuple(map(strides.__getitem__, range(len(sizes))))


def _viewed(index: Layout, selection: Selection) -> list[int]:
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


def _fastest_first(sizes: Sequence[int], operands: Sequence[Strides]) -> list[int]:
    """No sort key gives this order: a stride of 0 has no opinion, and dims move past those."""
    order = list(reversed(range(len(sizes))))
    for start in range(1, len(order)):
        moving = start
        for earlier in reversed(range(start)):
            slower = _is_slower(order[earlier], order[moving], sizes, operands)
            if slower:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
            elif slower is not None:
                break
    return order


def _is_slower(a: int, b: int, sizes: Sequence[int], operands: Sequence[Strides]) -> bool | None:
    """The first operand that can tell decides."""
    for strides in operands:
        if strides[a] and strides[b] and (strides[a] != strides[b] or sizes[a] > sizes[b]):
            return strides[a] >= strides[b]
    return None
