"""The one problem that every indexed op becomes."""

import math
from typing import NamedTuple

import torch

from ...core.dtypes import WORDS
from ...core.integers import gcd
from ...core.loops import (
    SOURCE,
    TARGET,
    Loops,
    coalesce,
    in_groups,
    in_halves,
    max_offset,
    vector_width,
)
from ...core.operand import VECTOR_BYTES, WIDEST_ELEMENT, Operand

INDEX = 2
"""The index tensor's place among a loop's strides."""


class Indexing(NamedTuple):
    """A move in which one side, the table, also advances by `stride` times an index.

    `x[ids]` of a 9 x 4 table and 6 indices is `(Loop(4, (1, 1, 0)), Loop(6, (4, 0, 1)))`, with an
    extent of 9 and a stride of 4.
    """

    loops: Loops
    target: Operand
    source: Operand
    indices: Operand
    extent: int
    stride: int
    wraps: bool  # a negative index counts from the end

    def largest_offset(self, loops: Loops) -> int:
        """In any operand, when it is visited by these loops."""
        target, source, index = (max_offset(loops, number) for number in (TARGET, SOURCE, INDEX))
        return max(max(target, source) + self.extent * max(self.stride, 1), index)

    def vector(self) -> int:
        """How many elements at a time are contiguous, aligned, and of one index."""
        fast, slow = self.loops[:1], self.loops[1:]
        if not fast or fast[0].strides[INDEX]:
            return 1
        store = vector_width(self.target, TARGET, fast, slow)
        return gcd(store, vector_width(self.source, SOURCE, fast, slow), self.stride)

    def by_vector(self, vector: int) -> Loops:
        """The loops that step from one `vector` of elements to the next."""
        if vector == 1:
            return self.loops
        return coalesce([self.loops[0].split(vector)[1], *self.loops[1:]])

    def in_elements_of(self, dtype: torch.dtype) -> "Indexing":
        """The same work in halves of elements, or in groups that `vector` allows."""
        loops, old, new = self.loops, self.target.itemsize, dtype.itemsize
        if new < old:
            loops = coalesce(in_halves(loops, coordinates=1))
        elif new > old:
            loops = in_groups(loops, 2, new // old)
        sides = self.target.pointer_to(dtype), self.source.pointer_to(dtype)
        stride = self.stride * old // new
        return Indexing(loops, *sides, self.indices, self.extent, stride, self.wraps)

    def in_words(self) -> tuple["Indexing", int]:
        """A pure move in the widest integers that it allows, and how many make a vector."""
        vector_bytes = self.target.itemsize * self.vector()
        wide = self.in_elements_of(WORDS[min(vector_bytes, WIDEST_ELEMENT)])
        return wide, wide.vector() if vector_bytes == VECTOR_BYTES else 1

    def in_reading_order(self) -> "Indexing":
        loops = sorted(self.loops, key=lambda loop: loop.target)
        return Indexing(coalesce(loops), *self[1:])

    def in_writing_order(self) -> "Indexing":
        """Neighbouring threads write neighbours, unless the index parts those anyway."""
        loops = [loop for loop in self.loops if loop.size > 1]
        loops.sort(key=lambda loop: (loop.target or self.stride, loop.source))
        if loops and loops[0].strides[INDEX]:
            loops.sort(key=lambda loop: loop.source or loop.strides[INDEX] or math.inf)
        return Indexing(coalesce(loops), *self[1:])
