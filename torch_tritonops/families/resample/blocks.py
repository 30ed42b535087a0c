"""One dim of a thread's block: which terms are unrolled, and which loads its outputs share."""

import functools

from ...core.device.patches import Block
from ...core.integers import ceil_div, previous_power_of_two
from ...core.tiles import WARP
from .problem import Map

UNROLLED_PERIODIC, _UNROLLED = 64, 36
_UNROLLED_ALIASES = 4
_EXACT_TERMS = 8  # more are rounded up, so that windows share variants
_LONGEST_STEP = 32


def unrolled_terms(maps: tuple[Map, ...]) -> tuple[int, ...]:
    """Return how many of each dim's terms a step takes.

    Outside a loop it is one, to keep their order.
    """
    room = UNROLLED_PERIODIC if all(each.period for each in maps) else _UNROLLED
    counts: tuple[int, ...] = ()
    for each in reversed(maps):
        if each.functions.tally:
            # Only the border has several. Nearly every program meets that of the fastest dim.
            is_narrow = len(maps) < 3 and each.target <= WARP
            room = 1 if counts else _LONGEST_STEP if is_narrow else _UNROLLED_ALIASES
        count = each.terms if each.terms <= _EXACT_TERMS else ceil_div(each.terms, 4) * 4
        if count <= min(room, _LONGEST_STEP):
            count = int(count)
            room //= count
        else:
            count, room = _loop_step(each.terms, previous_power_of_two(min(room, _LONGEST_STEP))), 1
        counts = count, *counts
    return counts


def _loop_step(terms: int, most: int) -> int:
    """Return the terms in a step, halved if the last step would be mostly spare.

    Two planes save more than two terms do.
    """
    if most < 4:
        return 1
    return most if most == 4 or 4 * terms >= 3 * ceil_div(terms, most) * most else most // 2


@functools.lru_cache(1024)
def separate_block(terms: int, outputs: int, loops: bool) -> Block:
    """Return a block in which each output has its own terms."""
    uses = tuple(tuple(range(at * terms, (at + 1) * terms)) for at in range(outputs))
    offsets, weights = tuple(range(terms)) * outputs, ((0,) * terms,) * outputs
    return Block(0, offsets, uses, weights, (1,) * len(offsets), 1, loops)
