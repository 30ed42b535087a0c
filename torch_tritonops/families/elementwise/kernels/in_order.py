"""The elementwise kernel for inputs that can be read in the target's order.

A tile's rows are steps of one loop. So a thread unravels its columns once, and each further address
takes one instruction. How each source is accessed is passed at run time, so that layouts share a
binary.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, advanced, offsets_by_quotients
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import load_vectors, packed, store_vectors, unpacked, word_for
from ....core.tiles import Tile
from ..in_order_tiles import Access
from .evaluate import Formula, evaluate

_WHOLE, _EVENLY_SPACED = tl.constexpr(Access.WHOLE.value), tl.constexpr(Access.EVENLY_SPACED.value)


class Strided(NamedTuple):
    pointer: Any
    origin: Any
    row_bytes: Any
    access: Any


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
def _addresses(operand: Strided, lanes: _Lanes, nest: Nest, NUMBER: tl.constexpr) -> tl.tensor:
    """A lane with no column has the operand's first element."""
    offsets = tl.where(lanes.has_column, offsets_by_quotients(lanes.column, nest, NUMBER), 0)
    starts = advanced(operand.pointer + operand.origin, offsets)
    return advanced(starts, lanes.row, operand.row_bytes)


@triton.jit
def _load_vectors(source: Strided, starts: tl.tensor, tile: Tile) -> tl.tensor:
    """As words. Narrow elements would be unpacked inside the branch, which waits for the load."""
    ELEMENT: tl.constexpr = starts.dtype.element_ty
    WORD: tl.constexpr = word_for(ELEMENT, tile.load_vector)
    COUNT: tl.constexpr = tile.load_vector * ELEMENT.primitive_bitwidth // WORD.primitive_bitwidth
    words = tl.zeros([starts.shape[0], COUNT], WORD)
    if tile.load_vector == 1 or source.access == _WHOLE:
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
    """Unless the kernel `SCATTERS`, a source with no whole vectors has one element for each."""
    starts, words = early
    if tile.load_vector > 1 and source.access != _WHOLE:
        places = tl.arange(0, tile.load_vector)[None, :]
        if not SCATTERS:
            values = tl.broadcast_to(tl.load(starts)[:, None], [starts.shape[0], tile.load_vector])
            words = packed(values, words.dtype)
        elif source.access == _EVENLY_SPACED:
            step_bytes = nest.strides[NUMBER][0] * (starts.dtype.element_ty.primitive_bitwidth // 8)
            words = packed(tl.load(advanced(starts[:, None], places, step_bytes)), words.dtype)
        else:
            each = _Lanes(
                lanes.column[:, None] + places, lanes.has_column[:, None], lanes.row[:, None]
            )
            words = packed(tl.load(_addresses(source, each, nest, NUMBER)), words.dtype)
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
    place = offsets_by_quotients(column, nest, len(sources) + 1)
    left = tl.where(column < nest.length, rows.size - place, 0)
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

    for copy in tl.range(rows.copies, loop_unroll_factor=1):
        below = row + copy * tile.height
        pointers = _addresses(target, _Lanes(column, True, below), nest, 0)
        store_vectors(pointers, values, below * rows.stride < left)
