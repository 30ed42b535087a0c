"""A model of a blocking's time, to choose among them without running any.

Its terms are the ways in which a tile wastes the memory system's work. Their weights were fitted to
the times of every blocking of random copies on an H200, from other seeds than the benchmark's.
"""

import math

from ..integers import ceil_div
from ..layout import LINE_BYTES, SECTOR_BYTES, volume
from .blocking import Blocking
from .rearrangement import Loops, Rearrangement, aligned_run

_WARP = 32


def cost_of(problem: Rearrangement, blocking: Blocking, source: int) -> float:
    """`source` is the array whose loads count."""
    columns, rows, ((height, width, transposed, load, store, _), *_) = blocking
    stored, loaded = problem.buffers[0].itemsize, problem.buffers[source].itemsize
    lanes = ceil_div(volume(columns), width) * width * ceil_div(volume(rows), height) * height
    lanes_each = lanes / volume(problem.loops)

    contiguous, run = 0, 1
    while contiguous < len(columns) and columns[contiguous].strides[0] == run:
        contiguous, run = contiguous + 1, run * columns[contiguous].size
    starts = [loop.strides[0] for loop in rows]
    if contiguous < len(columns):
        starts.append(aligned_run(columns, (), 0))
    skewed = 1 - math.gcd(stored * math.gcd(*starts), SECTOR_BYTES) / SECTOR_BYTES
    row_ends, run_ends = (SECTOR_BYTES / (each * stored) for each in (min(run, width), run))
    if transposed and shares_sectors(columns, rows, stored):
        skewed *= 0.25

    across, down = _first_turns(columns, width, source), _first_turns(rows, height, source)
    pieces, piece_bytes = _footprint(across + down, loaded, SECTOR_BYTES)
    tile_bytes = height * width * loaded
    together = min(_WARP * load, height) if transposed else _WARP * load
    fast = (rows, together) if transposed else (columns, _WARP * store)
    stretches, length = _footprint(_first_turns(*fast, source), loaded, LINE_BYTES // 2)
    lines = stretches * (1 + (length - loaded) / LINE_BYTES)

    return (
        0.12 * lines * SECTOR_BYTES / (together * loaded)
        + 0.23 * pieces * SECTOR_BYTES / tile_bytes
        + 0.1 * max(pieces * piece_bytes / tile_bytes, 1)
        + 0.4 * row_ends
        + skewed * (1.2 * row_ends + 1.6 * run_ends)
        + lanes_each * (0.3 / (load * loaded) + 0.125 / (store * stored) + 0.1)
        + 0.03 * transposed
        + 0.05 * bool(rows)
    )


def shares_sectors(columns: Loops, rows: Loops, itemsize: int) -> bool:
    """Whether each row ends inside a sector of the target, which the tile's next row completes."""
    turns = volume(columns)
    return bool(rows) and rows[0].strides[0] == turns and turns * itemsize % SECTOR_BYTES != 0


def _first_turns(loops: Loops, count: int, array: int) -> list[tuple[int, int]]:
    """The stride of each loop, and how many of its turns lie among the first `count` lanes."""
    turns = []
    for size, strides, _ in loops:
        if count > 1:
            turns.append((abs(strides[array]), min(size, count)))
            count = ceil_div(count, size)
    return turns


def _footprint(turns: list[tuple[int, int]], itemsize: int, gap: int) -> tuple[int, int]:
    """The stretches of memory that they reach, at least `gap` bytes apart, and each one's bytes."""
    stretches, length = 1, itemsize
    for stride, count in sorted(turns):
        if stride * itemsize < length + gap:
            length += (count - 1) * stride * itemsize
        else:
            stretches *= count
    return stretches, length
