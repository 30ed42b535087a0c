"""Where elements lie in memory, and which of them a sliding window sees."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .shapes import c_contiguous_stride

VECTOR_BYTES = 16
"""The widest load or store. Alignment beyond it changes nothing."""


@dataclass(frozen=True)
class Layout:
    """A tensor without its data. Strides count elements; `alignment` is its address's, in bytes."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    alignment: int = VECTOR_BYTES

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides, but 0 for a dim of size 1, whose stride may be anything."""
        pairs = zip(self.sizes, self.strides, strict=True)
        return tuple(stride if size > 1 else 0 for size, stride in pairs)

    @property
    def span(self) -> int:
        """The bytes from the start of the first element to the end of the last."""
        if 0 in self.sizes:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.sizes, self.strides, strict=True))
        return (last + 1) * self.itemsize

    @property
    def is_contiguous(self) -> bool:
        contiguous = replace(self, strides=c_contiguous_stride(self.sizes))
        return 0 in self.sizes or self.steps == contiguous.steps

    def unsqueezed(self, dim: int) -> "Layout":
        sizes = (*self.sizes[:dim], 1, *self.sizes[dim:])
        return replace(self, sizes=sizes, strides=(*self.strides[:dim], 0, *self.strides[dim:]))


@dataclass(frozen=True)
class Dim:
    """One loop of a move, and how far each of its turns advances on either side.

    `positions` does the same for coordinates that the kernel tracks, such as the row and column in
    a padded image. The size of a `fixed` dim belongs to a window's geometry, so it is compiled in.
    """

    size: int
    source: int
    target: int
    positions: tuple[int, ...] = ()
    fixed: bool = False

    def position(self, coordinate: int) -> int:
        return self.positions[coordinate] if coordinate < len(self.positions) else 0

    def scaled(self, factor: int, size: int) -> "Dim":
        """The loop of `size` turns, each as long as `factor` of this one's."""
        positions = tuple(step * factor for step in self.positions)
        return Dim(size, self.source * factor, self.target * factor, positions)

    def split(self, inner: int) -> tuple["Dim", "Dim"]:
        """Two loops that do this one's work. `inner` must divide its size."""
        return replace(self, size=inner), self.scaled(inner, self.size // inner)


Dims = tuple[Dim, ...]
"""Nested loops, the fastest first."""


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def coalesce(dims: Iterable[Dim]) -> Dims:
    """The fewest loops that visit the same addresses in the same order."""
    merged: list[Dim] = []
    for dim in dims:
        if dim.size == 1:
            continue
        if merged and merged[-1].scaled(merged[-1].size, dim.size) == replace(dim, fixed=False):
            inner = merged.pop()
            dim = replace(inner, size=inner.size * dim.size, fixed=inner.fixed and dim.fixed)
        merged.append(dim)
    return tuple(merged)


def in_halves(dims: Iterable[Dim]) -> Dims:
    """The same loops with strides that count half elements. `HALVES` is the loop they lack."""
    return tuple(replace(dim, source=2 * dim.source, target=2 * dim.target) for dim in dims)


HALVES = Dim(2, 1, 1, fixed=True)


@dataclass(frozen=True)
class Slide:
    """How a window slides along one spatial dim."""

    kernel: int
    dilation: int = 1
    padding: int = 0
    stride: int = 1

    @property
    def reach(self) -> int:
        """The positions from the first tap to the last, both included."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def is_valid(self) -> bool:
        return min(self.kernel, self.dilation, self.stride) > 0 and self.padding >= 0

    def is_trivial(self, size: int) -> bool:
        """The dim exists only to give a signal the rank of an image."""
        return size == 1 and self.kernel == 1 and self.padding == 0

    def count(self, size: int) -> int:
        """The windows that fit `size` positions and their padding: zero or less when none does."""
        return (size + 2 * self.padding - self.reach) // self.stride + 1


@dataclass(frozen=True)
class Window:
    """A sliding window over one to three spatial dims, outermost first as in a tensor's shape."""

    slides: tuple[Slide, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.slides) <= 3:
            raise ValueError(f"a window has 1 to 3 spatial dims, got {len(self.slides)}")

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        stride: Sequence[int],
    ) -> "Window":
        per_dim = zip(kernel, dilation, padding, stride, strict=True)
        return cls(tuple(Slide(*values) for values in per_dim))

    @property
    def taps(self) -> int:
        return math.prod(slide.kernel for slide in self.slides)

    def counts(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(slide.count(size) for slide, size in zip(self.slides, sizes, strict=True))
