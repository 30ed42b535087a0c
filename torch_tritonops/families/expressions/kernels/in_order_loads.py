"""The loads of `in_order`: a row for each vector of the tile, however the source has it.

A load beside other sources does not touch what it gets, or it would hold up theirs.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Array, Nest, advanced, offsets_by_quotients
from ....core.device.language import tl, triton
from ....core.device.words import load_words, packed, spread, unpacked, widened
from ....core.tiles import Tile
from ..schedule.in_order_tiles import Access

WHOLE = tl.constexpr(Access.WHOLE.value)
SCATTERED = tl.constexpr(Access.SCATTERED.value)


class Strides(NamedTuple):
    """This is the access of an `Array` that is read or written in the target's order."""

    row_bytes: Any
    kind: Any  # an `Access`


class Lanes(NamedTuple):
    """These are each vector's first column across the tile, and the rows that it is read from."""

    column: Any
    has_column: Any
    row: Any


@triton.jit
def _in_first_row(operand: Array, column: tl.tensor, exists: tl.tensor, nest: Nest) -> tl.tensor:
    """Return the addresses in the tile's first row.

    A lane with no column has the operand's first element.
    """
    offsets = tl.where(exists, offsets_by_quotients(column, nest, operand.number), 0)
    return advanced(operand.pointer + operand.origin, offsets)


@triton.jit
def starts_of(operand: Array, lanes: Lanes, nest: Nest) -> tl.tensor:
    """Return a line with each vector's address."""
    first = _in_first_row(operand, lanes.column, lanes.has_column, nest)
    return tl.ravel(advanced(first[None, :], lanes.row, operand.access.row_bytes))


@triton.jit
def _load_singly(pointers: tl.tensor, mask: tl.tensor, tile: Tile) -> tl.tensor:
    values = tl.load(pointers, mask, 0, eviction_policy="evict_first" if tile.read_once else "")
    return widened(values, tile.load_vector)


@triton.jit
def load_whole_or_repeated(source: Array, lanes: Lanes, nest: Nest, tile: Tile) -> tl.tuple:
    """Return the words of each vector, and the one element that fills it. One of the two is 0."""
    starts, is_whole = starts_of(source, lanes, nest), source.access.kind == WHOLE
    words = load_words(starts, is_whole, tile.load_vector, tile.read_once)
    return words, _load_singly(starts, ~is_whole, tile)


@triton.jit
def load_anyhow(source: Array, lanes: Lanes, nest: Nest, tile: Tile) -> tl.tuple:
    """Return a word for each element."""
    BYTES: tl.constexpr = source.pointer.dtype.element_ty.primitive_bitwidth // 8
    VECTOR: tl.constexpr = tile.load_vector
    starts, places = starts_of(source, lanes, nest), tl.arange(0, VECTOR)[None, :]
    if VECTOR == 1:
        words = _load_singly(starts[:, None], True, tile)
    elif source.access.kind == WHOLE:
        words = spread(
            load_words(starts, tl.full((), True, tl.int1), VECTOR, tile.read_once), VECTOR
        )
    elif source.access.kind == SCATTERED:
        columns = lanes.column[:, None] + places
        first = _in_first_row(source, columns, lanes.has_column[:, None], nest)
        each = advanced(first[None], lanes.row[:, :, None], source.access.row_bytes)
        words = _load_singly(tl.reshape(each, [starts.shape[0], VECTOR]), True, tile)
    else:
        spaced = advanced(starts[:, None], places, nest.strides[source.number][0] * BYTES)
        words = _load_singly(spaced, True, tile)
    return (words,)


@triton.jit
def elements_of(loaded: tl.tuple, ELEMENT: tl.constexpr) -> tl.tensor:
    """Return the elements from what any of these loads gave."""
    if len(loaded) == 1:
        words = packed(loaded[0], ELEMENT)
    else:
        WORD: tl.constexpr = 2 ** loaded[0].dtype.primitive_bitwidth - 1
        words = loaded[0] + loaded[1][:, None] * (WORD // (2**ELEMENT.primitive_bitwidth - 1))
    return unpacked(words, ELEMENT)
