"""One dim of a thread's block: which terms are unrolled, and which loads its outputs share."""

import functools

from ...core.integers import previous_power_of_two
from .kernels.patches import Block
from .problem import Map, Period

_UNROLLED_IN_A_DIM = 8
_UNROLLED_PERIODIC, _UNROLLED = 64, 36
_UNROLLED_ALIASES = 4


def unrolled_terms(maps: tuple[Map, ...]) -> tuple[int, ...]:
    """How many of each dim's terms a step takes. Dims outside a loop take one, to keep the order."""
    room = _UNROLLED_PERIODIC if all(each.period for each in maps) else _UNROLLED
    counts: tuple[int, ...] = ()
    for each in reversed(maps):
        most = min(room, _UNROLLED_IN_A_DIM)
        if each.functions.tally:
            # Only the border has several. Nearly every program meets that of the fastest dim.
            most = 1 if counts else _UNROLLED_ALIASES
        if each.terms <= most:
            count = int(each.terms)
            room //= count
        else:
            count, room = previous_power_of_two(most) if most >= 4 else 1, 1
        counts = count, *counts
    return counts


@functools.lru_cache(1024)
def periodic_block(period: Period, outputs: int, vector: int = 1) -> Block:
    """Of whole periods. Loads take up to `vector` positions, where the patch has an aligned run."""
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


@functools.lru_cache(1024)
def separate_block(terms: int, outputs: int, loops: bool) -> Block:
    """Each output has its own terms."""
    uses = tuple(tuple(range(at * terms, (at + 1) * terms)) for at in range(outputs))
    offsets, weights = tuple(range(terms)) * outputs, ((0,) * terms,) * outputs
    return Block(0, offsets, uses, weights, (1,) * len(offsets), 1, loops)
