"""The launches of a running total.

Many lines take one pass. A few long ones are cut into shares: one pass takes each share's total,
and another starts each share from the ones before it. That reads the input twice, from L2 if it is
small.
"""

import math
from typing import NamedTuple

import torch

from ....core.arguments import Arguments, integer_bits
from ....core.dtypes import accumulator_of
from ....core.integers import (
    ceil_div,
    gcd,
    maximum,
    minimum,
    next_power_of_two,
    previous_power_of_two,
)
from ....core.loops import Loop, volume
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Operand
from ....core.plan import PlanBuilder
from ....core.tiles import WARP, Tile
from ..kernels.scan import Columns, Rows, Scan, Shares, Terms, scan_columns, scan_rows, total_rows

# A thread loads so many bytes of a row in a step, or keeps so many of its columns' totals.
_ROW_BYTES, _COLUMN_BYTES = 64, 128
_DEEPEST_ROW, _DEEPEST_COLUMN = 8, 16  # more vectors would take too many registers
_WIDEST_COLUMN_VECTOR = 4  # each of its elements is shuffled apart
_BUSY_BYTES = 10 * 2**10  # on their way to each processor; with fewer a second read is quicker
_RESIDENT_PROGRAMS = 16  # on each processor
_MOST_UNSPLIT_STEPS = 16  # another launch takes as long
_STEPS_OF_SHORT_ROWS = 2  # of a share; longer ones leave processors idle at the end
_TILE_OF_SHARES = Tile(WARP, 1, 1, depth=16)


class Scanning(NamedTuple):
    """The tensors are contiguous and of one shape, and may be the same."""

    kind: Scan
    target: Operand
    source: Operand
    has_next: bool = False  # the plan has a later launch

    def terms(self, arguments: Arguments) -> Terms:
        is_bool, is_float = self.source.dtype is torch.bool, self.target.dtype.is_floating_point
        return Terms(arguments.pointer(self.source), is_bool, is_float, self.kind)


def plan_scan(plan: PlanBuilder, scanning: Scanning, dim: int) -> None:
    sizes, operands = scanning.source.sizes, (scanning.source, scanning.target)
    outer, length, inner = math.prod(sizes[:dim]), sizes[dim], math.prod(sizes[dim + 1 :])
    vector = gcd(*[minimum(x.alignment, VECTOR_BYTES) // x.itemsize or 1 for x in operands])
    if inner == 1:
        _plan_rows(plan, scanning, outer, length, previous_power_of_two(minimum(vector, length)))
    else:
        vector = gcd(vector, inner, _WIDEST_COLUMN_VECTOR)
        _plan_columns(plan, scanning, (outer, length, inner), vector)


def _resident_programs(plan: PlanBuilder) -> int:
    """Return how many programs fill the device. The interpreter is quicker with few."""
    return _RESIDENT_PROGRAMS * plan.device.processors // plan.tile_scale or 1


def _needs_shares(
    plan: PlanBuilder, source: Operand, tile: Tile, programs: int, steps: int
) -> bool:
    loaded = WARP * tile.depth * tile.load_vector * source.itemsize
    return programs * loaded < _BUSY_BYTES * plan.device.processors and steps > _MOST_UNSPLIT_STEPS


def _plan_rows(plan: PlanBuilder, scanning: Scanning, count: int, length: int, vector: int) -> None:
    kind, target, source, has_next = scanning
    vector = int(vector)
    depth = min(_ROW_BYTES // (vector * source.itemsize), _DEEPEST_ROW)
    tile, step = Tile(WARP, 1, 1, load_vector=vector, depth=depth), WARP * vector * depth
    elements, resident = count * length, _resident_programs(plan)
    # So many elements are whole rows and whole vectors.
    whole = minimum(length * (vector // gcd(vector, length)), elements)
    is_split = _needs_shares(plan, source, tile, ceil_div(elements, whole), ceil_div(whole, step))
    steps = ceil_div(elements, resident * step)
    wholes = maximum(minimum(steps, _STEPS_OF_SHORT_ROWS) * step // whole, 1)
    share = steps * step if is_split else wholes * whole
    shares, reach = ceil_div(elements, share), elements + share + 2 * step

    def rows(arguments: Arguments) -> Rows:
        return Rows(arguments.divisor(length), *map(arguments.index, (elements, share)))

    totals = plan.allocate((shares,), accumulator_of(target.dtype)) if is_split else None
    if totals:
        arguments = Arguments(integer_bits(reach, reach), shares - 1, tile)
        parameters = scanning.terms(arguments), arguments.pointer(totals), rows(arguments), tile
        arguments.add_overlapping(plan, total_rows, *parameters, has_next=True)
    arguments = Arguments(integer_bits(reach, reach), shares, tile)
    earlier = totals and Shares(Scanning(kind, totals, totals).terms(arguments), _TILE_OF_SHARES)
    pointers = scanning.terms(arguments), arguments.pointer(target), earlier
    arguments.add_overlapping(plan, scan_rows, *pointers, rows(arguments), tile, has_next=has_next)


def _plan_columns(
    plan: PlanBuilder, scanning: Scanning, sizes: tuple[int, int, int], vector: int
) -> None:
    (kind, target, source, has_next), (outer, length, inner) = scanning, sizes
    count, vector, total = outer * inner, int(vector), accumulator_of(target.dtype)
    depth = min(_COLUMN_BYTES // (vector * total.itemsize), _DEEPEST_COLUMN)
    resident = _resident_programs(plan)
    # A wide tile passes less between its threads, and a narrow one makes more programs.
    # Programs that write parts of one sector are slow, so an unaligned tile spans a cache line.
    pitch = inner * source.itemsize
    span = maximum(minimum(pitch, LINE_BYTES) if pitch % SECTOR_BYTES else 0, SECTOR_BYTES)
    narrowest = next_power_of_two(minimum(span // source.itemsize, count) // vector)
    width = maximum(count // (vector * resident), WARP * depth // length, narrowest)
    width = int(previous_power_of_two(minimum(width, WARP)))
    tile = Tile(WARP // width, width, 1, load_vector=vector, depth=depth)
    tiles, step = ceil_div(count, width * vector), tile.height * depth
    steps = ceil_div(length, step)
    if _needs_shares(plan, source, tile, tiles, steps):
        steps = ceil_div(steps * tiles, resident)
    shares = ceil_div(length, steps * step)
    grid = Loop(tiles, (width * vector, 0)), Loop(shares, (0, 1))
    reach = (count + width * vector + inner) * (length + (steps + 1) * step)

    def add(target: Operand, earlier: Operand | None, only_last: bool) -> None:
        arguments = Arguments(integer_bits(reach, reach), volume(grid), tile)
        pointers = arguments.pointer(target), earlier and arguments.pointer(earlier)
        numbers = map(arguments.index, (count, length, steps * step, shares))
        columns = Columns(arguments.nest(grid, 2), arguments.divisor(inner), *numbers)
        parameters = scanning.terms(arguments), *pointers, columns, tile, only_last
        arguments.add_overlapping(plan, scan_columns, *parameters, has_next=has_next or only_last)

    totals = plan.allocate((outer, shares, inner), total) if shares > 1 else None
    if totals:
        add(totals, None, True)
        plan_scan(plan, Scanning(kind, totals, totals, True), 1)
    add(target, totals, False)
