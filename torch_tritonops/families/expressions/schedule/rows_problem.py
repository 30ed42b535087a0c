"""A reduction as loops: those that are kept, and those that are reduced."""

from collections.abc import Sequence
from typing import NamedTuple

from ....core.integers import gcd
from ....core.loops import Loop, Loops, coalesce, vector_width, volume
from ....core.operand import SECTOR_BYTES, VECTOR_BYTES, Operand
from ..nodes import Axis, fastest_dims, memory_order

# Up to so many elements, a call's time is that of one thread, which is least with no vectors.
_SMALL_ALONG_ROWS, _SMALL_DOWN_COLUMNS = 2**16, 2**18

LONGEST_VECTOR = 8  # in elements, since a thread keeps a float32 for each


def is_small(elements: int, is_inner: bool) -> bool:
    return elements <= (_SMALL_ALONG_ROWS if is_inner else _SMALL_DOWN_COLUMNS)


class Problem(NamedTuple):
    """A problem is a reduction's loops.

    Operands that have the same strides share a place in the loops, and so their offsets.
    """

    operands: list[Operand]  # those with memory. The first has all the sizes.
    steps: list[tuple[int, ...]]  # the distinct strides
    kept: Loops
    reduced: Loops
    is_inner: bool  # the fastest loop is a reduced one
    is_kept_first: bool  # the slowest loop is a reduced one
    vector: int = 1  # a thread's neighbouring elements, which never span two runs of a loop

    @property
    def lead(self) -> Operand:
        return self.operands[0]

    @property
    def fast(self) -> Loops:
        return self.reduced if self.is_inner else self.kept

    @property
    def slow(self) -> Loops:
        return self.kept if self.is_inner else self.reduced

    @property
    def is_small(self) -> bool:
        return is_small(volume(self.kept + self.reduced), self.is_inner)

    def number(self, operand: Operand) -> int:
        return self.steps.index(operand.steps)

    def piece(self, operand: Operand, vector: int) -> int:
        """Return how many of a vector's elements one access can move, or 0 if they are all one."""
        number = self.number(operand)
        if not self.fast[0].strides[number]:
            return 0
        return gcd(vector, vector_width(operand, number, self.fast, self.slow))

    def varies(self, operand: Operand, loops: Loops) -> bool:
        number = self.number(operand)
        return any(each.strides[number] for each in loops)

    def crosses(self, operand: Operand) -> bool:
        """Return whether its neighbours in memory lie along the slow axis."""
        number = self.number(operand)
        fast, slow = (axis[0].strides[number] * operand.itemsize for axis in (self.fast, self.slow))
        return 0 < slow < SECTOR_BYTES <= fast


def problem_of(axis: Axis, operands: list[Operand], positions: Sequence[Operand]) -> Problem:
    """Return the loops in the order of `axis.like`, with the widest vector that the lead allows."""
    sizes, reduced, order = axis.like.sizes, axis.dims, memory_order(axis.like)
    steps: list[tuple[int, ...]] = []
    for operand in *operands, *positions:
        if operand.steps not in steps:
            steps.append(operand.steps)
    # Kept loops may come in any order, so they follow an operand that lies along them.
    for dim in fastest_dims(sizes, operands[1:]):
        if axis.is_inner and dim not in reduced:
            order.insert(1, order.pop(order.index(dim)))
    loops = {dim: Loop(sizes[dim], tuple([each[dim] for each in steps])) for dim in order}
    idle = (Loop(1, (0,) * len(steps)),)
    kept = coalesce([loops[dim] for dim in order if dim not in reduced]) or idle
    along = coalesce([loops[dim] for dim in order if dim in reduced]) or idle
    problem = Problem(operands, steps, kept, along, axis.is_inner, axis.is_kept_first)
    if problem.is_small:
        return problem
    widest = min(VECTOR_BYTES // problem.lead.itemsize, LONGEST_VECTOR)
    return problem._replace(
        vector=gcd(problem.piece(problem.lead, widest) or 1, problem.fast[0].size)
    )
