"""A model of a tiling's time, to choose among them without running any.

Its terms are the ways in which a tile wastes the memory system's work. Their weights were fitted to
the times of every tiling of random copies on an H200, from other seeds than the benchmark's.
"""

from collections.abc import Sequence

from .integers import ceil_div, gcd, maximum, minimum
from .loops import TARGET, Loops, vector_width, volume
from .operand import LINE_BYTES, SECTOR_BYTES, Operand
from .tiles import WARP, Tiling


def cost_of(operands: Sequence[Operand], loops: Loops, tiling: Tiling, source: int) -> float:
    """`source` is the operand whose loads count."""
    (height, width, _, transposed, load, store, *_), columns, rows, *_ = tiling
    target = operands[TARGET]
    stored, loaded = target.itemsize, operands[source].itemsize
    lanes_each = tiling.lanes / volume(loops)

    contiguous, run = 0, 1
    while contiguous < len(columns) and columns[contiguous].target == run:
        contiguous, run = contiguous + 1, run * columns[contiguous].size
    starts = [loop.target for loop in rows]
    if contiguous < len(columns):
        on_a_sector = Operand((), (), target.dtype, alignment=SECTOR_BYTES)
        starts.append(vector_width(on_a_sector, TARGET, columns))
    skewed = 1 - gcd(stored * gcd(*starts), SECTOR_BYTES) / SECTOR_BYTES
    row_ends, run_ends = (SECTOR_BYTES / (each * stored) for each in (minimum(run, width), run))
    if transposed and shares_sectors(columns, rows, stored):
        skewed *= 0.25

    across, down = _first_lanes(columns, width, source), _first_lanes(rows, height, source)
    pieces, piece_bytes = _footprint(across + down, loaded, SECTOR_BYTES)
    tile_bytes = height * width * loaded
    together = minimum(WARP * load, height) if transposed else WARP * load
    fast = (rows, together) if transposed else (columns, WARP * store)
    lines = lines_touched(*fast, source, loaded)

    return (
        0.12 * lines * SECTOR_BYTES / (together * loaded)
        + 0.23 * pieces * SECTOR_BYTES / tile_bytes
        + 0.1 * maximum(pieces * piece_bytes / tile_bytes, 1)
        + 0.4 * row_ends
        + skewed * (1.2 * row_ends + 1.6 * run_ends)
        + lanes_each * (0.3 / (load * loaded) + 0.2 / (store * stored) + 0.1)
        + 0.03 * transposed
        + 0.05 * bool(rows)
    )


def lines_touched(loops: Loops, lanes: int, operand: int, itemsize: int) -> float:
    """The cache lines that so many neighbouring iterations reach, on average."""
    stretches, length = _footprint(_first_lanes(loops, lanes, operand), itemsize, LINE_BYTES // 2)
    return stretches * (1 + (length - itemsize) / LINE_BYTES)


def shares_sectors(columns: Loops, rows: Loops, itemsize: int) -> bool:
    """Whether each row ends inside a sector of the target, which the tile's next row completes."""
    length = volume(columns)
    return bool(rows) and rows[0].target == length and length * itemsize % SECTOR_BYTES != 0


def _first_lanes(loops: Loops, count: int, operand: int) -> list[tuple[int, int]]:
    """The stride of each loop, and how many of its iterations the first `count` lanes have."""
    visits = []
    for size, strides, _, _ in loops:
        if count > 1:
            visits.append((abs(strides[operand]), minimum(size, count)))
            count = ceil_div(count, size)
    return visits


def _footprint(visits: list[tuple[int, int]], itemsize: int, gap: int) -> tuple[int, int]:
    """The stretches of memory that they reach, at least `gap` bytes apart, and each one's bytes."""
    stretches, length = 1, itemsize
    for stride, count in sorted(visits):
        if stride * itemsize < length + gap:
            length += (count - 1) * stride * itemsize
        else:
            stretches *= count
    return stretches, length
