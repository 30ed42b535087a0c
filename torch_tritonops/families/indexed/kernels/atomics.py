"""Reductions into a table by atomics. They take their loops as the moves do."""

from typing import Any, NamedTuple

from ....core.device.addressing import Divisor, unravel, within
from ....core.device.indices import index_at, require
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, from_word, to_accumulator
from ....core.device.reducers import negative_zeros
from ....core.device.vectors import add_vectors, elements_of, load_vectors, vectors_of
from ....core.tiles import Tile
from .gather_scatter import Moves, locate, vectors_in
from .hot_rows import HotRows, divert
from .lookup import Addends, look_up


class Entries(NamedTuple):
    """A thread takes `tile.depth` steps of this loop. The nest's last coordinate counts it."""

    size: Any
    gap: Any  # entries to a step
    source: Any
    index: Any
    merges: bool  # neighbours with one index are added up first, and share an atomic


class Stripes(NamedTuple):
    """The tiles are cut into stripes, and neighbouring programs work on different ones."""

    number: Divisor
    length: Any


class OddRows(NamedTuple):
    """A lone 16-bit atomic is a retry loop. So such a row of a dense table is added as the aligned
    vectors that cover it, with -0 for their other elements."""

    is_counted: bool  # the nest's columns count the vectors, or else a row is one element
    length: Any
    source: Any  # its stride there
    elements: Any  # of the whole table


@triton.jit
def _load_odd(
    start: tl.tensor,
    scale: tl.tensor,
    odd: OddRows,
    column: tl.tensor,
    valid: tl.tensor,
    tile: Tile,
) -> tl.tensor:
    nothing = negative_zeros((tile.height,), tl.float32)
    terms: tl.tuple = ()
    for at in tl.static_range(tile.width):
        is_own = valid & within(column + at, odd.length)
        term = to_accumulator(tl.load(start + (column + at) * odd.source, is_own))
        terms += (tl.where(is_own, term * scale, nothing),)
    return vectors_of(terms, 0, tile.width)


@triton.jit
def _add_odd(
    target: tl.tensor,
    end: tl.tensor,
    odd: OddRows,
    column: tl.tensor,
    terms: tl.tensor,
    valid: tl.tensor,
) -> None:
    """Add a vector that covers part of an odd row.

    At either end of the table a vector may reach outside it.
    """
    end, valid = end + column, valid & (column < odd.length)
    is_inside = (end >= 0) & (end + terms.shape[1] <= odd.elements)
    add_vectors(target + end, terms, valid & is_inside)
    elements = elements_of(terms, end)
    for at in tl.static_range(len(elements)):
        is_left = valid & ~is_inside & within(column + at, odd.length)
        tl.atomic_add(target + end + at, elements[at], is_left, sem="relaxed")


@triton.jit(repr=lambda _: "tritonops_scatter_add")
def scatter_add(
    addends: Addends,
    entries: Entries | None,
    odd: OddRows | None,
    hot: HotRows | None,
    target: tl.tensor,
    moves: Moves,
    stripes: Stripes,
    tile: Tile,
) -> None:
    """Add terms to a table by atomics."""
    STORED: tl.constexpr = target.dtype.element_ty
    scale = from_word(addends.factor, tl.float32 if STORED.primitive_bitwidth < 32 else STORED)
    stripe, place = unravel(tl.program_id(0), (stripes.number,))
    offsets, exists = vectors_in(moves, tile, stripe * stripes.length + place)
    steps: tl.tuple = ()
    in_bounds = tl.full(exists.shape, True, tl.int1)
    for step in tl.static_range(tile.depth):
        own, present = offsets, exists
        if entries is not None:
            present &= offsets[len(offsets) - 1] + step * entries.gap < entries.size
            own = offsets[0], offsets[1] + step * entries.source, offsets[2] + step * entries.index
        term, present, valid = look_up(moves.lookups, own, present)
        in_bounds &= valid == present
        rows, column = target + term, offsets[0]
        if odd is None:
            terms = load_vectors(addends.source + own[1], present, tile.width, tile.read_once)
            terms = to_accumulator(terms) * scale
        else:
            skew = ((rows + offsets[0]).to(tl.int64) // 2).to(tl.int32) & tile.width - 1
            column = (offsets[2 + len(moves.lookups)] * tile.width if odd.is_counted else 0) - skew
            terms = _load_odd(addends.source + own[1], scale, odd, column, valid, tile)
        if hot is not None:
            # The compiler makes one load of the index.
            rows = divert(hot, index_at(moves.lookups[0], own[2], present)[0], rows)
        steps += ((tl.where(valid, term, -1), rows, column, terms),)
    require(in_bounds)

    total = steps[0][3]
    for step in tl.static_range(tile.depth):
        term, rows, column, _ = steps[step]
        rounded, ends = from_accumulator(total, STORED), term >= 0
        if step + 1 < tile.depth:
            following = steps[step + 1][3]
            if entries is not None and entries.merges:
                ends &= steps[step + 1][0] != term
                following = tl.where(ends[:, None], following, total + following)
            total = following
        if odd is None:
            add_vectors(rows + offsets[0], rounded, ends)
        else:
            _add_odd(target, offsets[0] + term, odd, column, rounded, ends)


@triton.jit(repr=lambda _: "tritonops_scatter_extremum")
def scatter_extremum(
    source: tl.tensor, IS_MAXIMUM: tl.constexpr, target: tl.tensor, moves: Moves, tile: Tile
) -> None:
    """Keep each element's extremum by atomics.

    Most terms lose to what is there already, and need no atomic. A stale read costs only one.
    """
    offsets, term, exists, valid = locate(moves, tile)
    pointers = target + (offsets[0] + term)
    terms, before = tl.load(source + offsets[1], exists), tl.load(pointers, valid)
    require(valid == exists)
    wins = valid & (before == before) & ~(terms <= before if IS_MAXIMUM else terms >= before)
    if terms.dtype.is_floating():
        # Floats are compared by their bits, so one NaN beats all others and stays.
        BITS: tl.constexpr = terms.dtype.primitive_bitwidth
        nan = tl.full((), 2 ** (BITS - 1) - 1 if IS_MAXIMUM else -1, tl.int64)
        terms = tl.where(terms == terms, terms, from_word(nan, terms.dtype))
    if IS_MAXIMUM:
        tl.atomic_max(pointers, terms, wins, sem="relaxed")
    else:
        tl.atomic_min(pointers, terms, wins, sem="relaxed")
