"""From a program's id to the offsets of its tile.

The loops of an op are assigned to three axes: the grid, and a tile's rows and columns. Each axis
is unravelled by itself, so an element's offset costs one sum of three parts, whatever the rank.
"""

from typing import NamedTuple

from ....core.device.addressing import SOURCE, TARGET, Nest, dot, integer, unravel
from ....core.device.language import tl, triton
from ....core.device.tiling import table_lanes
from ....core.tiles import Tile


class Numbering(NamedTuple):
    row_loop: int  # the loop of the grid that counts tiles down the rows
    column_loop: int
    rows_move: bool  # the positions, which otherwise all rows share
    # A bit for each part that is looked up, where a thread visits many lanes of an axis of loops.
    load_tables: int
    store_tables: int


class Walk(NamedTuple):
    """This says how programs walk the output.

    It holds only records, since beside a bare constant Triton 3.6 loses theirs after a run-time
    loop.
    """

    tile: Tile
    numbering: Numbering
    grid: Nest
    rows: Nest
    columns: Nest


@triton.jit
def _parts(index: tl.tensor, nest: Nest) -> tl.tuple:
    """Return an axis's part of the target's offset, of the source's, and of each position."""
    counters = unravel(index, nest.divisors)
    parts: tl.tuple = ()
    for at in tl.static_range(len(nest.strides)):
        parts += (
            dot(counters, nest.strides[at], nest.bits.offsets if at < 2 else nest.bits.indices),
        )
    return parts


@triton.jit
def _along(
    first: tl.tensor,
    nest: Nest,
    COUNT: tl.constexpr,
    EVERY: tl.constexpr,
    AXIS: tl.constexpr,
    IS_CLAMPED: tl.constexpr,
    TABLED: tl.constexpr,
    VECTOR: tl.constexpr,
    tile: Tile,
) -> tl.tuple:
    """Return the parts of the offsets, and which lanes exist, along an AXIS of two.

    TABLED has a bit for each part.
    """
    index = tl.expand_dims(first + tl.arange(0, COUNT // EVERY) * EVERY, 1 - AXIS)
    exists = tl.full(index.shape, True, tl.int1) if IS_CLAMPED else index < nest.length
    parts = _parts(tl.minimum(index, nest.length - 1) if IS_CLAMPED else index, nest)
    if AXIS == 0 and TABLED:
        lanes, entries = table_lanes(COUNT, VECTOR, tile)
        table = _parts(tl.minimum(first + lanes, nest.length - 1), nest)
        found: tl.tuple = ()
        for at in tl.static_range(len(parts)):
            found += (tl.gather(table[at], entries, 0)[:, None] if TABLED >> at & 1 else parts[at],)
        parts = found
    return parts, exists


@triton.jit
def locate(
    walk: Walk,
    TRANSPOSED: tl.constexpr,
    CLAMPED: tl.constexpr = 0,
    EVERY: tl.constexpr = 1,
    TABLED: tl.constexpr = 0,
) -> tl.tuple:
    """Return this program's source offsets, target offsets, positions, and which elements exist.

    The results have the shape [height, width], or [width, height] when TRANSPOSED, but for only
    one column in EVERY. Positions that all rows share have a height of 1. CLAMPED counts axes,
    the rows first, whose lanes past the end repeat its last element, and so exist. TABLED is one
    of the numbering's tables.
    """
    VECTOR: tl.constexpr = walk.tile.load_vector if TRANSPOSED else walk.tile.store_vector
    ROWS: tl.constexpr = 1 if TRANSPOSED else 0
    number = integer(tl.program_id(0), walk.grid.bits.indices)
    program, corner = unravel(number, walk.grid.divisors), _parts(number, walk.grid)
    top = program[walk.numbering.row_loop] * walk.tile.height
    left = program[walk.numbering.column_loop] * walk.tile.width
    down, has_row = _along(
        top, walk.rows, walk.tile.height, 1, ROWS, CLAMPED >= 1, TABLED, VECTOR, walk.tile
    )
    across, has_column = _along(
        left,
        walk.columns,
        walk.tile.width,
        EVERY,
        1 - ROWS,
        CLAMPED == 2,
        TABLED,
        VECTOR,
        walk.tile,
    )
    positions: tl.tuple = ()
    for at in tl.static_range(2, len(corner)):
        position = corner[at] + down[at] if walk.numbering.rows_move else corner[at]
        positions += (position + across[at],)
    source = corner[SOURCE] + down[SOURCE] + across[SOURCE]
    return source, corner[TARGET] + down[TARGET] + across[TARGET], positions, has_row & has_column


@triton.jit
def program_positions(walk: Walk) -> tl.tuple:
    """Return the grid's part of each position, as scalars."""
    parts = _parts(integer(tl.program_id(0), walk.grid.bits.indices), walk.grid)
    positions: tl.tuple = ()
    for at in tl.static_range(2, len(parts)):
        positions += (parts[at],)
    return positions
