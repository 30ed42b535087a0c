"""The launches that find the k best of each row.

Ranking an element takes dozens of instructions, and a maximum takes one. So a long row is first cut
into groups. Its k best lie in the k groups with the best maxima, and only those are ranked.
"""

import math
from collections.abc import Sequence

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
from ..kernels.top import Groups, Row, Targets, key_of, top_of_rows
from ..nodes import Apply, Axis, Expression, Load, Store
from .stages import plan_rows

_THREADS, _THREADS_FOR_FEW_ROWS, _RANKS_OF_A_THREAD = 128, 512, 16
_LEAST_GROUP_BITS = 3  # the maxima of smaller groups would be too many to write and read
_LONGEST_UNGROUPED = 512  # two more launches and a second read cost as much as ranking so many


def plan_top(plan: PlanBuilder, targets: Sequence[Operand], x: Operand, is_least: bool) -> None:
    """Plan the best along the last dim. `targets` are their indices, and then any values."""
    *rows, length = x.sizes
    wanted, step = targets[0].sizes[-1], x.steps[-1]
    # With about sqrt(length / k) in a group, there are as many maxima as elements to rank.
    bits = (length // next_power_of_two(wanted)).bit_length() - 1 >> 1
    is_small = math.prod(x.sizes) <= LAUNCH_BOUND_ITERATIONS
    longest = _THREADS_FOR_FEW_ROWS * _RANKS_OF_A_THREAD if is_small else _LONGEST_UNGROUPED
    if length <= longest or bits < _LEAST_GROUP_BITS:
        return _add_launch(plan, targets, x, is_least, None, 0)
    grouped = x.view((*rows, length >> bits, 1 << bits), (*x.strides[:-1], step << bits, step))
    maxima = plan.allocate(grouped.sizes[:-1], torch.int32)
    keys = Apply(key_of, (Load(grouped), integer(-is_least)), torch.int32)
    best_key = total_of(keys, Axis(grouped, [len(x.sizes)]), MAXIMUM)
    plan_rows(plan, Expression("top", [Store(maxima.unsqueezed(len(x.sizes)), best_key)]))
    best = plan.allocate(targets[0].sizes, torch.int32)
    plan_top(plan, [best], maxima, False)
    _add_launch(plan, targets, x, is_least, best, bits)


def _add_launch(
    plan: PlanBuilder,
    targets: Sequence[Operand],
    x: Operand,
    is_least: bool,
    best: Operand | None,
    bits: int,
) -> None:
    length, wanted = x.sizes[-1], targets[0].sizes[-1]
    strides = zip(x.strides[:-1], targets[0].strides[:-1], strict=True)
    rows = coalesce(reversed(list(map(Loop, x.sizes, strides))))
    candidates = (wanted << bits) + length % (1 << bits) if best else length
    room = int(next_power_of_two(maximum(wanted, 2)))
    most = _THREADS_FOR_FEW_ROWS if volume(rows) < 2 * plan.device.processors else _THREADS
    # A loop has a second network, and with as many ranks it spills and takes 20 s to compile.
    ranks = _RANKS_OF_A_THREAD // (2 if candidates > most * _RANKS_OF_A_THREAD else 1)
    step = int(next_power_of_two(minimum(maximum(candidates, room), most * ranks)))
    depth = min(step, ranks)
    threads = max(step // depth, _THREADS)
    tile = Tile(threads * depth // step, step // depth, threads // WARP, depth=depth)
    tile = tile.scaled(plan.tile_scale // depth or 1, volume(rows), 1)
    reach = maximum(x.span // x.itemsize, math.prod(targets[0].sizes))
    sizes = integer_bits(volume(rows) + tile.height, reach)
    arguments = Arguments(sizes, ceil_div(volume(rows), tile.height), tile)
    is_in_a_word = x.dtype.is_floating_point and x.itemsize == 2 and length < 2**SPARE_BITS.value
    numbers = map(arguments.narrow, (-is_least, candidates, wanted))
    row = Row(bool(is_in_a_word), arguments.pointer(x), arguments.offset(x.steps[-1]), *numbers)
    groups = best and Groups(
        arguments.pointer(best), *map(arguments.narrow, (bits, length >> bits))
    )
    ends = Targets(tuple(map(arguments.pointer, targets)), arguments.offset(targets[0].steps[-1]))
    shape = arguments.nest(rows, 2), tile, room, bool(candidates > step)
    plan.add(arguments.launch(top_of_rows, row, groups, ends, *shape))
