"""A reduction as loops: those that are kept, and those that are reduced.

All of a problem's operands have one rank, and a size of 1 along any dim that they do not vary in.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ...core.integers import gcd
from ...core.loops import Loop, Loops, coalesce, vector_width, volume
from ...core.operand import SECTOR_BYTES, VECTOR_BYTES, Operand

Source = Operand | float
"""A number stands for a tensor that the call does not have."""

Dims = Collection[int]

_SMALL_INNER, _SMALL_OUTER = 2**16, 2**18


class Summary(NamedTuple):
    """What a kernel takes as a `Statistic`."""

    terms: Any = None
    totals: int = 0
    finish: Any = None
    length: int = 1
    scalars: tuple[int, ...] = ()  # from `PlanBuilder.read`
    inputs: tuple[Source, ...] = ()
    outputs: tuple[tuple[int, Operand], ...] = ()  # each after its place among the results
    counts: Any = None

    @property
    def operands(self) -> list[Source]:
        return [*self.inputs, *[operand for _, operand in self.outputs]]


class Elementwise(NamedTuple):
    """What a kernel takes as a `Pass`."""

    target: Operand | None = None
    function: Any = None
    sources: tuple[Source, ...] = ()


def outputs_of(*results: Operand | None) -> tuple[tuple[int, Operand], ...]:
    return tuple([(at, each) for at, each in enumerate(results) if each])


def collapsed(sizes: Sequence[int], dims: Dims) -> tuple[int, ...]:
    return tuple([1 if dim in dims else size for dim, size in enumerate(sizes)])


class Problem(NamedTuple):
    """Operands that have the same strides share a place in the loops, and so their offsets."""

    operands: list[Operand]  # the loops follow the first's memory
    steps: list[tuple[int, ...]]  # the distinct strides
    kept: Loops
    reduced: Loops
    is_inner: bool  # the fastest loop is a reduced one
    is_kept_first: bool  # and the slowest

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
    def vector(self) -> int:
        """None spans two runs of the fastest loop."""
        if self.is_small:
            return 1
        return gcd(self.piece(self.lead, VECTOR_BYTES) or 1, self.fast[0].size)

    @property
    def is_small(self) -> bool:
        """So its time is one thread's, which is least with no vectors."""
        return volume(self.kept + self.reduced) <= (_SMALL_INNER if self.is_inner else _SMALL_OUTER)

    def number(self, operand: Operand) -> int:
        return self.steps.index(operand.steps)

    def piece(self, operand: Operand, vector: int) -> int:
        """How many of a vector's elements one access can move, or 0 if they are all one."""
        number = self.number(operand)
        if not self.fast[0].strides[number]:
            return 0
        return gcd(vector, vector_width(operand, number, self.fast, self.slow))

    def varies(self, operand: Operand, loops: Loops) -> bool:
        number = self.number(operand)
        return any(each.strides[number] for each in loops)

    def crosses(self, operand: Operand) -> bool:
        """Whether its neighbours in memory lie along the slow axis."""
        number = self.number(operand)
        fast, slow = (axis[0].strides[number] * operand.itemsize for axis in (self.fast, self.slow))
        return 0 < slow < SECTOR_BYTES <= fast


def problem_of(reduced: Dims, operands: list[Operand]) -> Problem:
    """It has the sizes of the first operand."""
    sizes = operands[0].sizes
    steps: list[tuple[int, ...]] = []
    for operand in operands:
        if operand.steps not in steps:
            steps.append(operand.steps)
    order = memory_order(sizes, operands[0])
    is_inner, is_kept_first = (not order or order[at] in reduced for at in (0, -1))
    # The slow axis may take its loops in any order, so it follows an operand that lies along it.
    for dim in fastest_dims(sizes, operands[1:]):
        if (dim in reduced) != is_inner:
            order.insert(1, order.pop(order.index(dim)))
    loops = {dim: Loop(sizes[dim], tuple([each[dim] for each in steps])) for dim in order}
    idle = (Loop(1, (0,) * len(steps)),)
    return Problem(
        operands,
        steps,
        coalesce([loops[dim] for dim in order if dim not in reduced]) or idle,
        coalesce([loops[dim] for dim in order if dim in reduced]) or idle,
        is_inner,
        is_kept_first,
    )


def fastest_dims(sizes: Sequence[int], operands: Iterable[Operand]) -> list[int]:
    """That of each operand which has all of these sizes."""
    large = [each for each in operands if each.sizes == tuple(sizes)]
    return [dim for each in large for dim in memory_order(sizes, each)[:1] if each.strides[dim]]


def memory_order(sizes: Sequence[int], operand: Operand) -> list[int]:
    """The dims that are longer than 1, from the fastest. Those that it repeats come last."""
    steps = operand.steps
    dims = [dim for dim in reversed(range(len(sizes))) if sizes[dim] != 1]
    return sorted(dims, key=lambda dim: (not steps[dim], steps[dim]))
