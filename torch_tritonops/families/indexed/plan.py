"""Plans for indexed reads and writes, and for the offset calculator."""

import math
from collections.abc import Iterable

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div
from ...core.loops import Loop, coalesce, volume
from ...core.operand import SECTOR_BYTES, Operand
from ...core.plan import Decline, Device, Fill, PlanBuilder
from ...core.tiles import Tile
from .kernels.gather_scatter import NO_ADDITION, gather, scatter
from .kernels.offsets import offsets
from .launch import Value, launch_columns, launch_move, launch_odd_rows, launch_value
from .problem import INDEX, Index, Indexing, is_indexed
from .ranks import plan_ranks
from .tiles import FOR_READS, select_odd_rows, select_tiling, select_within_a_row

_MANY_ELEMENTS = 2**19
_FAR_PAST_L2 = 4  # times its size

# Marking rows first takes four more launches.
_BYTES_FOR_MARKS = 2**26


def plan_read(plan: PlanBuilder, problem: Indexing) -> None:
    """Plan an indexed read into a dense target."""
    problem, vector = problem.in_reading_order().in_words()
    tiling = select_within_a_row(problem)
    if tiling and not all(map(is_indexed, problem.loops)):
        plan.add(launch_columns(problem, tiling.tile))
    elif vector == 1 and (tile := select_odd_rows(problem, plan.device)):
        vectors = ceil_div(volume(problem.loops), tile.width)
        plan.add(launch_odd_rows(problem, tile.scaled(plan.tile_scale, vectors, 1)))
    else:
        tiling = tiling or select_tiling(problem, vector, plan.device, FOR_READS)
        plan.add(launch_move(gather, problem, tiling.scaled(plan.tile_scale), NO_ADDITION.value))


def plan_write(plan: PlanBuilder, problem: Indexing, value: Value | None = None) -> None:
    """Plan a write of the source, or else of `value` throughout, in no fixed order."""
    problem, vector = problem.in_writing_order().in_words()
    if value and _writes_rows_again(problem):
        problem = _to_marked_rows(plan, problem)
    tiling = select_tiling(problem, vector, plan.device).scaled(plan.tile_scale)
    plan.add(
        launch_value(problem, tiling, value) if value else launch_move(scatter, problem, tiling)
    )


def decline_scattered_writes(problem: Indexing, device: Device) -> None:
    loops = problem.in_writing_order().loops
    is_scattered = volume(loops) >= _MANY_ELEMENTS and is_indexed(loops[0])
    if is_scattered and all(loop.target <= problem.stride for loop in loops):
        raise Decline("ATen is as fast for many single elements all over a tensor")
    if volume(loops[1:]) >= _MANY_ELEMENTS and not is_scattered and loops[0].target == 1:
        is_short = loops[0].size * problem.target.itemsize < SECTOR_BYTES
        span = problem.target.span + problem.extent * problem.stride * problem.target.itemsize
        if is_short and span >= _FAR_PAST_L2 * device.cached_bytes:
            raise Decline("ATen is as fast for parts of sectors all over a large tensor")


def _writes_rows_again(problem: Indexing) -> bool:
    if not problem.chooses_rows:
        return False
    row, entries = problem.loops
    row_bytes = row.size * problem.target.itemsize
    if row_bytes < 2 * SECTOR_BYTES:
        return False
    return entries.size >= 2 * problem.extent and entries.size * row_bytes >= _BYTES_FOR_MARKS


def _to_marked_rows(plan: PlanBuilder, problem: Indexing) -> Indexing:
    """Mark the rows that are chosen, and return the problem of writing each of those once."""
    (row, entries), ((index, extent, stride, _),) = problem.loops, problem.indices
    marks = plan.allocate((extent,), torch.bool)
    plan.add(Fill(marks.slot, 0))
    loops = (Loop(entries.size, (0, 0, entries.strides[INDEX])),)
    plan_write(
        plan, Indexing(loops, marks, marks, (Index(index, extent, 1),), problem.wraps), Value(1)
    )
    marked = Index(plan_ranks(plan, marks)[0], extent, 0, is_mask=True)
    return problem._replace(loops=(row, Loop(extent, (stride, 0, 1))), indices=(marked,))


def plan_offsets(
    plan: PlanBuilder, index: Operand, sizes: Iterable[int], strides: Iterable[int]
) -> Operand:
    """Plan the offsets of linear indices. `sizes` and `strides` are the array's, fastest first."""
    output, count = plan.output(index.sizes, torch.int64), math.prod(index.sizes)
    if count:
        places = coalesce(map(Loop, index.sizes[::-1], zip(index.strides[::-1])))
        array = coalesce(map(Loop, sizes, zip(strides)))
        tile = Tile(512, 1).scaled(plan.tile_scale, count, 1)
        bits = integer_bits(max(count + tile.height, volume(array)), 0)._replace(offsets=64)
        arguments = Arguments(bits, ceil_div(count, tile.height), tile)
        pointers = arguments.pointer(index), arguments.pointer(output)
        nests = arguments.nest(places, 1), arguments.nest(array, 1)
        plan.add(arguments.launch(offsets, *pointers, *nests, tile.height))
    return output
