"""A model of a tiling's time, to choose among them without running any.

Its terms are the ways in which a tile wastes the memory system's work. Their weights were fitted to
the times of every tiling of random copies on an H200, from other seeds than the benchmark's.
"""

from collections.abc import Sequence

from .integers import ceil_div, gcd, maximum, minimum
from .loops import TARGET, Loops, vector_width, volume
from .operand import LINE_BYTES, SECTOR_BYTES, Operand
from .tiles import WARP, Tiling

# Each term's weight. The loads pay for the cache lines of a warp, the sectors of a tile, and what
# it fetches in all. The stores pay for the ends of rows and runs, most where those are in a sector.
_FOR_LINES, _FOR_SECTORS, _FOR_BYTES = 0.12, 0.23, 0.1
_FOR_ROWS, _FOR_SKEWED_ROWS, _FOR_SKEWED_RUNS = 0.4, 1.2, 1.6
_FOR_LOADS, _FOR_STORES, _FOR_LANES = 0.3, 0.2, 0.1
_OF_SKEW_WITHIN_A_TILE = 0.25  # a sector that one tile completes is soon whole


def cost_of(operands: Sequence[Operand], loops: Loops, tiling: Tiling, source: int) -> float:
    """Return the modelled cost of a tiling's loads and stores.

    `source` is the operand whose loads count.
    """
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
        skewed *= _OF_SKEW_WITHIN_A_TILE

    across, down = _first_lanes(columns, width, source), _first_lanes(rows, height, source)
    pieces, piece_bytes = _footprint(across + down, loaded, SECTOR_BYTES)
    tile_bytes = height * width * loaded
    together = minimum(WARP * load, height) if transposed else WARP * load
    fast = (rows, together) if transposed else (columns, WARP * store)
    lines = lines_touched(*fast, source, loaded)

    return (
        _FOR_LINES * lines * SECTOR_BYTES / (together * loaded)
        + _FOR_SECTORS * pieces * SECTOR_BYTES / tile_bytes
        + _FOR_BYTES * maximum(pieces * piece_bytes / tile_bytes, 1)
        + _FOR_ROWS * row_ends
        + skewed * (_FOR_SKEWED_ROWS * row_ends + _FOR_SKEWED_RUNS * run_ends)
        + lanes_each * (_FOR_LOADS / (load * loaded) + _FOR_STORES / (store * stored) + _FOR_LANES)
        + 0.03 * transposed
        + 0.05 * bool(rows)
    )


def lines_touched(loops: Loops, lanes: int, operand: int, itemsize: int) -> float:
    """Return the cache lines that so many neighbouring iterations reach, on average."""
    stretches, length = _footprint(_first_lanes(loops, lanes, operand), itemsize, LINE_BYTES // 2)
    return stretches * (1 + (length - itemsize) / LINE_BYTES)


def shares_sectors(columns: Loops, rows: Loops, itemsize: int) -> bool:
    """Return whether each row ends inside a sector of the target, which the tile's next row
    completes.
    """
    length = volume(columns)
    return bool(rows) and rows[0].target == length and length * itemsize % SECTOR_BYTES != 0


def _first_lanes(loops: Loops, count: int, operand: int) -> list[tuple[int, int]]:
    """Return each loop's stride, and how many of its iterations the first `count` lanes have."""
    visits = []
    for size, strides, _, _ in loops:
        if count > 1:
            visits.append((abs(strides[operand]), minimum(size, count)))
            count = ceil_div(count, size)
    return visits


def _footprint(visits: list[tuple[int, int]], itemsize: int, gap: int) -> tuple[int, int]:
    """Return the stretches of memory that they reach, at least `gap` bytes apart, and each one's
    bytes.
    """
    stretches, length = 1, itemsize
    for stride, count in sorted(visits):
        if stride * itemsize < length + gap:
            length += (count - 1) * stride * itemsize
        else:
            stretches *= count
    return stretches, length
