"""The three ways in which ATen's ops describe an index, each as loops. All raise `Decline`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...core.loops import Loop
from ...core.operand import Operand
from ...core.output_strides import Strides
from ...core.plan import Decline
from ...core.record import wrapped_dim
from .problem import Indexing

_MOST_DIMS = 25  # ATen's limit


class Selection(NamedTuple):
    """The elements of a table that an index chooses along `dim`, as an array of `sizes`."""

    indices: Operand
    dim: int
    sizes: tuple[int, ...]
    index_strides: Strides
    taken: int = 1  # how many of `sizes` stand in for the table's `dim`
    is_subscript: bool = False  # as in `x[ids]`, where a negative index counts from the end

    def fixed_strides(self, table: Strides) -> Strides:
        """The table's, without the term that the index gives."""
        return (*table[: self.dim], *[0] * self.taken, *table[self.dim + 1 :])

    def indexing(self, table: Operand, other: Operand | None, is_read: bool = False) -> Indexing:
        """A move between the table and `other`, or from one value. It must not be empty."""
        table = with_a_dim(table)
        if len(self.sizes) > _MOST_DIMS:
            raise Decline("a tensor has too many dims")
        if not table.sizes[self.dim]:
            raise Decline("the indexed dim is empty")
        chosen = table.view(self.sizes, tuple(self.fixed_strides(table.strides)))
        other = with_a_dim(other or chosen)  # a value allows whatever vectors the table does
        target, source = (other, chosen) if is_read else (chosen, other)
        strides = zip(target.strides, source.strides, self.index_strides, strict=False)
        loops, along = tuple(map(Loop, self.sizes, strides)), table.sizes[self.dim]
        stride = table.steps[self.dim]
        return Indexing(loops, target, source, self.indices, along, stride, self.is_subscript)


def with_a_dim(tensor: Operand) -> Operand:
    """These ops take a tensor with no dims for one with a single element."""
    return tensor if tensor.sizes else tensor.unsqueezed(0)


def by_element(table: Operand, dim: int, index: Operand) -> Selection:
    """As `gather` and `scatter` do: the index has an entry for each element."""
    sizes, chosen = with_a_dim(table).sizes, with_a_dim(index)
    dim = wrapped_dim(dim, len(sizes))
    if 0 not in chosen.sizes:  # ATen asks nothing of an empty index
        _check_type(index)
        if len(chosen.sizes) != len(sizes):
            raise Decline("the index and the input differ in their number of dims")
        if any(chosen.sizes[at] > size for at, size in enumerate(sizes) if at != dim):
            raise Decline("the index is larger than the input")
    return Selection(index, dim, chosen.sizes, chosen.strides)


def by_slice(table: Operand, dim: int, index: Operand) -> Selection:
    """As `index_select` and `index_add` do: the index is a vector."""
    sizes, chosen = with_a_dim(table).sizes, with_a_dim(index)
    if len(chosen.sizes) > 1:
        raise Decline("the index is not a vector")
    if not table.sizes and chosen.sizes != (1,):
        raise Decline("a tensor with no dims takes exactly one index")
    return _in_place_of(sizes, wrapped_dim(dim, len(sizes)), index, chosen)


def by_subscript(table: Operand, indices: Sequence[Operand | None]) -> Selection:
    """As `x[:, ids]` does: the index has any shape, which takes the place of its dim."""
    if len(indices) > len(table.sizes):
        raise Decline("there are more indices than dims")
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        raise Decline("there are several index tensors" if given else "there is no index tensor")
    ((dim, index),) = given
    if index.dtype in (torch.bool, torch.uint8):
        raise Decline("the index is a mask")
    return _in_place_of(table.sizes, dim, index, index)._replace(is_subscript=True)


def _in_place_of(sizes: tuple[int, ...], dim: int, index: Operand, chosen: Operand) -> Selection:
    _check_type(index)
    if not sizes[dim] and 0 not in chosen.sizes:
        raise Decline("the indexed dim is empty")
    before, after = sizes[:dim], sizes[dim + 1 :]
    strides = (0,) * dim + chosen.strides + (0,) * len(after)
    return Selection(index, dim, before + chosen.sizes + after, strides, len(chosen.sizes))


def _check_type(index: Operand) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise Decline("the index is not int32 or int64")
