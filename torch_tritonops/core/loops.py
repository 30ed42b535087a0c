"""An op's work as nested loops, and the facts that every planner needs about them.

`x.T.contiguous()` of a 3 x 5 matrix is `(Loop(3, (1, 5)), Loop(5, (3, 1)))`: the fastest loop takes
3 steps of 1 through the target and of 5 through the source.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .integers import ceil_div, gcd
from .operand import Operand

TARGET, SOURCE = 0, 1
"""The first two operands of any loop."""

ValidRanges = tuple[tuple[int, int], ...]
"""For each source, the first iteration of a loop at which it has an element, and how many."""


class Loop(NamedTuple):
    """A loop has a size, and a stride for each operand.

    After those come the strides of any coordinates that a kernel tracks, such as the row of a
    padded image.
    """

    size: int
    strides: tuple[int, ...]
    fixed: bool = False  # the size belongs to a window's geometry, so it may be compiled in
    valid: ValidRanges = ()

    @property
    def target(self) -> int:
        return self.strides[TARGET]

    @property
    def source(self) -> int:
        return self.strides[SOURCE]

    @property
    def positions(self) -> tuple[int, ...]:
        """Return the coordinates' strides, in a loop with one source."""
        return self.strides[2:]

    def split(self, inner: int) -> tuple["Loop", "Loop"]:
        """Return an inner and an outer loop.

        Unless `inner` divides the size, they run past its end.
        """
        outer = Loop(ceil_div(self.size, inner), _scaled(self.strides, inner))
        return Loop(inner, self.strides, self.fixed), outer


Loops = tuple[Loop, ...]
"""The fastest first."""


def volume(loops: Iterable[Loop]) -> int:
    iterations = 1
    for loop in loops:
        iterations *= loop.size
    return iterations


def loops_over(
    sizes: Sequence[int],
    strides: Iterable[Sequence[int]],
    valid: Mapping[int, ValidRanges] | None = None,
) -> Loops:
    """Return a loop for each dim, with each operand's stride, in the target's order of memory."""
    ranges = [valid.get(dim, ()) for dim in range(len(sizes))] if valid else itertools.repeat(())
    loops = map(Loop, sizes, zip(*strides, strict=True), itertools.repeat(False), ranges)
    return tuple(sorted(loops, key=lambda loop: (loop.strides[TARGET], loop.size)))


def coalesce(loops: Iterable[Loop]) -> Loops:
    """Return the fewest loops that visit the same addresses in the same order."""
    merged: list[Loop] = []
    for loop in loops:
        if loop.size == 1 and not loop.valid:
            continue
        if merged and not merged[-1].valid:
            size, strides, fixed, _ = merged[-1]
            if loop.strides == _scaled(strides, size):
                valid = tuple([(start * size, length * size) for start, length in loop.valid])
                merged[-1] = Loop(size * loop.size, strides, fixed and loop.fixed, valid)
                continue
        merged.append(loop)
    return tuple(merged)


def vector_width(operand: Operand, number: int, fast: Loops, slow: Loops = ()) -> int:
    """Return how many elements of operand `number` one aligned access can take, running along
    `fast`.

    Rows of 12 floats that are 14 apart allow 2. No end of a valid range falls inside a vector.
    """
    run, multiples, contiguous = 1, [loop.strides[number] for loop in slow], True
    for size, strides, _, valid in fast:
        contiguous = contiguous and strides[number] == run
        if not contiguous:
            multiples.append(strides[number])
            continue
        if valid and number != TARGET:
            multiples += _scaled((size, *valid[number - 1]), run)
        run *= size
    return gcd(operand.alignment // operand.itemsize or 1, operand.origin, run, *multiples)


def vector_along(operand: Operand, dim: int) -> int:
    """Return how many of a tensor's elements one aligned access can take along one of its dims."""
    if operand.strides[dim] != 1:
        return 1
    loops = list(map(Loop, operand.sizes, zip(operand.steps)))
    along = loops.pop(dim)
    return vector_width(operand, 0, (along,), tuple(loops))


def max_offset(loops: Iterable[Loop], number: int) -> int:
    """Return how far the highest offset of operand or coordinate `number` is from its lowest."""
    offset = 0
    for size, strides, _, valid in loops:
        iterations = valid[number - 1][1] if valid and number != TARGET else size
        offset += (iterations and iterations - 1) * abs(strides[number])
    return offset


def in_halves(loops: Iterable[Loop], operands: int = 2, coordinates: int = 0) -> Loops:
    """Return the same accesses by half elements: a loop over the halves, and then these loops."""
    halves = Loop(2, (1,) * operands + (0,) * coordinates, fixed=True)
    return halves, *[
        Loop(size, _scaled(strides[:operands], 2) + strides[operands:], fixed, valid)
        for size, strides, fixed, valid in loops
    ]


def in_groups(loops: Loops, operands: int, width: int) -> Loops:
    """Return the same accesses by elements `width` times as wide, as `vector_width` allows."""
    (size, ones, _, valid), *rest = loops
    valid = tuple([(start // width, length // width) for start, length in valid])
    wider = [
        Loop(n, (*[each // width for each in steps[:operands]], *steps[operands:]), fixed, ranges)
        for n, steps, fixed, ranges in rest
    ]
    return coalesce([Loop(size // width, ones, False, valid), *wider])


def _scaled(strides: tuple[int, ...], factor: int) -> tuple[int, ...]:
    return tuple([stride * factor for stride in strides])
