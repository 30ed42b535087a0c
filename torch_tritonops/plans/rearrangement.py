"""A copy from one or more sources, as nested loops through all of its arrays."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..integers import ceil_div
from ..layout import WIDEST_ELEMENT, Layout, scaled

Cuts = tuple[tuple[int, int], ...]
"""For each source, the first turn of a loop that it has, and how many."""


class Loop(NamedTuple):
    """`strides` are the target's and then each source's. A source's is negative in a flip."""

    size: int
    strides: tuple[int, ...]
    cuts: Cuts = ()

    def split(self, inner: int) -> tuple["Loop", "Loop"]:
        """Unless `inner` divides the size, the two run past the end of this loop."""
        outer = Loop(ceil_div(self.size, inner), scaled(self.strides, inner))
        return Loop(inner, self.strides), outer


Loops = tuple[Loop, ...]
"""The fastest first."""


class Buffer(NamedTuple):
    slot: int
    itemsize: int
    alignment: int
    element: str = ""  # Triton's name for it, in a copy that casts
    origin: int = 0

    @classmethod
    def of(cls, slot: int, layout: Layout, element: str = "", origin: int = 0) -> "Buffer":
        return cls(slot, layout.itemsize, layout.alignment, element, origin)


class Rearrangement(NamedTuple):
    """`loops` are in the target's order, and `buffers` in that of their strides."""

    name: str  # the kernel's, in a profile
    loops: Loops
    buffers: tuple[Buffer, ...]
    fill: bytes = b""  # the element that stands where no source has one
    wraps: bool = False  # a source goes on from its end to fill the turns before its cut

    @property
    def is_plain(self) -> bool:
        """Whether one source has every element."""
        return len(self.buffers) == 2 and not self.fill and not self.wraps

    def end(self, array: int) -> int:
        """The offset after an array's last element."""
        end = self.buffers[array].origin + 1
        for size, strides, cuts in self.loops:
            turns = cuts[array - 1][1] if cuts and array else size
            end += (turns and turns - 1) * abs(strides[array])
        return end

    def simplified(self) -> "Rearrangement":
        """The same copy in the fewest loops, and the widest elements that a kernel can move."""
        loops, target = _merged(self.loops), self.buffers[0]
        if target.itemsize > WIDEST_ELEMENT:
            doubled = (Loop(n, scaled(strides, 2), cuts) for n, strides, cuts in loops)
            loops = _merged([Loop(2, (1,) * len(self.buffers)), *doubled])
            return self._with(loops, target.itemsize // 2, self.fill)
        factor = self._moving_together(loops)
        if factor == 1:
            return Rearrangement(self.name, loops, *self[2:])
        (size, ones, cuts), *rest = loops
        cuts = tuple([(start // factor, length // factor) for start, length in cuts])
        wider = [Loop(n, tuple([s // factor for s in strides]), own) for n, strides, own in rest]
        loops = _merged([Loop(size // factor, ones, cuts), *wider])
        return self._with(loops, target.itemsize * factor, self.fill * factor)

    def _moving_together(self, loops: Loops) -> int:
        """How many neighbours can be taken for one element."""
        _, itemsize, _, casts, _ = self.buffers[0]
        if casts or not loops or set(loops[0].strides) != {1}:
            return 1
        most = min(WIDEST_ELEMENT, *[buffer.alignment for buffer in self.buffers]) // itemsize
        strides = [stride for loop in loops[1:] for stride in loop.strides]
        origins = [buffer.origin for buffer in self.buffers]
        return math.gcd(most or 1, loops[0].size, *origins, *strides, *sum(loops[0].cuts, ()))

    def _with(self, loops: Loops, itemsize: int, fill: bytes) -> "Rearrangement":
        buffers = [
            Buffer(slot, itemsize, alignment, "", origin * before // itemsize)
            for slot, before, alignment, _, origin in self.buffers
        ]
        return Rearrangement(self.name, loops, tuple(buffers), fill, self.wraps)


def loops_over(
    sizes: Sequence[int], strides: Iterable[Sequence[int]], cuts: Mapping[int, Cuts] | None = None
) -> Loops:
    """From each array's strides, and the cuts of some dims."""
    by_dim = zip(*strides, strict=True)
    own = [cuts.get(dim, ()) for dim in range(len(sizes))] if cuts else itertools.repeat(())
    return tuple(
        sorted(map(Loop, sizes, by_dim, own), key=lambda loop: (loop.strides[0], loop.size))
    )


def aligned_run(fast: Loops, slow: Loops, array: int) -> int:
    """The largest n such that `fast` reaches an array's elements n at a time, side by side.

    Each n start at a multiple of n, and no cut falls among them.
    """
    run, multiples, contiguous = 1, [], True
    for size, strides, cuts in fast:
        contiguous = contiguous and strides[array] == run
        if not contiguous:
            multiples.append(strides[array])
            continue
        if cuts and array:
            multiples += scaled((size, *cuts[array - 1]), run)
        run *= size
    return math.gcd(run, *multiples, *[loop.strides[array] for loop in slow])


def _merged(loops: Sequence[Loop]) -> Loops:
    merged: list[Loop] = []
    for loop in loops:
        if loop.size == 1 and not loop.cuts:
            continue
        if merged and not merged[-1].cuts:
            turns, strides, _ = merged[-1]
            if loop.strides == scaled(strides, turns):
                cuts = tuple([(start * turns, length * turns) for start, length in loop.cuts])
                merged[-1] = Loop(turns * loop.size, strides, cuts)
                continue
        merged.append(loop)
    return tuple(merged)
