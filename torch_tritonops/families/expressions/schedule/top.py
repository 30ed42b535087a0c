"""The launches that find the k best of each row.

Ranking an element takes dozens of instructions, and a maximum takes one. So a long row is first cut
into groups. Its k best lie in the k groups with the best maxima, and only those are ranked.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ....core.arguments import Arguments, integer_bits
from ....core.integers import ceil_div, maximum, minimum, next_power_of_two
from ....core.loops import Loop, coalesce, volume
from ....core.operand import Operand
from ....core.plan import PlanBuilder
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, WARP, Tile
from ..building import integer, total_of
from ..kernels.formulas import SPARE_BITS
from ..kernels.statistics import MAXIMUM
from ..kernels.top import DEPTH_UNIT, Groups, Row, Targets, key_of, top_by_counting, top_by_merging
from ..nodes import Apply, Axis, Expression, Load, Store
from .stages import plan_rows

_THREADS, _RANKS_OF_A_THREAD = 128, 32
_MOST_CANDIDATE_BITS = 12  # but for the elements of no group
_LEAST_GROUP_BITS = 3  # smaller groups leave too many maxima, so they serve only to fit a program
_LONGEST_UNGROUPED = 1024  # two more launches and a second read cost as much as ranking so many
_COUNTING = Tile(16, 2048, 8)
_COUNTING_FEW = Tile(2, 2048, 8)  # of the best groups' elements few can win, and only those count
_COMPARISONS_OF_A_TURN = 2**18  # the whole GPU counts so many while a merge takes one more rank
_TURNS_OF_A_SORT = 32  # a thread's sort, before the merge, takes as long


class _Grouping(NamedTuple):
    best: Operand
    maxima: Operand
    bits: int


def plan_top(
    plan: PlanBuilder,
    targets: Sequence[Operand],
    x: Operand,
    is_least: bool,
    has_next: bool = False,
) -> None:
    """Plan the best along the last dim. `targets` are their indices, and then any values."""
    *rows, length = x.sizes
    wanted, step = targets[0].sizes[-1], x.steps[-1]
    # With about sqrt(length / k) in a group, there are as many maxima as elements to rank.
    k_bits = (wanted - 1).bit_length()
    bits = minimum((length >> k_bits).bit_length() >> 1, _MOST_CANDIDATE_BITS - k_bits)
    is_small = math.prod(x.sizes) <= LAUNCH_BOUND_ITERATIONS
    groups_pay = not is_small and bits >= _LEAST_GROUP_BITS
    if length <= (_LONGEST_UNGROUPED if groups_pay else 2**_MOST_CANDIDATE_BITS):
        return _add_launch(plan, targets, x, is_least, None, has_next)
    grouped = x.view((*rows, length >> bits, 1 << bits), (*x.strides[:-1], step << bits, step))
    maxima = plan.allocate(grouped.sizes[:-1], torch.int32)
    keys = Apply(key_of, (Load(grouped), integer(-is_least)), torch.int32)
    best_key = total_of(keys, Axis(grouped, [len(x.sizes)]), MAXIMUM)
    plan_rows(plan, Expression("top", [Store(maxima.unsqueezed(len(x.sizes)), best_key)]))
    best = plan.allocate(targets[0].sizes, torch.int32)
    plan_top(plan, [best], maxima, False, True)
    _add_launch(plan, targets, x, is_least, _Grouping(best, maxima, bits), has_next)


def _add_launch(
    plan: PlanBuilder,
    targets: Sequence[Operand],
    x: Operand,
    is_least: bool,
    grouping: _Grouping | None,
    has_next: bool,
) -> None:
    length, wanted = x.sizes[-1], targets[0].sizes[-1]
    strides = zip(x.strides[:-1], targets[0].strides[:-1], strict=True)
    rows = coalesce(reversed(list(map(Loop, x.sizes, strides))))
    bits = grouping.bits if grouping else 0
    candidates = (wanted << bits) + length % (1 << bits) if grouping else length
    comparisons = volume(rows) * candidates * maximum(candidates, _COUNTING.width)
    if counts := comparisons <= (_TURNS_OF_A_SORT + wanted) * _COMPARISONS_OF_A_TURN:
        tile = (_COUNTING_FEW if grouping else _COUNTING).scaled(plan.tile_scale, candidates, 1)
        programs = volume(rows) * ceil_div(candidates, tile.height)
    else:
        tile = _merging_tile(candidates).scaled(plan.tile_scale // 8 or 1, volume(rows), 1)
        programs = ceil_div(volume(rows), tile.height)
    reach = maximum(x.span // x.itemsize, math.prod(targets[0].sizes))
    arguments = Arguments(integer_bits(volume(rows) + tile.height, reach), programs, tile)
    is_in_a_word = x.dtype.is_floating_point and x.itemsize == 2 and length < 2**SPARE_BITS.value
    numbers = map(arguments.narrow, (-is_least, candidates, wanted))
    stride = 1 if x.steps[-1] == 1 else arguments.offset(x.steps[-1])
    row = Row(bool(is_in_a_word), arguments.pointer(x), stride, *numbers)
    groups = grouping and Groups(
        arguments.pointer(grouping.best),
        arguments.pointer(grouping.maxima),
        *map(arguments.narrow, (bits, length >> bits)),
    )
    ends = Targets(tuple(map(arguments.pointer, targets)), arguments.offset(targets[0].steps[-1]))
    parameters = row, groups, ends, arguments.nest(rows, 2), tile
    if counts:
        arguments.add_overlapping(plan, top_by_counting, *parameters, has_next=has_next)
    else:
        room = int(next_power_of_two(wanted))
        arguments.add_overlapping(plan, top_by_merging, *parameters, room, has_next=has_next)


def _merging_tile(candidates: int) -> Tile:
    """Return a tile with few threads to a row, since each turn of the merge costs them all.

    A thread's ranks are rounded up, so that lengths share variants.
    """
    width = int(next_power_of_two(ceil_div(candidates, _RANKS_OF_A_THREAD)))
    threads = max(width, _THREADS) if width <= WARP else width
    depth = DEPTH_UNIT.value * int(ceil_div(candidates, DEPTH_UNIT.value * width))
    return Tile(threads // width, width, threads // WARP, depth=depth)
