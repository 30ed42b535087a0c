"""The three ways in which ATen's ops describe an index, each as loops. All raise `Decline`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...core.broadcasting import broadcast_sizes
from ...core.loops import Loop
from ...core.operand import Operand
from ...core.output_strides import Strides
from ...core.plan import Decline
from ...core.record import wrapped_dim
from .problem import Index, Indexing

MOST_DIMS = 25  # ATen's limit

Subscripts = Sequence[Operand | None]


class Selection(NamedTuple):
    """These are the elements of a table that an index for each of `dims` chooses, as an array of
    `sizes`.
    """

    indices: tuple[Operand, ...]
    dims: tuple[int, ...]
    sizes: tuple[int, ...]
    index_strides: tuple[Strides, ...]  # each one's along `sizes`
    taken: range  # those of `sizes` that stand in for the table's `dims`
    is_subscript: bool = False  # as in `x[ids]`, where a negative index counts from the end

    def fixed_strides(self, table: Strides) -> tuple[int, ...]:
        """Return the table's strides, without the terms that the indices give."""
        others = [stride for dim, stride in enumerate(table) if dim not in self.dims]
        return *others[: self.taken.start], *[0] * len(self.taken), *others[self.taken.start :]

    def indexing(self, table: Operand, other: Operand | None, is_read: bool = False) -> Indexing:
        """Return a move between the table and `other`, or from one value. It must not be empty."""
        table = with_a_dim(table)
        if len(self.sizes) > MOST_DIMS:
            raise Decline("a tensor has too many dims")
        if not all(table.sizes[dim] for dim in self.dims):
            raise Decline("the indexed dim is empty")
        chosen = table.view(self.sizes, self.fixed_strides(table.strides))
        other = with_a_dim(other or chosen)  # a value allows whatever vectors the table does
        target, source = (other, chosen) if is_read else (chosen, other)
        strides = zip(target.strides, source.strides, *self.index_strides, strict=False)
        indices = [
            Index(index, table.sizes[dim], table.steps[dim])
            for index, dim in zip(self.indices, self.dims, strict=True)
        ]
        loops = tuple(map(Loop, self.sizes, strides))
        return Indexing(loops, target, source, tuple(indices), self.is_subscript)


def with_a_dim(tensor: Operand) -> Operand:
    """Return the tensor with at least one dim.

    These ops take a tensor with no dims for one with a single element.
    """
    return tensor if tensor.sizes else tensor.unsqueezed(0)


def by_element(table: Operand, dim: int, index: Operand) -> Selection:
    """Select as `gather` and `scatter` do: the index has an entry for each element."""
    sizes, chosen = with_a_dim(table).sizes, with_a_dim(index)
    dim = wrapped_dim(dim, len(sizes))
    if 0 not in chosen.sizes:  # ATen asks nothing of an empty index
        _check_type(index)
        if len(chosen.sizes) != len(sizes):
            raise Decline("the index and the input differ in their number of dims")
        if any(chosen.sizes[at] > size for at, size in enumerate(sizes) if at != dim):
            raise Decline("the index is larger than the input")
    return Selection((index,), (dim,), chosen.sizes, (chosen.strides,), range(dim, dim + 1))


def by_slice(table: Operand, dim: int, index: Operand) -> Selection:
    """Select as `index_select` and `index_add` do: the index is a vector."""
    sizes, chosen = with_a_dim(table).sizes, with_a_dim(index)
    if len(chosen.sizes) > 1:
        raise Decline("the index is not a vector")
    if not table.sizes and chosen.sizes != (1,):
        raise Decline("a tensor with no dims takes exactly one index")
    return _in_place_of(sizes, {wrapped_dim(dim, len(sizes)): index}, chosen.sizes)


def by_subscript(table: Operand, indices: Subscripts) -> Selection:
    """Select as `x[:, i, j]` does: the indices have any shapes that broadcast together."""
    if len(indices) > len(table.sizes):
        raise Decline("there are more indices than dims")
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if not given:
        raise Decline("there is no index tensor")
    if any(index.dtype == torch.bool for index in given.values()):
        raise Decline("there is a mask among several indices")
    shape = broadcast_sizes(list(given.values()))
    return _in_place_of(table.sizes, given, shape)._replace(is_subscript=True)


def _in_place_of(
    sizes: tuple[int, ...], indices: dict[int, Operand], shape: tuple[int, ...]
) -> Selection:
    """Return the selection of indices that broadcast to `shape`.

    `shape` takes the place of the indexed dims, or comes first if those are not adjacent.
    """
    dims = tuple(indices)
    for dim, index in indices.items():
        _check_type(index)
        if not sizes[dim] and 0 not in shape:
            raise Decline("the indexed dim is empty")
    others = tuple([size for dim, size in enumerate(sizes) if dim not in indices])
    start = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    before, after = others[:start], others[start:]
    strides = [
        (*[0] * start, *index.expanded(shape).strides, *[0] * len(after))
        for index in indices.values()
    ]
    taken = range(start, start + len(shape))
    return Selection(tuple(indices.values()), dims, before + shape + after, tuple(strides), taken)


def _check_type(index: Operand) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise Decline("the index is not int32 or int64")
