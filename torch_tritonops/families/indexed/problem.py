"""The one problem that every indexed op becomes."""

import math
from typing import NamedTuple

import torch

from ...core.dtypes import WORDS
from ...core.integers import gcd, maximum
from ...core.loops import (
    SOURCE,
    TARGET,
    Loop,
    Loops,
    coalesce,
    in_groups,
    in_halves,
    max_offset,
    vector_width,
)
from ...core.operand import VECTOR_BYTES, WIDEST_ELEMENT, Operand

INDEX = 2
"""The first index tensor's place among a loop's strides. Any others follow it."""


class Index(NamedTuple):
    """This is an index tensor, and the dim of the table that it chooses along."""

    tensor: Operand
    extent: int
    stride: int
    is_mask: bool = False  # then the tensor has its ranks, and the compact side is the table


class Indexing(NamedTuple):
    """This is a move in which one side, the table, also advances by each index times its stride.

    `x[ids]` of a 9 x 4 table and 6 indices is `(Loop(4, (1, 1, 0)), Loop(6, (4, 0, 1)))`, with an
    extent of 9 and a stride of 4.
    """

    loops: Loops
    target: Operand
    source: Operand
    indices: tuple[Index, ...]
    wraps: bool = False  # a negative index counts from the end

    @property
    def extent(self) -> int:
        """Return how many choices there are."""
        return math.prod([each.extent for each in self.indices])

    @property
    def stride(self) -> int:
        """Return the stride between the nearest choices."""
        return min([each.stride for each in self.indices if each.stride], default=0)

    @property
    def chooses_rows(self) -> bool:
        """Return whether the loops are a contiguous row of the target, and then one index's
        entries.
        """
        if len(self.loops) != 2 or len(self.indices) > 1:
            return False
        row, entries = self.loops
        return row.target == 1 and not is_indexed(row) and not entries.target

    def largest_offset(self, loops: Loops) -> int:
        """Return the largest offset in any operand, when it is visited by these loops."""
        operands = range(INDEX + len(self.indices))
        target, source, *places = (max_offset(loops, number) for number in operands)
        chosen = sum([each.extent * max(each.stride, 1) for each in self.indices])
        return maximum(maximum(target, source) + chosen, *places)

    def vector(self) -> int:
        """Return how many elements at a time are contiguous, aligned, and of one index."""
        fast, slow = self.loops[:1], self.loops[1:]
        if not fast or is_indexed(fast[0]):
            return 1
        store = vector_width(self.target, TARGET, fast, slow)
        strides = [each.stride for each in self.indices]
        return gcd(store, vector_width(self.source, SOURCE, fast, slow), *strides)

    def by_vector(self, vector: int) -> Loops:
        """Return the loops that step from one `vector` of elements to the next."""
        if vector == 1:
            return self.loops
        return coalesce([self.loops[0].split(vector)[1], *self.loops[1:]])

    def in_elements_of(self, dtype: torch.dtype) -> "Indexing":
        """Return the same work in halves of elements, or in groups that `vector` allows."""
        loops, old, new = self.loops, self.target.itemsize, dtype.itemsize
        if new < old:
            loops = coalesce(in_halves(loops, coordinates=len(self.indices)))
        elif new > old:
            loops = in_groups(loops, 2, new // old)
        sides = self.target.pointer_to(dtype), self.source.pointer_to(dtype)
        indices = [each._replace(stride=each.stride * old // new) for each in self.indices]
        return Indexing(loops, *sides, tuple(indices), self.wraps)

    def in_words(self) -> tuple["Indexing", int]:
        """Return a pure move in the widest integers that it allows, and how many make a vector."""
        vector_bytes = self.target.itemsize * self.vector()
        wide = self.in_elements_of(WORDS[min(vector_bytes, WIDEST_ELEMENT)])
        return wide, wide.vector() if vector_bytes == VECTOR_BYTES else 1

    def in_reading_order(self) -> "Indexing":
        loops = sorted(self.loops, key=lambda loop: loop.target)
        return Indexing(coalesce(loops), *self[1:])

    def in_writing_order(self) -> "Indexing":
        """Return the same work with neighbouring threads writing neighbours, unless the index parts
        those anyway.
        """
        loops = [loop for loop in self.loops if loop.size > 1]
        loops.sort(key=lambda loop: (loop.target or self.stride, loop.source))
        if loops and is_indexed(loops[0]):
            loops.sort(key=lambda loop: loop.source or max(loop.strides[INDEX:]) or math.inf)
        return Indexing(coalesce(loops), *self[1:])


def is_indexed(loop: Loop) -> bool:
    """Return whether its steps lead to other indices."""
    return any(loop.strides[INDEX:])
