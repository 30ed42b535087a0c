"""Where elements lie in memory, and the loops that visit them."""

import math
import operator
from collections.abc import Iterable
from typing import NamedTuple, Protocol

VECTOR_BYTES = 16
"""The widest load or store. Alignment beyond it changes nothing."""

SECTOR_BYTES, LINE_BYTES = 32, 128
"""What memory moves at once, and what a cache looks up at once."""

WIDEST_ELEMENT = 8
"""The widest integer that a kernel moves. A wider element moves as two."""


class Layout(NamedTuple):
    """A tensor without its data. Strides count elements; `alignment` is its address's, in bytes."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    alignment: int = VECTOR_BYTES

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, but 0 for a dim of size 1, whose stride may be anything."""
        if 1 not in self.sizes:
            return self.strides
        pairs = zip(self.sizes, self.strides, strict=True)
        return tuple([stride if size != 1 else 0 for size, stride in pairs])

    @property
    def span(self) -> int:
        """The bytes from the start of the first element to the end of the last."""
        if 0 in self.sizes:
            return 0
        last = sum(map(operator.mul, self.sizes, self.strides)) - sum(self.strides)
        return (last + 1) * self.itemsize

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
        """Whether each dim steps over all the faster ones, so that no two elements coincide."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            if size > 1 and stride <= reach:
                return False
            reach += max(size - 1, 0) * stride
        return True

    @property
    def is_dense(self) -> bool:
        """Whether it is contiguous in some order of its dims."""
        return self.span == math.prod(self.sizes) * self.itemsize and self.is_injective

    @property
    def run(self) -> int:
        """The bytes that lie side by side before the first gap, in any order of its dims."""
        elements = 1
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            elements *= size if stride == elements else 1
        return elements * self.itemsize

    def unsqueezed(self, dim: int) -> "Layout":
        sizes, strides, itemsize, alignment = self
        sizes, strides = (*sizes[:dim], 1, *sizes[dim:]), (*strides[:dim], 0, *strides[dim:])
        return Layout(sizes, strides, itemsize, alignment)


class Dim(NamedTuple):
    """One loop of a move, and how far each of its turns advances on either side.

    `positions` does the same for coordinates that the kernel tracks, such as the row and column in
    a padded image. The size of a `fixed` dim belongs to a window's geometry, so it is compiled in.
    """

    size: int
    source: int
    target: int
    positions: tuple[int, ...] = ()
    fixed: bool = False

    def resized(self, size: int, fixed: bool = False) -> "Dim":
        return Dim(size, self.source, self.target, self.positions, fixed)

    def split(self, inner: int) -> tuple["Dim", "Dim"]:
        """Two loops that do this one's work. `inner` must divide its size."""
        size, source, target, positions, fixed = self
        outer = Dim(size // inner, source * inner, target * inner, scaled(positions, inner))
        return self.resized(inner, fixed), outer

    def continues(self, inner: "Dim") -> bool:
        """Whether a turn of this loop advances as far as all the turns of `inner`."""
        return (
            self.source == inner.source * inner.size
            and self.target == inner.target * inner.size
            and self.positions == scaled(inner.positions, inner.size)
        )


Dims = tuple[Dim, ...]
"""Nested loops, the fastest first."""


def scaled(steps: tuple[int, ...], factor: int) -> tuple[int, ...]:
    return steps and tuple([step * factor for step in steps])


class _Counted(Protocol):
    @property
    def size(self) -> int: ...


def volume(dims: Iterable[_Counted]) -> int:
    turns = 1
    for dim in dims:
        turns *= dim.size
    return turns


def coalesce(dims: Iterable[Dim]) -> Dims:
    """The fewest loops that visit the same addresses in the same order."""
    merged: list[Dim] = []
    for dim in dims:
        if dim.size == 1:
            continue
        if merged and dim.continues(inner := merged[-1]):
            merged[-1] = inner.resized(inner.size * dim.size, inner.fixed and dim.fixed)
        else:
            merged.append(dim)
    return tuple(merged)


def in_halves(dims: Iterable[Dim]) -> Dims:
    """The same loops with strides that count half elements. `HALVES` is the loop they lack."""
    return tuple(dim._replace(source=2 * dim.source, target=2 * dim.target) for dim in dims)


HALVES = Dim(2, 1, 1, fixed=True)
