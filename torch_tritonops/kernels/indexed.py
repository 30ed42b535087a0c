"""Moves and sums with one indexed side. Their loops run through source, target and index."""

import triton
import triton.language as tl

from .addressing import Nest, lanes, offsets_at
from .hubs import Hubs, divert
from .lookup import Lookup, look_up, require
from .numbers import from_accumulator, from_word, to_accumulator
from .packs import add_packs, load_packs, store_packs


@triton.jit
def _locate(lookup: Lookup, nest: Nest, width: tl.tensor | None, PACKS: tl.constexpr) -> tl.tuple:
    """With a `width`, the loops also count columns, and those of the last slab may pass it."""
    pack, exists = lanes(nest, PACKS)
    offsets = offsets_at(pack, nest)
    if width is not None:
        exists &= offsets[3] < width
    index, valid = look_up(lookup, offsets[2], exists)
    return offsets[0], offsets[1], index, exists, valid


@triton.jit(repr=lambda _: "tritonops_gather")
def gather(
    source: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    PACKS: tl.constexpr,
    VECTOR: tl.constexpr,
    STREAMS: tl.constexpr,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, PACKS)
    values = load_packs(source + (start + index * lookup.stride), valid, VECTOR)
    require(valid == exists)
    store_packs(target + end, values, valid, STREAMS)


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
    start, end, place = offsets_at(entry, entries)
    index, valid = look_up(lookup, place, exists)
    require(valid == exists)
    start += index * lookup.stride
    while row < rows.length:
        row_start, row_end = offsets_at(row, rows)
        values = load_packs(source + row_start + start, valid, 1)
        store_packs(target + row_end + end, values, valid, True)
        row += step


@triton.jit(repr=lambda _: "tritonops_scatter")
def scatter(
    source: tl.tensor,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    PACKS: tl.constexpr,
    VECTOR: tl.constexpr,
    STREAMS: tl.constexpr,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, PACKS)
    values = load_packs(source + start, exists, VECTOR, STREAMS)
    require(valid == exists)
    store_packs(target + (end + index * lookup.stride), values, valid)


@triton.jit(repr=lambda _: "tritonops_scatter_value")
def scatter_value(
    words: tl.tuple,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    PACKS: tl.constexpr,
    VECTOR: tl.constexpr,
    STREAMS: tl.constexpr,
) -> None:
    """The two `words` hold the value's bits over and over."""
    _, end, index, exists, valid = _locate(lookup, nest, width, PACKS)
    require(valid == exists)
    pack = tl.where(tl.arange(0, VECTOR)[None, :] == 0, words[0], words[1])
    store_packs(target + (end + index * lookup.stride), pack.to(target.dtype.element_ty), valid)


@triton.jit(repr=lambda _: "tritonops_scatter_add")
def scatter_add(
    source: tl.tensor,
    factor: tl.tensor,
    hubs: Hubs | None,
    target: tl.tensor,
    lookup: Lookup,
    nest: Nest,
    width: tl.tensor | None,
    PACKS: tl.constexpr,
    VECTOR: tl.constexpr,
    STREAMS: tl.constexpr,
) -> None:
    start, end, index, exists, valid = _locate(lookup, nest, width, PACKS)
    terms = to_accumulator(load_packs(source + start, exists, VECTOR, STREAMS))
    require(valid == exists)
    terms = from_accumulator(terms * from_word(factor, terms.dtype), target.dtype.element_ty)
    rows = target + index * lookup.stride
    if hubs is not None:
        rows = divert(hubs, index, rows)
    add_packs(rows + end, terms, valid)
