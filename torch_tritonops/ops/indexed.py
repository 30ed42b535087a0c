"""The three ways in which ATen's ops describe an index, each as loops. All raise `Decline`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..layout import Dim, Layout
from ..plans.indexing import Indexing, Slots
from ..plans.plan import Decline
from .record import Operand, wrapped_dim

_INDEX_TYPES = {torch.int32: "i32", torch.int64: "i64"}
_MOST_DIMS = 25  # ATen's limit

Strides = Sequence[int]


class Selection(NamedTuple):
    """The elements of a table that an index chooses along `dim`, as an array of `sizes`."""

    chooser: Operand  # the index tensor
    dim: int
    sizes: tuple[int, ...]
    index_strides: Strides
    taken: int = 1  # how many of `sizes` stand in for the table's `dim`

    def fixed_strides(self, table: Strides) -> Strides:
        """The table's, without the term that the index gives."""
        return (*table[: self.dim], *[0] * self.taken, *table[self.dim + 1 :])

    def indexing(
        self,
        table: Layout,
        sides: tuple[Strides, Strides],
        alignment: int,
        slots: Slots,
        wraps: bool,
    ) -> Indexing:
        """`sides` are the strides of source and target. The selection must not be empty."""
        if len(self.sizes) > _MOST_DIMS:
            raise Decline("a tensor has too many dims")
        extent = table.sizes[self.dim]
        if not extent:
            raise Decline("the indexed dim is empty")
        dims = tuple(map(Dim, self.sizes, *sides, zip(self.index_strides)))
        stride, index_type = table.steps[self.dim], _INDEX_TYPES[self.chooser.dtype]
        return Indexing(dims, extent, stride, wraps, index_type, table.itemsize, alignment, slots)


def with_a_dim(layout: Layout) -> Layout:
    """These ops take a tensor with no dims for one with a single element."""
    return layout if layout.sizes else layout.unsqueezed(0)


def by_element(table: Operand, dim: int, index: Operand) -> Selection:
    """As `gather` and `scatter` do: the index has an entry for each element."""
    sizes, chosen = with_a_dim(table.layout).sizes, with_a_dim(index.layout)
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
    sizes, chosen = with_a_dim(table.layout).sizes, with_a_dim(index.layout)
    if len(chosen.sizes) > 1:
        raise Decline("the index is not a vector")
    if not table.layout.sizes and chosen.sizes != (1,):
        raise Decline("a tensor with no dims takes exactly one index")
    return _in_place_of(sizes, wrapped_dim(dim, len(sizes)), index, chosen)


def by_subscript(table: Operand, indices: Sequence[Operand | None]) -> Selection:
    """As `x[:, ids]` does: the index has any shape, which takes the place of its dim."""
    if len(indices) > len(table.layout.sizes):
        raise Decline("there are more indices than dims")
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        raise Decline("there is not exactly one index tensor")
    ((dim, index),) = given
    return _in_place_of(table.layout.sizes, dim, index, index.layout)


def _in_place_of(sizes: tuple[int, ...], dim: int, index: Operand, chosen: Layout) -> Selection:
    _check_type(index)
    if not sizes[dim] and 0 not in chosen.sizes:
        raise Decline("the indexed dim is empty")
    before, after = sizes[:dim], sizes[dim + 1 :]
    strides = (0,) * dim + chosen.strides + (0,) * len(after)
    return Selection(index, dim, before + chosen.sizes + after, strides, len(chosen.sizes))


def _check_type(index: Operand) -> None:
    if index.dtype not in _INDEX_TYPES:
        raise Decline("the index is not int32 or int64")
