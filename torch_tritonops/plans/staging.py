"""A plan of several launches, with scratch between them."""

import math

from ..layout import VECTOR_BYTES, Layout
from ..shapes import c_contiguous_stride
from .copy import launch_copy
from .plan import Launch, Plan, Request, Scratch
from .rearrangement import Buffer, Rearrangement, loops_over


def strides_along(sizes: tuple[int, ...], fastest: int) -> tuple[int, ...]:
    """Those of a dense tensor with one dim moved to the end: dim 1 for channels last."""
    fastest %= len(sizes)
    *others, _ = c_contiguous_stride((*sizes[:fastest], *sizes[fastest + 1 :], sizes[fastest]))
    return *others[:fastest], 1, *others[fastest:]


class Staging:
    """The first `slots` are the call's own."""

    def __init__(self, slots: int, request: Request) -> None:
        self.launches: list[Launch] = []
        self._scratch: list[Scratch] = []
        self._slots, self._request = slots, request

    def reserve(self, scratch: Scratch) -> int:
        self._scratch.append(scratch)
        return self._slots + len(self._scratch) - 1

    def along(self, slot: int, layout: Layout, fastest: int) -> tuple[int, Layout]:
        """The tensor, copied first unless it is contiguous along a dim."""
        sizes, strides, itemsize, _ = layout
        if sizes[fastest] == 1 or strides[fastest] == 1:
            return slot, layout
        copied = Layout(sizes, strides_along(sizes, fastest), itemsize)
        target = Buffer(self.reserve(Scratch(math.prod(sizes), itemsize)), itemsize, VECTOR_BYTES)
        loops = loops_over(sizes, (copied.strides, strides))
        copy = Rearrangement("copy", loops, (target, Buffer.of(slot, layout)))
        self.launches.append(launch_copy(copy, self._request))
        return target.slot, copied

    def plan(self, result: Layout) -> Plan:
        return Plan(result.sizes, result.strides, tuple(self.launches), tuple(self._scratch))
