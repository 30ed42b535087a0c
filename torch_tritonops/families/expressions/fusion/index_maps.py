"""Which iteration of a held call stands at each iteration of a fused kernel's loops.

Say that a call writes a (4, 6) matrix, and that the kernel reads `y.T[2:]` of it. The kernel's
first dim then moves along the call's second, from 2, and its second along the call's first. With
that map, each operand of the call is a view with the kernel's dims.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....core.operand import Operand
from ..nodes import memory_order

Sizes = tuple[int, ...]
Ranges = Mapping[int, tuple[int, int]]
"""By dim, a start and a length, as in a `Load`."""


class Unmappable(Exception):
    """No strides and ranges can describe the view."""


class Split(Exception):
    """A dim of the kernel runs through two of a call's, and so must become two."""

    def __init__(self, dim: int, inner: int) -> None:
        self.dim, self.inner = dim, inner


class View(NamedTuple):
    """A view has a stride for each of the kernel's dims, which may be negative."""

    origin: int  # the offset of the element at which every range starts
    strides: tuple[int, ...]
    valid: Ranges = {}
    wraps: bool = False

    def lengths(self, sizes: Sizes) -> Sizes:
        return tuple([self.valid[d][1] if d in self.valid else n for d, n in enumerate(sizes)])

    def extents(self, sizes: Sizes) -> Sizes:
        """Return the kernel's sizes, but 1 along each dim that only repeats it."""
        return tuple([n if stride else 1 for n, stride in zip(sizes, self.strides, strict=True)])

    def volume(self, sizes: Sizes) -> int:
        """Return its number of elements, not counting what a stride of 0 repeats."""
        return math.prod(self.extents(self.lengths(sizes)))


class IndexMap(NamedTuple):
    """Each step along the kernel's dim `d` is `steps[d]` steps along the call's dim `dims[d]`."""

    sizes: Sizes  # the kernel's
    dims: tuple[int | None, ...]  # None for one along which the call is only repeated
    steps: tuple[int, ...]
    corner: tuple[int, ...]  # the call's index where every range starts
    valid: Ranges = {}
    wraps: bool = False

    @classmethod
    def identity(cls, sizes: Sizes) -> "IndexMap":
        dims = tuple([None if size == 1 else dim for dim, size in enumerate(sizes)])
        return cls(sizes, dims, tuple([int(x is not None) for x in dims]), (0,) * len(sizes))

    def split(self, dim: int, inner: int) -> "IndexMap":
        """Return the same map with two dims in the place of one. It must have no ranges."""

        def doubled(values: tuple[int, ...], first: int, second: int) -> tuple[int, ...]:
            return *values[:dim], first, second, *values[dim + 1 :]

        sizes = doubled(self.sizes, self.sizes[dim] // inner, inner)
        steps = doubled(self.steps, self.steps[dim] * inner, self.steps[dim])
        return self._replace(sizes=sizes, dims=self.dims[: dim + 1] + self.dims[dim:], steps=steps)

    def view_of(
        self, operand: Operand, valid: Ranges | None = None, wraps: bool = False
    ) -> View | None:
        """Return the call's operand as the kernel sees it, or None if it has no element there."""
        steps, corner, ranges = operand.steps, list(self.corner), dict(self.valid)
        for dim, (start, length) in (valid or {}).items():
            along = [own for own, each in enumerate(self.dims) if each == dim]
            if len(along) > 1 or any(self.steps[own] != 1 for own in along):
                raise Unmappable
            own, at = along[0] if along else -1, corner[dim]
            first, count = ranges.get(own, (0, self.sizes[own])) if along else (0, 1)
            if wraps and not along:
                corner[dim] = (at - start) % length
            elif wraps:
                if count != length or (self.valid and not self.wraps):
                    raise Unmappable
                ranges[own] = (first + start) % length, length
            else:
                low, high = max(at, start), min(at + count, start + length)
                if low >= high:
                    return None
                if high - low < count and self.wraps:
                    raise Unmappable
                if high - low < count:
                    ranges[own] = first + low - at, high - low
                corner[dim] = low - start
        # An operand's own origin is that of its lowest element.
        places = zip(corner, operand.sizes, steps, strict=True)
        origin = operand.origin + sum([(at - (n - 1) * (x < 0)) * x for at, n, x in places])
        pairs = zip(self.dims, self.steps, strict=True)
        strides = tuple([0 if dim is None else step * steps[dim] for dim, step in pairs])
        is_wrapping = self.wraps or (wraps and ranges != self.valid)
        if is_wrapping:  # it is all the same where a broadcast starts
            ranges = {dim: each for dim, each in ranges.items() if strides[dim] and each[0]}
        return View(origin, strides, ranges, is_wrapping and bool(ranges))

    def along(self, dims: Sequence[int]) -> list[int]:
        """Return the kernel's dims that move along these of the call."""
        return [own for own, each in enumerate(self.dims) if each is not None and each in dims]

    def with_reduced(self, like: Operand, dims: Sequence[int]) -> "IndexMap":
        """Return a map whose idle dims run through those that a call reduces of such terms."""
        idle = [dim for dim, each in enumerate(self.dims) if each is None and self.sizes[dim] > 1]
        terms = like.dense_view(
            tuple([n if dim in dims else 1 for dim, n in enumerate(like.sizes)])
        )
        own = terms.dense_view(tuple([n if d in idle else 1 for d, n in enumerate(self.sizes)]))
        if math.prod(own.sizes) != math.prod(terms.sizes):
            raise Unmappable
        more = locate(self.sizes, View(0, own.steps), terms)
        dims_of = tuple([more.dims[d] if d in idle else x for d, x in enumerate(self.dims)])
        return self._replace(dims=dims_of, steps=tuple(map(operator.add, self.steps, more.steps)))


def locate(sizes: Sizes, view: View, operand: Operand) -> IndexMap:
    """Return the map under which `operand` is `view`. None of its elements may coincide.

    The offsets are taken apart into digits, one for each of the operand's dims. That is a map as
    long as no digit carries into the next.
    """
    order, own = memory_order(operand)[::-1], operand.steps
    corner, rest = [0] * len(own), view.origin - operand.origin
    for at in order:
        corner[at], rest = rest // own[at], rest % own[at]
    lowest, highest, dims, steps = list(corner), list(corner), [], []
    for at, (length, stride) in enumerate(zip(view.lengths(sizes), view.strides, strict=True)):
        dim = next((x for x in order if own[x] <= abs(stride)), None) if length > 1 else None
        step = 0 if dim is None else stride // own[dim]
        dims.append(dim)
        steps.append(step)
        if length > 1 and stride != (0 if dim is None else step * own[dim]):
            raise Unmappable
        if dim is None:
            continue
        inner = operand.sizes[dim] // abs(step)
        if 1 < inner < length and length % inner == 0 and at not in view.valid:
            raise Split(at, inner)
        (highest if step > 0 else lowest)[dim] += step * (length - 1)
    if rest or min(lowest, default=0) < 0 or any(map(operator.ge, highest, operand.sizes)):
        raise Unmappable
    return IndexMap(sizes, tuple(dims), tuple(steps), tuple(corner), view.valid, view.wraps)
