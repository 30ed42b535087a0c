"""What the plans of indexed ops share: the problem, and its loops in packs."""

import math
from typing import NamedTuple

from ..kernels.lookup import Lookup
from ..layout import Dim, Dims, coalesce
from .arguments import Arguments

SAME_INDEX = (0,)
"""The positions of a loop along which the index does not change."""


class Slots(NamedTuple):
    source: int
    target: int
    indices: int
    scratch: int  # the first


class Indexing(NamedTuple):
    """A move in which one side, the table, also advances by `stride` times an index.

    Each of `dims` has its stride in the index tensor as its one position.
    """

    dims: Dims
    extent: int
    stride: int
    wraps: bool  # a negative index counts from the end
    index_type: str
    itemsize: int
    alignment: int  # of source and target alike
    slots: Slots

    def lookup(self, arguments: Arguments) -> Lookup:
        return Lookup(
            arguments.pointer(self.slots.indices, self.index_type),
            arguments.offset(self.extent),
            arguments.offset(self.stride),
            arguments.offset(self.extent * self.wraps),
        )

    def largest_offset(self) -> int:
        source = target = index = 0
        for size, source_stride, target_stride, (index_stride,), _ in self.dims:
            source += (size - 1) * source_stride
            target += (size - 1) * target_stride
            index += (size - 1) * index_stride
        return max(max(source, target) + self.extent * max(self.stride, 1), index)

    def longest_vector(self) -> int:
        """How many elements at a time are contiguous, aligned, and of one index."""
        if not self.dims or self.dims[0][1:4] != (1, 1, SAME_INDEX):
            return 1
        run, *rest = self.dims
        strides = [stride for dim in rest for stride in (dim.source, dim.target)]
        return math.gcd(self.alignment // self.itemsize or 1, run.size, self.stride, *strides)

    def packs(self, vector: int) -> Dims:
        """The loops that step from one `vector` of elements to the next."""
        if vector == 1:
            return self.dims
        return coalesce([self.dims[0].split(vector)[1], *self.dims[1:]])

    def in_elements_of(self, itemsize: int) -> "Indexing":
        """The same work in parts of elements, or in groups that `longest_vector` allows."""
        old = self.itemsize
        if itemsize == old:
            return self
        dims = self.packs(itemsize // old or 1)
        scaled = [Dim(n, a * old // itemsize, b * old // itemsize, at) for n, a, b, at, _ in dims]
        dims = coalesce([Dim(old // itemsize or 1, 1, 1, SAME_INDEX), *scaled])
        return self._replace(dims=dims, stride=self.stride * old // itemsize, itemsize=itemsize)


def loops_of(dims: Dims) -> list[tuple[int, int, int, int]]:
    """For `Arguments.nest`: through source, target and index."""
    return [(size, a, b, index) for size, a, b, (index,), _ in dims] or [(1, 0, 0, 0)]
