"""Moves with one indexed side. Their loops run through the target, the source and each index.

A tile has a row for each vector. With `read_once`, the side that is not the table leaves L2 first.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, lanes, offsets_at, unravel
from ....core.device.indices import Lookup, require
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from ....core.device.vectors import load_vectors, store_vectors, vectors_of
from ....core.tiles import Tile
from .lookup import look_up

NO_ADDITION, PLAIN, FROM_ZERO = map(tl.constexpr, range(3))
"""How a gather adds to its target. A term that is first added to zero loses the sign of a -0."""


class Moves(NamedTuple):
    """These are the vectors that a kernel moves. `nest` runs through them and their indices."""

    lookups: tuple[Lookup, ...]
    nest: Nest
    width: Any  # if not None, the loops also count columns, and the last slab's may pass this


@triton.jit
def vectors_in(moves: Moves, tile: Tile, number: tl.tensor) -> tl.tuple:
    """Return the offsets of each vector in the tile of this number, and whether it exists."""
    vector, exists = lanes(moves.nest, tile.height, number)
    offsets = offsets_at(vector, moves.nest)
    if moves.width is not None:
        exists &= offsets[2 + len(moves.lookups)] < moves.width
    return offsets, exists


@triton.jit
def locate(moves: Moves, tile: Tile) -> tl.tuple:
    """Return each vector's offsets, and then what `look_up` gives."""
    offsets, exists = vectors_in(moves, tile, tl.program_id(0))
    term, exists, valid = look_up(moves.lookups, offsets, exists)
    return offsets, term, exists, valid


@triton.jit(repr=lambda _: "tritonops_gather")
def gather(
    source: tl.tensor, ADDITION: tl.constexpr, target: tl.tensor, moves: Moves, tile: Tile
) -> None:
    offsets, term, exists, valid = locate(moves, tile)
    values = load_vectors(source + (offsets[1] + term), valid, tile.width)
    if ADDITION != NO_ADDITION:
        before = load_vectors(target + offsets[0], valid, tile.width)
        terms = to_accumulator(values)
        if ADDITION == FROM_ZERO and terms.dtype.is_floating():
            terms += 0.0
        values = from_accumulator(to_accumulator(before) + terms, values.dtype)
    require(valid == exists)
    store_vectors(target + offsets[0], values, valid, tile.read_once)


@triton.jit(repr=lambda _: "tritonops_gather_odd_rows")
def gather_odd_rows(
    source: tl.tensor, target: tl.tensor, lookups: tl.tuple, nest: Nest, tile: Tile
) -> None:
    """Gather rows into a dense target, whose aligned vectors may take the end of one row and the
    start of the next.

    The loops count elements, and the first is a row that is at least a vector long.
    """
    first = lanes(nest, tile.height)[0] * tile.width
    left = nest.divisors[0].size - unravel(first, nest.divisors)[0]
    offsets, later_offsets = offsets_at(first, nest), offsets_at(first + left, nest)
    is_split = left < tile.width
    term, exists, valid = look_up(lookups, offsets, first < nest.length)
    later_term, goes_on, later_valid = look_up(
        lookups, later_offsets, is_split & (first + left < nest.length)
    )
    start, later = offsets[1] + term, later_offsets[1] + later_term - left
    values: tl.tuple = ()
    for at in tl.static_range(tile.width):
        pointers = source + tl.where(at < left, start, later) + at
        values += (tl.load(pointers, tl.where(at < left, valid, later_valid)),)
    require((valid == exists) & (later_valid == goes_on))
    is_whole = valid & (later_valid == is_split)
    store_vectors(target + first, vectors_of(values, 0, tile.width), is_whole, tile.read_once)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        for at in tl.static_range(tile.width - 1):
            tl.store(target + first + at, values[at], valid & ~is_whole & (at < left))


@triton.jit(repr=lambda _: "tritonops_gather_columns")
def gather_columns(
    source: tl.tensor,
    target: tl.tensor,
    lookups: tl.tuple,
    grid: Nest,
    entries: Nest,
    rows: Nest,
    step: tl.tensor,
    COUNT: tl.constexpr,
) -> None:
    """Gather the same columns from each of many rows.

    The indices stay in registers, and leave L1 to a row.

    `grid` gives a program's first entry and first row, from which it takes every `step`th.
    """
    first, row = offsets_at(tl.program_id(0), grid)
    entry = first + tl.arange(0, COUNT)
    offsets = offsets_at(entry, entries)
    term, exists, valid = look_up(lookups, offsets, entry < entries.length)
    require(valid == exists)
    end, start = offsets[0], offsets[1] + term
    while row < rows.length:
        row_end, row_start = offsets_at(row, rows)
        values = load_vectors(source + row_start + start, valid, 1)
        store_vectors(target + row_end + end, values, valid, True)
        row += step


@triton.jit(repr=lambda _: "tritonops_scatter")
def scatter(source: tl.tensor, target: tl.tensor, moves: Moves, tile: Tile) -> None:
    offsets, term, exists, valid = locate(moves, tile)
    values = load_vectors(source + offsets[1], exists, tile.width, tile.read_once)
    require(valid == exists)
    store_vectors(target + (offsets[0] + term), values, valid)


@triton.jit(repr=lambda _: "tritonops_scatter_value")
def scatter_value(words: tl.tuple, target: tl.tensor, moves: Moves, tile: Tile) -> None:
    """Write one value to the chosen places. The two `words` hold the value's bits over and over."""
    offsets, term, exists, valid = locate(moves, tile)
    require(valid == exists)
    vector = tl.where(tl.arange(0, tile.width)[None, :] == 0, words[0], words[1])
    store_vectors(target + (offsets[0] + term), vector.to(target.dtype.element_ty), valid)
