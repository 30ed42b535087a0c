"""From a program's id to the offsets of its tile.

The loops of an op are assigned to three axes: the grid, and a tile's rows and columns. Each axis
is unravelled by itself, so an element's offset costs one sum of three parts, whatever the rank.
"""

from typing import NamedTuple

from ....core.device.addressing import SOURCE, TARGET, Nest, dot, integer, unravel
from ....core.device.language import tl, triton
from ....core.tiles import Tile


class Numbering(NamedTuple):
    row_loop: int  # the loop of the grid that counts tiles down the rows
    column_loop: int
    rows_move: bool  # the positions, which otherwise all rows share


class Walk(NamedTuple):
    """Only records: beside a bare constant, Triton 3.6 loses theirs after a run-time loop."""

    tile: Tile
    numbering: Numbering
    grid: Nest
    rows: Nest
    columns: Nest


@triton.jit
def locate(
    walk: Walk, TRANSPOSED: tl.constexpr, CLAMPED: tl.constexpr = 0, EVERY: tl.constexpr = 1
) -> tl.tuple:
    """This program's source offsets, target offsets, positions, and which elements exist.

    The results have the shape [height, width], or [width, height] when TRANSPOSED, but for only
    one column in EVERY. Positions that all rows share have a height of 1. CLAMPED counts axes,
    the rows first, whose lanes past the end repeat its last element, and so exist.
    """
    INDEX: tl.constexpr = walk.grid.bits.indices
    OFFSET: tl.constexpr = walk.grid.bits.offsets
    program = unravel(integer(tl.program_id(0), INDEX), walk.grid.divisors)
    row = program[walk.numbering.row_loop] * walk.tile.height + tl.arange(0, walk.tile.height)
    column = program[walk.numbering.column_loop] * walk.tile.width
    column += tl.arange(0, walk.tile.width // EVERY) * EVERY
    row = tl.expand_dims(row, 0 if TRANSPOSED else 1)
    column = tl.expand_dims(column, 1 if TRANSPOSED else 0)
    exists = (row < walk.rows.length) & (column < walk.columns.length)
    if CLAMPED >= 1:
        row = tl.minimum(row, walk.rows.length - 1)
        exists = tl.broadcast_to(column < walk.columns.length, exists.shape)
    if CLAMPED == 2:
        column = tl.minimum(column, walk.columns.length - 1)
        exists = tl.full(exists.shape, True, tl.int1)
    down = unravel(row, walk.rows.divisors)
    across = unravel(column, walk.columns.divisors)

    source = (
        dot(program, walk.grid.strides[SOURCE], OFFSET)
        + dot(down, walk.rows.strides[SOURCE], OFFSET)
        + dot(across, walk.columns.strides[SOURCE], OFFSET)
    )
    target = (
        dot(program, walk.grid.strides[TARGET], OFFSET)
        + dot(down, walk.rows.strides[TARGET], OFFSET)
        + dot(across, walk.columns.strides[TARGET], OFFSET)
    )
    positions: tl.tuple = ()
    for coordinate in tl.static_range(2, len(walk.grid.strides)):
        position = dot(program, walk.grid.strides[coordinate], INDEX)
        if walk.numbering.rows_move:
            position += dot(down, walk.rows.strides[coordinate], INDEX)
        positions += (position + dot(across, walk.columns.strides[coordinate], INDEX),)
    return source, target, positions, exists
