"""Matrices that exist only as an address calculation, such as the im2col matrix of an image.

An element's offset is a row's part plus a column's. In a loop along one side, the compiler works
out the other side's part only once.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import SOURCE, Nest, dot, integer, unravel
from ....core.device.language import tl, triton
from ....core.device.padding import Bound, confined
from ....core.window import PADDING_MODES

# Triton 3.6 takes no string inside a nested tuple.
_MODES = tl.constexpr(PADDING_MODES)


class Partition(NamedTuple):
    """This says how one side is divided among tiles and threads."""

    extent: int
    ragged: bool  # the tiles pass the end of the side
    run: int = 1  # so many neighbours differ only in the counter of the fastest loop
    vector: int = 1
    leads: bool = False  # neighbouring threads lie along this side


class Side(NamedTuple):
    nest: Nest
    partition: Partition


class Padding(NamedTuple):
    mode: int  # among `PADDING_MODES`


class Matrix(NamedTuple):
    pointer: Any
    origin: Any
    rows: Side
    columns: Side
    bounds: tuple[Bound, ...]
    padding: Padding


@triton.jit
def _along(side: Side, tile: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    """Return the offsets and positions of a tile's rows or columns, and which exist.

    Only the first of each run is unravelled, which saves the work and lets a vector share a mask.
    """
    INDEX: tl.constexpr = side.nest.bits.indices
    OFFSET: tl.constexpr = side.nest.bits.offsets
    RUN: tl.constexpr = side.partition.run
    DOWN: tl.constexpr = RUN if DIM == 0 else 1
    lane = tl.arange(0, side.partition.extent)
    index = integer(tile, INDEX) * side.partition.extent + lane // RUN * RUN
    counters = unravel(index, side.nest.divisors)
    offsets = dot(counters, side.nest.strides[SOURCE], OFFSET)
    offsets += integer(lane % RUN, OFFSET) * side.nest.strides[SOURCE][0]
    positions: tl.tuple = ()
    for coordinate in tl.static_range(2, len(side.nest.strides)):
        position = dot(counters, side.nest.strides[coordinate], INDEX)
        # Triton cannot see through the division. A hint holds on an op that is never folded away.
        positions += (tl.max_constancy(tl.expand_dims(position, 1 - DIM), [DOWN, RUN // DOWN]),)
    exists = (
        index < side.nest.length if side.partition.ragged else tl.full(lane.shape, True, tl.int1)
    )
    return tl.expand_dims(offsets, 1 - DIM), positions, tl.expand_dims(exists, 1 - DIM)


@triton.jit
def _locate(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, moves: tl.tuple) -> tl.tuple:
    """Return a tile's pointers, and where they may be followed."""
    BITS: tl.constexpr = matrix.rows.nest.bits.offsets
    MODE: tl.constexpr = _MODES[matrix.padding.mode]
    ITEMSIZE: tl.constexpr = matrix.pointer.dtype.element_ty.primitive_bitwidth // 8
    DOWN: tl.constexpr = matrix.rows.partition.vector
    ACROSS: tl.constexpr = matrix.columns.partition.vector
    by_row, row_positions, row_exists = _along(matrix.rows, tile[0], 0)
    by_column, column_positions, column_exists = _along(matrix.columns, tile[1], 1)
    offsets = integer(offset, BITS) + matrix.origin + by_row + by_column
    mask = row_exists & column_exists
    for at in tl.static_range(len(matrix.bounds)):
        position = matrix.bounds[at].start + row_positions[at] + column_positions[at]
        if len(moves) > 0:
            position += moves[at]
        offsets, mask = confined(offsets, mask, position, matrix.bounds[at], MODE, BITS)
    pointers = matrix.pointer + offsets
    # Where no side leads they may all be one scalar, and Triton 3.8 fails on a hint of two dims.
    if matrix.rows.partition.leads or matrix.columns.partition.leads:
        # Threads lie along the more contiguous side. The alignment still bounds a vector.
        RUN: tl.constexpr = 2 if DOWN * ACROSS == 1 else DOWN * ACROSS
        pointers = tl.multiple_of(pointers, [DOWN * ITEMSIZE, ACROSS * ITEMSIZE])
        pointers = tl.max_contiguous(
            pointers, [RUN, 1] if matrix.rows.partition.leads else [1, RUN]
        )
    return pointers, mask


@triton.jit
def load_matrix(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, moves: tl.tuple) -> tl.tensor:
    """Load one tile of a matrix.

    `tile` counts down and across. `offset` shifts the matrix, and any `moves` its positions.
    """
    pointers, mask = _locate(matrix, tile, offset, moves)
    return tl.load(pointers, mask, 0.0)


@triton.jit
def store_matrix(matrix: Matrix, tile: tl.tuple, offset: tl.tensor, values: tl.tensor) -> None:
    pointers, mask = _locate(matrix, tile, offset, ())
    tl.store(pointers, values, mask)


@triton.jit
def load_im2col(
    tiles: Matrix,
    tile_m: tl.tensor,
    tile_k: tl.tensor,
    fill: tl.tensor = 0.0,
    return_mask: tl.constexpr = False,
) -> tl.tensor:
    """Load one (block_m, block_k) tile of an im2col matrix, in the image's dtype.

    `tiles` comes from `Im2colLayout.tiles`. The tile starts at row `tile_m * block_m` and column
    `tile_k * block_k`, which must lie in the matrix. `fill` stands in for a padding of zeros, and
    for what lies beyond the matrix. With `return_mask` it also returns where it read the image.
    """
    pointers, mask = _locate(tiles, (tile_m, tile_k), 0, ())
    values = tl.load(pointers, mask, fill)
    if return_mask:
        return values, tl.broadcast_to(mask, values.shape)
    else:
        return values
