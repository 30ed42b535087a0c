"""Tile selection for the indexed kernels, and the order in which they visit memory.

A tile has a row for each vector, and all of an op's loops run down its rows.

Two cases stay short of the limit. A slab of under 256 bytes costs more than it saves, so short rows
of a table near the size of L2 are fetched more than once. And a single element at random costs a
whole sector, for any kernel.
"""

from typing import NamedTuple

from ...core.integers import previous_power_of_two
from ...core.loops import Loop, Loops, volume
from ...core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import LAUNCH_BOUND_ITERATIONS, Tile, Tiling
from .problem import Indexing, is_indexed

# A table stays in L2, while the other side streams past, if it takes up one part in so many.
_RESIDENT_PARTS = 4
_WIDEST_SLAB_BYTES = 4096

_L1_BYTES = 2**18
ENOUGH_PROGRAMS = 256

# A program's lanes, for whole vectors and for less.
_VECTOR_LANES, _ELEMENT_LANES = 256, 512

_SHORTEST_ODD_VECTOR, _LONGEST_ODD_VECTOR = 4, 8


class Slabs(NamedTuple):
    """These are the narrowest slabs that pay, in bytes.

    A slab is some columns of every row of the table.
    """

    aligned: int
    unaligned: int  # for rows that are not whole cache lines, whose slabs share their end lines


# Narrower stores, a row apart, cost more than the reads that they save.
FOR_READS, FOR_SUMS = Slabs(256, 2048), Slabs(128, 512)


def select_tiling(
    problem: Indexing, vector: int, device: Device, slabs: Slabs | None = None
) -> Tiling:
    """Return the tiling of an indexed move.

    Without `slabs`, nothing is gained by keeping a row in L2.
    """
    loops, vector_bytes = problem.by_vector(vector), vector * problem.target.itemsize
    lanes = _VECTOR_LANES if vector_bytes == VECTOR_BYTES else _ELEMENT_LANES
    tiling = Tiling(Tile(lanes, vector), (), loops)
    if problem.indices[0].is_mask:
        return tiling.with_tile(height=2 * lanes)  # many of them move nothing
    if len(loops) == 1 and is_indexed(loops[0]):
        return tiling.with_tile(height=_VECTOR_LANES)  # each element is a request to L2 of its own
    if not _revisits_rows(loops, problem.extent):
        return tiling

    row_bytes = loops[0].size * vector_bytes
    if max(loops[0].source, loops[0].target) > problem.stride:
        narrowest = LINE_BYTES // 2  # a side is transposed, so its rows share sectors
    elif slabs:
        narrowest = slabs.unaligned if row_bytes % LINE_BYTES else slabs.aligned
    else:
        return tiling
    # A slab stays in L2, so each row is fetched once.
    resident = device.cached_bytes // _RESIDENT_PARTS
    slab = previous_power_of_two(resident // problem.extent)
    slab = min(max(slab, narrowest), _WIDEST_SLAB_BYTES)
    fits = 2 * slab <= row_bytes and slab * problem.extent <= device.cached_bytes
    if fits and row_bytes * problem.extent > resident:
        tiling = tiling._replace(rows=_in_slabs(loops, slab // vector_bytes))
    return tiling.with_tile(read_once=row_bytes * loops[1].size > device.cached_bytes)


def select_within_a_row(problem: Indexing) -> Tiling | None:
    """Return a tiling that gives a program whole rows, if that pays.

    Indices that choose within a row share its sectors, in L1, if one program has them all.
    """
    loops, step = problem.loops, problem.stride * problem.target.itemsize
    if len(loops) < 2 or loops[0].source or not is_indexed(loops[0]):
        return None
    if step < SECTOR_BYTES and step * problem.extent <= _L1_BYTES:
        for lanes in 8192, 2048, 1024:
            repays = step * problem.extent >= 4 * lanes  # a shorter row is cheap to fetch again
            if repays and loops[0].size > lanes // 2 and volume(loops) >= ENOUGH_PROGRAMS * lanes:
                return Tiling(Tile(lanes, 1, lanes // 256), (), loops)
    return None


def select_odd_rows(problem: Indexing, device: Device) -> Tile | None:
    """Return a tile for a read whose rows allow only short vectors, though its dense target allows
    long ones.
    """
    loops, target = problem.loops, problem.target
    if len(loops) < 2 or is_indexed(loops[0]) or loops[0].source != 1:
        return None
    longest = min(target.alignment // target.itemsize, _LONGEST_ODD_VECTOR)
    vector = previous_power_of_two(min(longest, loops[0].size))
    if volume(loops) <= LAUNCH_BOUND_ITERATIONS or vector < _SHORTEST_ODD_VECTOR:
        return None
    return Tile(
        _VECTOR_LANES, vector, read_once=volume(loops) * target.itemsize > device.cached_bytes
    )


def _revisits_rows(loops: Loops, extent: int) -> bool:
    if len(loops) < 2 or is_indexed(loops[0]) or not is_indexed(loops[1]):
        return False
    return 2 * loops[1].size >= extent


def _in_slabs(loops: Loops, width: int) -> Loops:
    """Return loops in which all indices come for one slab before the next.

    A further stride counts the columns.
    """
    row, entries, *rest = [Loop(n, (*s, int(at == 0))) for at, (n, s, _, _) in enumerate(loops)]
    slab, slabs = row.split(width)
    return slab, entries, slabs, *rest
