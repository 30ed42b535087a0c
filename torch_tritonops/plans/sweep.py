"""Loops through every (position, window, tap) of a sliding window, whatever arrays they index.

A loop takes steps along named coordinates, and an array has strides along them. So one sweep gives
the addresses in all the operands of a convolution, or of a dynamic filter.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..integers import ceil_div
from ..window import Slide, Window
from .cover import pattern_of

Coordinate = str | tuple[str, int]
"""Such as "batch", or ("tap", 0) for the tap along the first spatial dim."""

Steps = Mapping[Coordinate, int]

POSITION, WINDOW, TAP = "position", "window", "tap"


class Run(NamedTuple):
    """One loop. The size of a `fixed` one belongs to a window's geometry."""

    size: int
    steps: Steps
    fixed: bool = False

    @classmethod
    def along(cls, coordinate: Coordinate, size: int) -> "Run":
        return cls(size, {coordinate: 1})


Runs = tuple[Run, ...]
"""The fastest first."""


class Sweep(NamedTuple):
    """Each turn of `places` and `phases` is one sum, whose terms are the turns of `terms`."""

    places: Runs
    terms: Runs
    phases: Runs
    start: Steps
    limits: Steps  # the size of each coordinate that may leave its range
    mode: str = "zeros"


def sweep_windows(window: Window, size: tuple[int, ...]) -> Sweep:
    """For each window, its taps."""
    places, terms = [], []
    start: dict[Coordinate, int] = {}
    limits: dict[Coordinate, int] = {}
    for dim, slide in reversed(list(enumerate(window.slides))):
        position = POSITION, dim
        places.append(Run(slide.windows(size[dim]), {(WINDOW, dim): 1, position: slide.stride}))
        terms.append(Run(slide.kernel, {(TAP, dim): 1, position: slide.dilation}, True))
        start[position] = -slide.padding
        if slide.widest_padding:
            limits[position] = size[dim]
    return Sweep(tuple(places), tuple(terms), (), start, limits, window.mode)


def sweep_positions(window: Window, size: tuple[int, ...]) -> Iterator[Sweep]:
    """For each position, the taps that fall on it. The padding must be zeros.

    Under a stride, positions of different phases meet different taps. Each kind has its own sweep,
    so that no work goes on the taps that it cannot meet.
    """
    by_dim = [_sweeps_along(dim, slide, size[dim]) for dim, slide in enumerate(window.slides)]
    for sweeps in itertools.product(*by_dim[::-1]):
        yield functools.reduce(_nested, sweeps)


def _nested(inner: Sweep, outer: Sweep) -> Sweep:
    return Sweep(
        inner.places + outer.places,
        inner.terms + outer.terms,
        inner.phases + outer.phases,
        {**inner.start, **outer.start},
        {**inner.limits, **outer.limits},
    )


class _Phase(NamedTuple):
    """What neighbouring phases have in common if one sweep serves them all."""

    periods: int
    terms: int
    window: int = 0  # of the first term
    tap: int = 0  # of the first term, less the phase


def _sweeps_along(dim: int, slide: Slide, size: int) -> list[Sweep]:
    kernel, dilation, padding, stride, _ = slide
    (gcd, rise, fall, inverse, _), windows = pattern_of(slide), slide.windows(size)

    def describe(phase: int) -> _Phase:
        periods, tap = ceil_div(size - phase, stride), (phase + padding) // gcd * inverse % fall
        if (phase + padding) % gcd or tap >= kernel:
            return _Phase(periods, 0)
        first = (phase + padding - tap * dilation) // stride
        return _Phase(periods, ceil_div(kernel - tap, fall), first, tap - phase)

    position, window, tap = (POSITION, dim), (WINDOW, dim), (TAP, dim)
    sweeps = []
    for kind, alike in itertools.groupby(range(min(stride, size)), describe):
        phases = list(alike)
        lowest, end = kind.window - (kind.terms - 1) * rise, kind.window + kind.periods
        sweeps.append(
            Sweep(
                (Run(kind.periods, {position: stride, window: 1}),),
                (Run(kind.terms, {tap: fall, window: -rise}, True),),
                (Run(len(phases), {position: 1, tap: 1}),) if stride > 1 else (),
                {position: phases[0], window: kind.window, tap: kind.tap + phases[0]},
                {window: windows} if kind.terms and (lowest < 0 or end > windows) else {},
            )
        )
    return sweeps
