"""Maps that repeat along a dim, so that the outputs of a thread's block can share their loads."""

import functools
from typing import NamedTuple

from .device.patches import Block


class Period(NamedTuple):
    """A period has the terms of a map's first outputs.

    After those the map repeats, `advance` further on.

    Bilinear doubling has an advance of 1 and the terms ((-1, 0), (0, 1)), with the weights
    ((0.25, 0.75), (0.75, 0.25)).
    """

    advance: int
    terms: tuple[tuple[int, ...], ...]
    weights: tuple[tuple[float, ...], ...] = ()


@functools.lru_cache(1024)
def periodic_block(period: Period, outputs: int, vector: int = 1) -> Block:
    """Return a block of whole periods.

    Loads take up to `vector` positions, where the patch has an aligned run.
    """
    repeats = outputs // len(period.terms)
    terms = [
        [position + number * period.advance for position in each]
        for number in range(repeats)
        for each in period.terms
    ]
    offsets = sorted({position for each in terms for position in each})
    advance = repeats * period.advance
    loads: list[int] = []
    while len(loads) < len(offsets):
        start, length = offsets[len(loads)], vector
        while advance % length or start % length or {*range(start, start + length)} - {*offsets}:
            length //= 2
        loads += length, *[0] * (length - 1)
    uses = tuple(tuple(map(offsets.index, each)) for each in terms)
    return Block(advance, tuple(offsets), uses, period.weights * repeats, tuple(loads), 1, False)
