"""Plans that turn a mask into an index."""

import math

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.integers import INT32_MAX, ceil_div
from ...core.loops import Loop, coalesce, max_offset, vector_width
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.tiles import LARGEST_TILE, Tile
from .kernels.ranks import MOST_PROGRAMS, WORD, pack_mask, rank_words

_SHARE = 256  # of words, or a multiple
_MOST_SHARES = MOST_PROGRAMS.value


def plan_ranks(plan: PlanBuilder, mask: Operand, repeats: int = 1) -> tuple[Operand, Operand]:
    """Return the ranks of its elements in the order of its dims, and how many are set, over
    `repeats`.
    """
    elements = math.prod(mask.sizes)
    if elements > INT32_MAX - LARGEST_TILE:
        raise Decline(TOO_LARGE)
    loops = coalesce(map(Loop, mask.sizes[::-1], zip(mask.strides[::-1])))
    vector = vector_width(mask, 0, loops[:1], loops[1:])
    vector = VECTOR_BYTES if vector == VECTOR_BYTES else 4 if vector >= 4 else 1
    if vector > 1:
        loops = coalesce([loops[0].split(vector)[1], *loops[1:]])
    words = ceil_div(elements, WORD.value)
    share = ceil_div(words, _SHARE * _MOST_SHARES) * _SHARE
    programs, bits = ceil_div(words, share), integer_bits(elements, max_offset(loops, 0))
    ranks = plan.allocate((words,), torch.int64)
    counts, total = plan.allocate((programs,), torch.int32), plan.allocate((), torch.int32)
    halves = ranks.pointer_to(torch.int32)

    tile = Tile(min(_SHARE * WORD.value // vector, 2048), vector, 8)
    first, second = Arguments(bits, programs, tile), Arguments(bits, programs, Tile(_SHARE, 1, 8))
    plan.add(
        first.launch(
            pack_mask,
            *map(first.pointer, (mask, halves, counts)),
            first.nest(loops, 1),
            *map(first.index, (words, share)),
            tile,
        ),
        second.launch(
            rank_words,
            *map(second.pointer, (halves, counts, total)),
            *map(second.index, (repeats, words, share)),
            _SHARE,
        ),
    )
    return ranks, total
