"""Plans for indexed reads, writes and sums, and for the offset calculator."""

import math
from collections.abc import Iterable

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div
from ...core.loops import Loop, coalesce, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder
from ...core.tiles import Tile
from .kernels.gather_scatter import gather, scatter
from .kernels.hot_rows import BUCKETS, REPLICAS
from .kernels.offsets import offsets
from .launch import bits_for, launch_atomic_sum, launch_columns, launch_move, launch_value
from .problem import INDEX, Indexing
from .segmented import SegmentedSum
from .tiles import FOR_READS, FOR_SUMS, select_tiling, select_within_a_row

_MANY_ELEMENTS = 2**19

# From here on the 5 us that looking for hot rows takes is a small part of a call. In wider rows
# the adds to a hot one are spread over enough cache lines already.
_ENTRIES_FOR_HOT_ROWS, _WIDEST_HOT_ROW_BYTES = 2**19, 1024


def plan_read(plan: PlanBuilder, problem: Indexing) -> None:
    problem, vector = problem.in_reading_order().in_words()
    tiling = select_within_a_row(problem)
    if tiling and any(not loop.strides[INDEX] for loop in problem.loops):
        plan.add(launch_columns(problem, tiling.tile))
    else:
        tiling = tiling or select_tiling(problem, vector, FOR_READS)
        plan.add(launch_move(gather, problem, tiling.scaled(plan.tile_scale)))


def plan_write(plan: PlanBuilder, problem: Indexing, value: int | None = None) -> None:
    """It writes the source, or else the scalar word `value` throughout, in no fixed order."""
    problem, vector = problem.in_writing_order().in_words()
    loops = problem.loops
    is_large = volume(loops) >= _MANY_ELEMENTS and not plan.force
    if is_large and loops[0].strides[INDEX] and all(x.target <= problem.stride for x in loops):
        raise Decline("ATen is as fast for many single elements all over a tensor")
    tiling = select_tiling(problem, vector).scaled(plan.tile_scale)
    if value is None:
        plan.add(launch_move(scatter, problem, tiling))
    else:
        plan.add(launch_value(problem, tiling, value))


def plan_sum(plan: PlanBuilder, problem: Indexing, alpha: int | None, repeatable: bool) -> None:
    """`alpha` is the scalar word that scales the source, if any."""
    dtype = problem.target.dtype.to_real()
    problem = problem.in_writing_order().in_elements_of(dtype)
    if repeatable and dtype.is_floating_point:  # integers add up to the same in any order
        return SegmentedSum(plan, problem).add_steps(alpha)

    # A longer vector would be added element by element, each at the cost of a whole sector.
    has_vector_atomics = plan.device.capability >= 90 and dtype.is_floating_point
    longest = VECTOR_BYTES if has_vector_atomics and dtype.itemsize <= 4 else 1
    vector = min(problem.vector(), max(longest, 2 if dtype == torch.float16 else 1))
    if vector * dtype.itemsize < 4 and not plan.force:
        raise Decline("ATen is faster for 16-bit sums that are not added in pairs")
    tiling, private = select_tiling(problem, vector, FOR_SUMS), None
    if vector * dtype.itemsize == VECTOR_BYTES:
        tiling = tiling.with_tile(height=32 * tiling.tile.warps)  # L2 sets the pace, not latency
    tiling = tiling.scaled(plan.tile_scale)
    if vector > 1 and _may_have_hot_rows(problem):
        replicas = REPLICAS.value * BUCKETS.value * problem.loops[0].size
        index = torch.int64 if bits_for(problem, tiling, replicas).offsets == 64 else torch.int32
        private = plan.allocate((BUCKETS.value,), index), plan.allocate((replicas,), dtype)
    plan.add(*launch_atomic_sum(problem, tiling, alpha, private))


def _may_have_hot_rows(problem: Indexing) -> bool:
    if len(problem.loops) != 2:
        return False
    row, entries = problem.loops
    is_narrow = row.size * problem.target.itemsize <= _WIDEST_HOT_ROW_BYTES
    return is_narrow and entries.size >= _ENTRIES_FOR_HOT_ROWS and not entries.target


def plan_offsets(
    plan: PlanBuilder, index: Operand, sizes: Iterable[int], strides: Iterable[int]
) -> Operand:
    """`sizes` and `strides` are the array's, fastest first."""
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
