"""The launches of a running total.

Many lines take one pass. A few long ones are cut into shares: one pass takes each share's total, a
small scan accumulates those, and a last pass starts each share from the ones before it. That reads
the input twice, from L2 if it is small.
"""

import math

import torch

from ....core.arguments import Arguments, integer_bits
from ....core.dtypes import accumulator_of
from ....core.integers import ceil_div, gcd, maximum, minimum, previous_power_of_two
from ....core.loops import Loop, volume
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Operand
from ....core.plan import PlanBuilder
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, Tile, tile_sizes
from ..kernels.scan import Lines, Scan, Terms, scan

_TILE_BYTES, _WARPS = 2**14, 8  # of totals
_LOWEST_TILE = 4  # places along the length, which are then one thread's
_BUSY_PROGRAMS, _SHARES_OF_A_PROCESSOR = 2, 6
_MOST_UNSPLIT_STEPS = 6  # two more launches take as long


def plan_scan(plan: PlanBuilder, kind: Scan, target: Operand, source: Operand, dim: int) -> None:
    """Add the launches for two contiguous tensors of one shape, which may be the same tensor."""
    sizes = source.sizes
    outer, length, inner = math.prod(sizes[:dim]), sizes[dim], math.prod(sizes[dim + 1 :])
    total = accumulator_of(target.dtype)
    rows, side, width = _tile_sizes(plan, outer, length, inner, total.itemsize)
    tiles, steps = ceil_div(outer, rows) * ceil_div(inner, width), ceil_div(length, side)
    if tiles < _BUSY_PROGRAMS * plan.device.processors and steps > _MOST_UNSPLIT_STEPS:
        steps = ceil_div(steps * tiles, _SHARES_OF_A_PROCESSOR * plan.device.processors)
    shares = ceil_div(length, steps * side)
    grid = (
        Loop(ceil_div(inner, width), (0, 0, width)),
        Loop(shares, (0, 1, 0)),
        Loop(ceil_div(outer, rows), (rows, 0, 0)),
    )
    reach = (outer + rows) * (length + steps * side) * (inner + width)
    aligned = [minimum(x.alignment, VECTOR_BYTES) // x.itemsize or 1 for x in (source, target)]
    vector = int(gcd(*aligned, inner if inner > 1 else length, width if inner > 1 else side))
    tile = Tile(rows * side, width, _WARPS, load_vector=vector, store_vector=vector)

    def add(target: Operand, earlier: Operand | None, only_last: bool) -> None:
        arguments = Arguments(integer_bits(volume(grid), reach), volume(grid), tile)
        terms = Terms(arguments.pointer(source), source.dtype is torch.bool, kind)
        pointers = arguments.pointer(target), earlier and arguments.pointer(earlier)
        numbers = map(arguments.offset, (outer, length, inner, steps * side, shares))
        lines = Lines(arguments.nest(grid, 3), *numbers)
        plan.add(arguments.launch(scan, terms, *pointers, lines, tile, side, only_last))

    if shares == 1:
        return add(target, None, False)
    totals = plan.allocate((outer, shares, inner), total)
    add(totals, None, True)
    plan_scan(plan, kind, totals, totals, 1)
    add(target, totals, False)


def _tile_sizes(
    plan: PlanBuilder, outer: int, length: int, inner: int, itemsize: int
) -> tuple[int, ...]:
    """Return the tile's sides. A wide one keeps each line in a thread, and a narrow one makes more
    programs.
    """
    area, is_small = _TILE_BYTES // itemsize, outer * length * inner <= LAUNCH_BOUND_ITERATIONS
    busy = previous_power_of_two(outer * inner // (2 * _BUSY_PROGRAMS * plan.device.processors))
    widest = maximum(busy, (SECTOR_BYTES if is_small else LINE_BYTES) // itemsize)
    width = minimum(inner, widest, area // _LOWEST_TILE)
    # A large outer size fills the tile, so that short lines share their variants.
    return tuple(map(int, tile_sizes(area, area, minimum(length, area), width)))
