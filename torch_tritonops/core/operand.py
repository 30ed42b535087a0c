"""A tensor as a planner sees it."""

import math
import operator
from typing import NamedTuple

import torch

from .integers import minimum
from .strides import broadcasted_stride, c_contiguous_stride

VECTOR_BYTES = 16
"""The widest load or store. Alignment beyond it changes nothing."""

SECTOR_BYTES, LINE_BYTES = 32, 128
"""What memory moves at once, and what a cache looks up at once."""

WIDEST_ELEMENT = 8
"""The widest integer that a kernel moves. A wider element moves as two."""


class Operand(NamedTuple):
    """An operand is a tensor without its data. Strides count elements."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    slot: int = 0  # its place among the tensors of a plan
    alignment: int = VECTOR_BYTES  # of the slot's address, in bytes
    origin: int = 0  # the offset of its first element from that address

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def steps(self) -> tuple[int, ...]:
        """Return the strides, but 0 for a dim of size 1, whose stride may be anything."""
        if 1 not in self.sizes:
            return self.strides
        pairs = zip(self.sizes, self.strides, strict=True)
        return tuple([stride if size != 1 else 0 for size, stride in pairs])

    @property
    def span(self) -> int:
        """Return the bytes from the start of the first element to the end of the last."""
        if 0 in self.sizes:
            return 0
        last = sum(map(operator.mul, self.sizes, self.strides)) - sum(self.strides)
        return (last + 1) * self.itemsize

    @property
    def distinct_bytes(self) -> int:
        """Return the bytes of its elements, less what a broadcast or an overlap repeats."""
        if 0 in self.sizes:
            return 0
        sizes = [size for size, stride in zip(self.sizes, self.strides, strict=True) if stride]
        return minimum(math.prod(sizes) * self.itemsize, self.span)

    @property
    def is_contiguous(self) -> bool:
        dense = 1
        for size, stride in zip(self.sizes[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != dense:
                return 0 in self.sizes
            dense *= size
        return True

    @property
    def is_injective(self) -> bool:
        """Return whether each dim steps over all the faster ones, so that no elements coincide."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            if size > 1 and stride <= reach:
                return False
            reach += max(size - 1, 0) * stride
        return True

    @property
    def is_dense(self) -> bool:
        """Return whether it is contiguous in some order of its dims."""
        return self.span == math.prod(self.sizes) * self.itemsize and self.is_injective

    @property
    def contiguous_bytes(self) -> int:
        """Return the bytes that lie side by side before the first gap, in any order of its dims."""
        elements = 1
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            elements *= size if stride == elements else 1
        return elements * self.itemsize

    def lies_as(self, other: "Operand") -> bool:
        """Return whether its offsets and vectors serve the other too."""
        is_aligned = other.alignment == VECTOR_BYTES and other.origin == self.origin == 0
        return is_aligned and other.steps == self.steps

    def view(self, sizes: tuple[int, ...], strides: tuple[int, ...], shift: int = 0) -> "Operand":
        """Return a view as `as_strided` does, which starts `shift` elements on."""
        return Operand(sizes, strides, self.dtype, self.slot, self.alignment, self.origin + shift)

    def dense_view(self, sizes: tuple[int, ...]) -> "Operand":
        """Return a view as `Tensor.view` does of a contiguous tensor."""
        return self.view(sizes, c_contiguous_stride(sizes))

    def expanded(self, sizes: tuple[int, ...]) -> "Operand":
        return self.view(sizes, broadcasted_stride(self.sizes, self.strides, sizes))

    def unsqueezed(self, dim: int) -> "Operand":
        sizes, strides = self.sizes, self.strides
        return self.view((*sizes[:dim], 1, *sizes[dim:]), (*strides[:dim], 0, *strides[dim:]))

    def pointer_to(self, dtype: torch.dtype) -> "Operand":
        """Return its address alone, in elements of another type.

        This is for use once loops hold its strides.
        """
        origin = self.origin * self.dtype.itemsize // dtype.itemsize
        return Operand((), (), dtype, self.slot, self.alignment, origin)
