"""Moves and atomic sums with one indexed side. Their loops run through target, source and index.

A tile has a row for each vector. With `read_once`, the side that is not the table leaves L2 first.
"""

from ....core.device.addressing import Nest, lanes, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.vectors import add_vectors, load_vectors, store_vectors
from ....core.tiles import Tile
from .hot_rows import HotRows, divert
from .lookup import Lookup, look_up, require


@triton.jit
def _locate(lookup: Lookup, nest: Nest, width: tl.tensor | None, tile: Tile) -> tl.tuple:
    """With a `width`, the loops also count columns, and those of the last slab may pass it."""
    vector, exists = lanes(nest, tile.height)
    offsets = offsets_at(vector, nest)
    if width is not None:
        exists &= offsets[3] < width
    index, valid = look_up(lookup, offsets[2], exists)
    return offsets[1], offsets[0], index, exists, valid


@triton.jit(repr=lambda _: "tritonops_gather")
def gather(
    source: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    tile: Tile,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, tile)
    values = load_vectors(source + (start + index * lookup.stride), valid, tile.width)
    require(valid == exists)
    store_vectors(target + end, values, valid, tile.read_once)


@triton.jit(repr=lambda _: "tritonops_gather_columns")
def gather_columns(
    source: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    grid: Nest,
    entries: Nest,
    rows: Nest,
    step: tl.tensor,
    COUNT: tl.constexpr,
) -> None:
    """The same choice from each of many rows. The indices stay in registers, and leave L1 to a row.

    `grid` gives a program's first entry and first row, from which it takes every `step`th.
    """
    first, row = offsets_at(tl.program_id(0), grid)
    entry = first + tl.arange(0, COUNT)
    exists = entry < entries.length
    end, start, place = offsets_at(entry, entries)
    index, valid = look_up(lookup, place, exists)
    require(valid == exists)
    start += index * lookup.stride
    while row < rows.length:
        row_end, row_start = offsets_at(row, rows)
        values = load_vectors(source + row_start + start, valid, 1)
        store_vectors(target + row_end + end, values, valid, True)
        row += step


@triton.jit(repr=lambda _: "tritonops_scatter")
def scatter(
    source: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    tile: Tile,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, tile)
    values = load_vectors(source + start, exists, tile.width, tile.read_once)
    require(valid == exists)
    store_vectors(target + (end + index * lookup.stride), values, valid)


@triton.jit(repr=lambda _: "tritonops_scatter_value")
def scatter_value(
    words: tl.tuple,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    tile: Tile,
) -> None:
    """The two `words` hold the value's bits over and over."""
    _, end, index, exists, valid = _locate(lookup, nest, width, tile)
    require(valid == exists)
    vector = tl.where(tl.arange(0, tile.width)[None, :] == 0, words[0], words[1])
    store_vectors(target + (end + index * lookup.stride), vector.to(target.dtype.element_ty), valid)


@triton.jit(repr=lambda _: "tritonops_scatter_add")
def scatter_add(
    source: tl.tensor,
    factor: tl.tensor,
    hot: HotRows | None,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    tile: Tile,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, tile)
    terms = to_accumulator(load_vectors(source + start, exists, tile.width, tile.read_once))
    require(valid == exists)
    terms = from_accumulator(terms * from_word(factor, terms.dtype), target.dtype.element_ty)
    rows = target + index * lookup.stride
    if hot is not None:
        rows = divert(hot, index, rows)
    add_vectors(rows + end, terms, valid)
