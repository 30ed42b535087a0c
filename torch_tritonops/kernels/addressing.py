"""From a program's id to the offsets of its tile.

The loops of an op are dealt among three axes: the grid, and a tile's rows and columns. Each axis
is unravelled by itself, so an element's offset costs one sum of three parts, whatever the rank.

The records here are kernel arguments. The planner makes each field a constant or a run-time
scalar, and the same source serves both.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Divisor(NamedTuple):
    """A size and its reciprocal. A constant needs none, nor does the rare 64-bit index."""

    size: Any
    constant: bool
    multiplier: Any = 0
    shift: Any = 0


class Axis(NamedTuple):
    """Nested loops under one linear index, fastest first. The slowest needs no divisor."""

    length: Any
    divisors: tuple[Divisor, ...]
    source: tuple[Any, ...]
    target: tuple[Any, ...]
    positions: tuple[tuple[int, ...], ...]  # for each coordinate, a stride for each loop


class Tile(NamedTuple):
    """What is compiled in about a tile."""

    height: int
    width: int
    transposed: bool  # neighbouring threads load neighbouring rows, rather than columns
    load_vector: int
    store_vector: int
    read_once: bool = False  # so what it loads need not push other data out of L2


class Numbering(NamedTuple):
    row_loop: int  # the loop of the grid that counts tiles down the rows
    column_loop: int
    index_bits: int
    offset_bits: int
    rows_move: bool  # the positions, which otherwise all rows share


class Walk(NamedTuple):
    """Only records: beside a bare constant, Triton 3.6 loses theirs after a run-time loop."""

    tile: Tile
    numbering: Numbering
    grid: Axis
    rows: Axis
    columns: Axis


class Nest(NamedTuple):
    """Nested loops under one linear index, fastest first, that run through several arrays."""

    length: Any
    divisors: tuple[Divisor, ...]
    strides: tuple[tuple[Any, ...], ...]  # for each array, a stride for each loop
    index_bits: int
    offset_bits: int


@triton.jit
def integer(value: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return tl.cast(value, tl.int64 if BITS == 64 else tl.int32)


@triton.jit
def unsigned(value: tl.tensor) -> tl.tensor:
    return value.to(tl.uint64 if value.dtype == tl.int64 else tl.uint32)


@triton.jit
def within(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """0 <= position < size in one comparison: read as unsigned, a negative position is huge."""
    return unsigned(position) < size


@triton.jit
def unravel(index: tl.tensor, divisors: tl.tuple) -> tl.tuple:
    """The turn of each loop at a linear index."""
    turns: tl.tuple = ()
    for loop in tl.static_range(len(divisors)):
        if index.dtype == tl.int64:
            quotient = index // divisors[loop].size
        elif divisors[loop].constant:
            quotient = (unsigned(index) // divisors[loop].size).to(tl.int32)
        else:
            high = tl.umulhi(unsigned(index + index), tl.cast(divisors[loop].multiplier, tl.uint32))
            quotient = (high >> divisors[loop].shift).to(tl.int32)
        turns += (index - quotient * divisors[loop].size,)
        index = quotient
    return turns + (index,)


@triton.jit
def dot(turns: tl.tuple, strides: tl.tuple, BITS: tl.constexpr) -> tl.tensor:
    total = integer(turns[0], BITS) * strides[0]
    for loop in tl.static_range(1, len(turns)):
        total += integer(turns[loop], BITS) * strides[loop]
    return total


@triton.jit
def offsets_at(index: tl.tensor, nest: Nest) -> tl.tuple:
    """The offset in each array at a linear index."""
    turns = unravel(integer(index, nest.index_bits), nest.divisors)
    offsets: tl.tuple = ()
    for array in tl.static_range(len(nest.strides)):
        offsets += (dot(turns, nest.strides[array], nest.offset_bits),)
    return offsets


@triton.jit
def lanes(nest: Nest, COUNT: tl.constexpr) -> tl.tuple:
    """This program's linear indices, and which of them exist."""
    index = integer(tl.program_id(0), nest.index_bits) * COUNT + tl.arange(0, COUNT)
    return index, index < nest.length


@triton.jit
def locate(
    walk: Walk, TRANSPOSED: tl.constexpr, CLAMPED: tl.constexpr = 0, EVERY: tl.constexpr = 1
) -> tl.tuple:
    """This program's source offsets, target offsets, positions, and which elements exist.

    The results have the shape [height, width], or [width, height] when TRANSPOSED, but for only
    one column in EVERY. Positions that all rows share have a height of 1. CLAMPED counts axes,
    the rows first, whose lanes past the end repeat its last element, and so exist.
    """
    INDEX: tl.constexpr = walk.numbering.index_bits
    OFFSET: tl.constexpr = walk.numbering.offset_bits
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
        dot(program, walk.grid.source, OFFSET)
        + dot(down, walk.rows.source, OFFSET)
        + dot(across, walk.columns.source, OFFSET)
    )
    target = (
        dot(program, walk.grid.target, OFFSET)
        + dot(down, walk.rows.target, OFFSET)
        + dot(across, walk.columns.target, OFFSET)
    )
    positions: tl.tuple = ()
    for coordinate in tl.static_range(len(walk.grid.positions)):
        position = dot(program, walk.grid.positions[coordinate], INDEX)
        if walk.numbering.rows_move:
            position += dot(down, walk.rows.positions[coordinate], INDEX)
        positions += (position + dot(across, walk.columns.positions[coordinate], INDEX),)
    return source, target, positions, exists
