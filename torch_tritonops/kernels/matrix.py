"""Matrices that exist only as an address calculation, such as the im2col matrix of an image.

An element's offset is a row's part plus a column's. In a loop along one side, the compiler works
out the other side's part only once.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..window import PADDING_MODES
from .addressing import Axis, dot, integer, unravel
from .padding import Bound, confined

# Triton 3.6 takes no string inside a nested tuple.
_MODES = tl.constexpr(PADDING_MODES)


class Cut(NamedTuple):
    """How one side is cut into tiles."""

    tile: int
    ragged: bool  # the tiles pass the end of the side
    run: int = 1  # so many neighbours differ only in the turn of the fastest loop
    vector: int = 1
    leads: bool = False  # neighbouring threads lie along this side


class Side(NamedTuple):
    axis: Axis
    cut: Cut


class Form(NamedTuple):
    mode: int  # among `PADDING_MODES`
    index_bits: int
    offset_bits: int


class Matrix(NamedTuple):
    pointer: Any
    origin: Any
    rows: Side
    columns: Side
    bounds: tuple[Bound, ...]
    form: Form


@triton.jit
def _along(side: Side, tile: tl.tensor, form: Form, DIM: tl.constexpr) -> tl.tuple:
    """The offsets and positions of a tile's rows or columns, and which exist.

    Only the first of each run is unravelled, which saves the work and lets a vector share a mask.
    """
    RUN: tl.constexpr = side.cut.run
    DOWN: tl.constexpr = RUN if DIM == 0 else 1
    lane = tl.arange(0, side.cut.tile)
    index = integer(tile, form.index_bits) * side.cut.tile + lane // RUN * RUN
    turns = unravel(index, side.axis.divisors)
    offsets = dot(turns, side.axis.source, form.offset_bits)
    offsets += integer(lane % RUN, form.offset_bits) * side.axis.source[0]
    positions: tl.tuple = ()
    for coordinate in tl.static_range(len(side.axis.positions)):
        position = dot(turns, side.axis.positions[coordinate], form.index_bits)
        # Triton cannot see through the division. A hint holds on an op that is never folded away.
        positions += (tl.max_constancy(tl.expand_dims(position, 1 - DIM), [DOWN, RUN // DOWN]),)
    exists = index < side.axis.length if side.cut.ragged else tl.full(lane.shape, True, tl.int1)
    return tl.expand_dims(offsets, 1 - DIM), positions, tl.expand_dims(exists, 1 - DIM)


@triton.jit
def _locate(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, moves: tl.tuple) -> tl.tuple:
    """A tile's pointers, and where they may be followed."""
    BITS: tl.constexpr = matrix.form.offset_bits
    MODE: tl.constexpr = _MODES[matrix.form.mode]
    ITEMSIZE: tl.constexpr = matrix.pointer.dtype.element_ty.primitive_bitwidth // 8
    DOWN: tl.constexpr = matrix.rows.cut.vector
    ACROSS: tl.constexpr = matrix.columns.cut.vector
    by_row, row_positions, row_exists = _along(matrix.rows, tile[0], matrix.form, 0)
    by_column, column_positions, column_exists = _along(matrix.columns, tile[1], matrix.form, 1)
    offsets = integer(offset, BITS) + matrix.origin + by_row + by_column
    mask = row_exists & column_exists
    for at in tl.static_range(len(matrix.bounds)):
        position = matrix.bounds[at].start + row_positions[at] + column_positions[at]
        if len(moves) > 0:
            position += moves[at]
        offsets, mask = confined(offsets, mask, position, matrix.bounds[at], MODE, BITS)
    pointers = matrix.pointer + offsets
    # Where no side leads they may all be one scalar, and Triton 3.8 fails on a hint of two dims.
    if matrix.rows.cut.leads or matrix.columns.cut.leads:
        # Threads lie along the more contiguous side. The alignment still bounds a vector.
        RUN: tl.constexpr = 2 if DOWN * ACROSS == 1 else DOWN * ACROSS
        pointers = tl.multiple_of(pointers, [DOWN * ITEMSIZE, ACROSS * ITEMSIZE])
        pointers = tl.max_contiguous(pointers, [RUN, 1] if matrix.rows.cut.leads else [1, RUN])
    return pointers, mask


@triton.jit
def load_matrix(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, moves: tl.tuple) -> tl.tensor:
    """`tile` counts down and across. `offset` shifts the matrix, and any `moves` its positions."""
    pointers, mask = _locate(matrix, tile, offset, moves)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def store_matrix(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, values: tl.tensor) -> None:
    pointers, mask = _locate(matrix, tile, offset, ())
    tl.store(pointers, values, mask)


@triton.jit
def load_im2col(tiles: Matrix, tile_m: tl.tensor, tile_k: tl.tensor) -> tl.tensor:
    """One (block_m, block_k) tile of an im2col matrix, in the image's dtype.

    `tiles` comes from `Im2colLayout.tiles`. The tile starts at row `tile_m * block_m` and column
    `tile_k * block_k`, which must lie in the matrix. What it has beyond the matrix is zero.
    """
    return load_matrix(tiles, (tile_m, tile_k), 0, ())
