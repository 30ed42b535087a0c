"""Loops through every (position, window, tap) of a sliding window, whatever operands they index.

A loop's strides here are steps along the coordinates below, and an operand has a stride along each
coordinate that it knows. So one space gives the addresses in all the operands of a filter.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...core.integers import ceil_div
from ...core.loops import Loop, Loops
from ...core.operand import Operand
from ...core.window import Slide, Window

BATCH, GROUP, CHANNEL, FILTER = range(4)
POSITION, WINDOW, TAP = 4, 7, 10
"""Each is the first of three, one for each spatial dim."""

_COORDINATES = range(13)


def along(size: int, steps: Mapping[int, int], fixed: bool = False) -> Loops:
    """Return one loop, with its step along each coordinate that moves."""
    return (Loop(size, tuple([steps.get(each, 0) for each in _COORDINATES]), fixed),)


def by_coordinate(operand: Operand, coordinates: Sequence[int]) -> Operand:
    """Return the operand with a dim for every coordinate, of size 0 where it has none.

    `coordinates` name its own dims.
    """
    sizes, strides = [0] * len(_COORDINATES), [0] * len(_COORDINATES)
    for coordinate, size, step in zip(coordinates, operand.sizes, operand.steps, strict=True):
        sizes[coordinate], strides[coordinate] = size, step
    return operand.view(tuple(sizes), tuple(strides))


def in_groups_of(operand: Operand, coordinate: int, each: int) -> Operand:
    """Return the operand with so many of the coordinate in each group.

    The coordinate then counts within a group.
    """
    sizes, strides = list(operand.sizes), list(operand.strides)
    sizes[GROUP], sizes[coordinate] = sizes[coordinate] // each, each
    strides[GROUP] = each * strides[coordinate] if sizes[GROUP] > 1 else 0
    strides[coordinate] = strides[coordinate] if each > 1 else 0
    return operand.view(tuple(sizes), tuple(strides))


def with_all_coordinates(operand: Operand) -> Operand:
    """Return it as an ordinary tensor, with a size of 1 for each coordinate that it lacks."""
    return operand.view(tuple([size or 1 for size in operand.sizes]), operand.strides)


def whole(operand: Operand, coordinate: int) -> Loops:
    """Return the loop through all that an operand has of a coordinate."""
    return along(operand.sizes[coordinate], {coordinate: 1})


class IterationSpace(NamedTuple):
    """Each iteration of `places` and `phases` is one sum, over the iterations of `terms`."""

    places: Loops
    terms: Loops
    phases: Loops
    start: Mapping[int, int]
    limits: Mapping[int, int]  # the size of each coordinate that may leave its range
    mode: str = "zeros"


def over_windows(window: Window, size: Sequence[int]) -> IterationSpace:
    """Return the space in which each window sums over its taps."""
    places: Loops = ()
    terms: Loops = ()
    start, limits = {}, {}
    for dim, slide in reversed(list(enumerate(window.slides))):
        position = POSITION + dim
        places += along(slide.windows(size[dim]), {WINDOW + dim: 1, position: slide.stride})
        terms += along(slide.kernel, {TAP + dim: 1, position: slide.dilation}, True)
        start[position] = -slide.padding
        if slide.widest_padding:
            limits[position] = size[dim]
    return IterationSpace(places, terms, (), start, limits, window.mode)


def over_positions(window: Window, size: Sequence[int]) -> Iterator[IterationSpace]:
    """Yield the spaces in which each position sums over the taps that fall on it.

    The padding must be zeros.

    Under a stride, positions of different phases meet different taps. Each kind has its own space,
    so that no work goes on the taps that it cannot meet.
    """
    by_dim = [_spaces_along(dim, slide, size[dim]) for dim, slide in enumerate(window.slides)]
    for spaces in itertools.product(*by_dim[::-1]):
        yield functools.reduce(_nested, spaces)


def _nested(inner: IterationSpace, outer: IterationSpace) -> IterationSpace:
    return IterationSpace(
        inner.places + outer.places,
        inner.terms + outer.terms,
        inner.phases + outer.phases,
        {**inner.start, **outer.start},
        {**inner.limits, **outer.limits},
    )


class _Phase(NamedTuple):
    """This is what neighbouring phases have in common if one space serves them all."""

    periods: int
    terms: int
    window: int = 0  # of the first term
    tap: int = 0  # of the first term, less the phase


def _spaces_along(dim: int, slide: Slide, size: int) -> Iterator[IterationSpace]:
    kernel, dilation, padding, stride, _ = slide
    (gcd, rise, fall, inverse, _), windows = slide.pattern(), slide.windows(size)

    def describe(phase: int) -> _Phase:
        periods, tap = ceil_div(size - phase, stride), (phase + padding) // gcd * inverse % fall
        if (phase + padding) % gcd or tap >= kernel:
            return _Phase(periods, 0)
        first = (phase + padding - tap * dilation) // stride
        return _Phase(periods, ceil_div(kernel - tap, fall), first, tap - phase)

    kinds = [(x, list(alike)) for x, alike in itertools.groupby(range(min(stride, size)), describe)]
    # If one space needs the limit they all have it, so that they share a kernel.
    is_limited = any(
        x.terms and (x.window < (x.terms - 1) * rise or x.window + x.periods > windows)
        for x, _ in kinds
    )
    position, window, tap = POSITION + dim, WINDOW + dim, TAP + dim
    for kind, phases in kinds:
        yield IterationSpace(
            along(kind.periods, {position: stride, window: 1}),
            along(kind.terms, {tap: fall, window: -rise}, True),
            along(len(phases), {position: 1, tap: 1}) if stride > 1 else (),
            {position: phases[0], window: kind.window, tap: kind.tap + phases[0]},
            {window: windows} if is_limited else {},
        )
