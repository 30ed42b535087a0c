"""The elementwise kernel for inputs that can be read in the target's order.

A tile's rows are steps of one loop. So a thread unravels its columns once, and each further address
takes one instruction. Which sources move in vectors is passed at run time, so that layouts share a
binary. The others have one element for each vector or, if the kernel `SCATTERS`, lie anywhere.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, dot, quotients
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import load_vectors, packed, store_vectors, unpacked, word_for
from ....core.tiles import Tile
from .evaluate import Formula, evaluate


class Strided(NamedTuple):
    pointer: Any
    origin: Any
    row_bytes: Any
    has_vectors: Any


class Rows(NamedTuple):
    """The loop that they step along may end first. The nest's last coordinate tracks it."""

    stride: Any
    size: Any
    copies: Any  # of the tile, one below another, where the loop does not move any source


class _Lanes(NamedTuple):
    """One for each vector of the tile."""

    column: Any  # its first
    has_column: Any  # in the first row
    row: Any


@triton.jit
def _offsets(column: tl.tensor, nest: Nest, NUMBER: tl.constexpr) -> tl.tensor:
    return dot(quotients(column, nest.divisors), nest.strides[NUMBER], nest.bits.offsets)


@triton.jit
def _addresses(operand: Strided, lanes: _Lanes, nest: Nest, NUMBER: tl.constexpr) -> tl.tensor:
    """A lane with no column has the operand's first element. In bytes, a row takes no shift."""
    offsets = tl.where(lanes.has_column, _offsets(lanes.column, nest, NUMBER), 0) + operand.origin
    in_bytes = (operand.pointer + offsets).to(tl.pointer_type(tl.int8))
    return (in_bytes + lanes.row.to(tl.int64) * operand.row_bytes).to(operand.pointer.dtype)


@triton.jit
def _load_vectors(source: Strided, starts: tl.tensor, tile: Tile) -> tl.tensor:
    """As words. Narrow elements would be unpacked inside the branch, which waits for the load."""
    ELEMENT: tl.constexpr = starts.dtype.element_ty
    WORD: tl.constexpr = word_for(ELEMENT, tile.load_vector)
    COUNT: tl.constexpr = tile.load_vector * ELEMENT.primitive_bitwidth // WORD.primitive_bitwidth
    words = tl.zeros([starts.shape[0], COUNT], WORD)
    if tile.load_vector == 1 or source.has_vectors:
        every = tl.full(starts.shape, True, tl.int1)
        words = load_vectors(starts.to(tl.pointer_type(WORD)), every, COUNT)
    return words


@triton.jit
def _load_otherwise(
    early: tl.tuple,
    source: Strided,
    lanes: _Lanes,
    nest: Nest,
    NUMBER: tl.constexpr,
    tile: Tile,
    SCATTERS: tl.constexpr,
) -> tl.tensor:
    starts, words = early
    if tile.load_vector > 1 and source.has_vectors == 0:
        if SCATTERS:
            columns = lanes.column[:, None] + tl.arange(0, tile.load_vector)[None, :]
            each = _Lanes(columns, lanes.has_column[:, None], lanes.row[:, None])
            values = tl.load(_addresses(source, each, nest, NUMBER))
        else:
            values = tl.broadcast_to(tl.load(starts)[:, None], [starts.shape[0], tile.load_vector])
        words = packed(values, words.dtype)
    return unpacked(words, starts.dtype.element_ty)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_elementwise")
def elementwise_in_order(
    target: Strided,
    sources: tl.tuple,
    formula: Formula,
    rows: Rows,
    nest: Nest,
    tile: Tile,
    SCATTERS: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = tile.store_vector
    ACROSS: tl.constexpr = tile.width // VECTOR
    lane = tl.arange(0, tile.height * ACROSS).to(tl.uint32)
    column = last_first() * tile.width + VECTOR * (lane % ACROSS).to(tl.int32)
    row = (lane // ACROSS).to(tl.int32)
    left = tl.where(column < nest.length, rows.size - _offsets(column, nest, len(sources) + 1), 0)
    # A spare lane reads the first row, so no load needs a mask.
    lanes = _Lanes(column, left > 0, tl.where(row * rows.stride < left, row, 0))

    # Vectors go first. Single elements are packed as they arrive, and later loads wait for that.
    vectors: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        starts = _addresses(sources[at], lanes, nest, at + 1)
        vectors += ((starts, _load_vectors(sources[at], starts, tile)),)
    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        loaded += (_load_otherwise(vectors[at], sources[at], lanes, nest, at + 1, tile, SCATTERS),)
    values = evaluate(loaded, formula, target.pointer.dtype.element_ty)

    starts = _addresses(target, _Lanes(column, True, row), nest, 0)
    store_vectors(starts, values, row * rows.stride < left)
    for _ in range(1, rows.copies):
        row += tile.height
        starts = _addresses(target, _Lanes(column, True, row), nest, 0)
        store_vectors(starts, values, row * rows.stride < left)
