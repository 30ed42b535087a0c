"""The skeletons of a running total: along memory, and across it.

A program is one warp, and so needs no barrier. It takes a *share* of its lines in steps, loads one
while it scans the one before, and carries each step's last totals to the next. A thread scans a run
of neighbours by itself, so only the runs' totals pass between threads. Nothing depends on the order
in which programs run, so results repeat.
"""

import math
from typing import Any, NamedTuple

from ....core.device.addressing import Divisor, Nest, divided, offsets_at, unsigned
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.vectors import elements_of, load_vectors, store_vectors, vectors_of
from ....core.tiles import Tile
from .arithmetic import mul, plus
from .transcendental import log_add_exp


class Scan(NamedTuple):
    combine: Any  # a device function of two totals
    identity: float  # which changes no total


SUMS, PRODUCTS, LOG_SUM_EXPS = Scan(plus, 0), Scan(mul, 1), Scan(log_add_exp, -math.inf)


class Terms(NamedTuple):
    pointer: Any
    is_bool: bool
    is_totalled_in_floats: bool
    kind: Scan


class Rows(NamedTuple):
    """These lines lie end to end in memory. None is shorter than a vector."""

    length: Divisor
    elements: Any  # of all of them
    share: Any


class Shares(NamedTuple):
    totals: Terms  # from `total_rows`
    tile: Tile


class Columns(NamedTuple):
    """These lines run along the middle dim of a contiguous (outer, length, inner)."""

    grid: Nest  # it gives a program's first line, and its share's number
    inner: Divisor
    lines: Any
    length: Any
    share: Any
    shares: Any


@triton.jit
def _load(
    pointers: tl.tensor, step: tl.tensor, left: tl.tensor, unit: tl.tensor, kind: Scan, tile: Tile
) -> tl.tuple:
    """Load `tile.depth` vectors, each of which takes a `unit` of what is left, or identities."""
    loaded: tl.tuple = ()
    for at in tl.static_range(tile.depth):
        exists = left > at * unit
        loaded += (
            load_vectors(pointers + at * step, exists, tile.load_vector, False, kind.identity),
        )
    return loaded


@triton.jit
def _terms_in(vectors: tl.tensor, terms: Terms) -> tl.tuple:
    TOTAL: tl.constexpr = tl.float32 if terms.is_totalled_in_floats else tl.int64
    values = (vectors != 0 if terms.is_bool else vectors).to(TOTAL)
    return elements_of(values, tl.arange(0, vectors.shape[0]))


@triton.constexpr_function
def _log2(size: int) -> int:
    return size.bit_length() - 1


@triton.jit
def _from(values: tl.tensor, lanes: tl.tensor) -> tl.tensor:
    """Return what other threads hold. In one warp that takes a shuffle."""
    return tl.gather(values, lanes & (values.shape[0] - 1), 0)


@triton.jit
def _between_threads(
    total: tl.tensor, carried: tl.tensor, reach: tl.tensor, kind: Scan, tile: Tile
) -> tl.tuple:
    """Return the running total before each thread's run, and that after the last run.

    The threads form `tile.height` rows, and each column is a line, to which `carried` belongs too.
    It began `reach` runs before a thread's own.
    """
    lane = tl.arange(0, total.shape[0])
    down = lane // tile.width
    for level in tl.static_range(_log2(tile.height)):
        joined = kind.combine(_from(total, lane - (tile.width << level)), total)
        total = tl.where(tl.minimum(reach, down) >= 1 << level, joined, total)
    total = tl.where(down < reach, kind.combine(carried, total), total)
    if tile.height > 1:
        carried = tl.where(down == 0, carried, _from(total, lane - tile.width))
        total = _from(total, lane | (tile.height - 1) * tile.width)
    return carried, total


@triton.jit
def _identities(terms: Terms, tile: Tile) -> tl.tensor:
    TOTAL: tl.constexpr = tl.float32 if terms.is_totalled_in_floats else tl.int64
    return tl.full([tile.height * tile.width], terms.kind.identity, TOTAL)


@triton.jit
def _of_all_threads(total: tl.tensor, terms: Terms, tile: Tile) -> tl.tensor:
    return _between_threads(total, _identities(terms, tile), tile.height, terms.kind, tile)[1]


@triton.jit
def _total(terms: Terms, first: tl.tensor, end: tl.tensor, tile: Tile) -> tl.tensor:
    """Return the total of some neighbours. The vectors that they lie in must be whole."""
    LINE: tl.constexpr = tile.height * tile.load_vector
    along, total = tl.arange(0, tile.height) * tile.load_vector, _identities(terms, tile)
    for start in tl.range(first & -tile.load_vector, end, LINE * tile.depth, loop_unroll_factor=1):
        loaded = _load(
            terms.pointer + start + along, LINE, end - start - along, LINE, terms.kind, tile
        )
        part = _identities(terms, tile)  # which keeps small terms from vanishing in a large total
        for at in tl.static_range(tile.depth):
            values = _terms_in(loaded[at], terms)
            for element in tl.static_range(tile.load_vector):
                joined = terms.kind.combine(part, values[element])
                part = joined if at else tl.where(start + along + element < first, part, joined)
        total = terms.kind.combine(total, part)
    return _of_all_threads(total, terms, tile)


@triton.jit
def _place_in_row(index: tl.tensor, rows: Rows) -> tl.tensor:
    return index - divided(index, rows.length) * rows.length.size


@triton.jit
def _scan_vectors(
    values: tl.tuple, carried: tl.tensor, place: tl.tensor, kind: Scan, tile: Tile
) -> tl.tuple:
    """Return the running totals of a vector in each thread, and the last of them.

    `place` is that of the vector's last element in its row.
    """
    row_start = tile.load_vector - 1 - place  # in the vector, or negative
    own: tl.tuple = (values[0],)
    for at in tl.static_range(1, tile.load_vector):
        own += (tl.where(row_start == at, values[at], kind.combine(own[-1], values[at])),)
    before, last = _between_threads(
        own[-1], carried, unsigned(place) // tile.load_vector, kind, tile
    )
    totals: tl.tuple = ()
    for at in tl.static_range(tile.load_vector):
        totals += (tl.where(unsigned(row_start) > at, kind.combine(before, own[at]), own[at]),)
    return vectors_of(totals, 0, tile.load_vector), last


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_scan")
def total_rows(terms: Terms, totals: tl.tensor, rows: Rows, tile: Tile, overlap: Overlap) -> None:
    """Store for each share the total of its part of its last row. The last share needs none."""
    first = tl.program_id(0).to(rows.share.dtype) * rows.share
    last = first + rows.share - 1
    wait_for_previous(overlap)
    first = tl.maximum(first, last - _place_in_row(last, rows))
    total, lane = _total(terms, first, last + 1, tile), tl.arange(0, tile.height)
    release_next(overlap)
    tl.store(totals + tl.program_id(0) + lane, total, lane == 0)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_scan")
def scan_rows(
    terms: Terms,
    target: tl.tensor,
    earlier: Shares | None,
    rows: Rows,
    tile: Tile,
    overlap: Overlap,
) -> None:
    """Store the running totals of a share.

    A step takes no notice of where rows end, so rows of any length fill it, and move as vectors.
    """
    ELEMENT: tl.constexpr = target.dtype.element_ty
    LINE: tl.constexpr = tile.height * tile.load_vector
    STEP: tl.constexpr = LINE * tile.depth
    number, lane = tl.program_id(0).to(rows.share.dtype), tl.arange(0, tile.height)
    along, first = lane * tile.load_vector, number * rows.share
    stop = tl.minimum(first + rows.share, rows.elements)
    end, carried = stop & -tile.load_vector, _identities(terms, tile)
    wait_for_previous(overlap)
    ahead = _load(terms.pointer + first + along, LINE, end - first - along, LINE, terms.kind, tile)
    if earlier is not None:
        first_of_the_row = (first - _place_in_row(first, rows)) // rows.share
        carried = _total(earlier.totals, first_of_the_row, number, earlier.tile)
    for start in tl.range(first, end, STEP, loop_unroll_factor=1):
        loaded, index = ahead, start + along
        ahead = _load(
            terms.pointer + index + STEP, LINE, end - index - STEP, LINE, terms.kind, tile
        )
        for at in tl.static_range(tile.depth):
            # The last row goes on beyond the end, so that its total reaches what follows the loop.
            last = index + (at * LINE + tile.load_vector - 1)
            place = tl.maximum(_place_in_row(last, rows), last - (rows.elements - rows.length.size))
            values, exists = _terms_in(loaded[at], terms), end - index > at * LINE
            totals, carried = _scan_vectors(values, carried, place, terms.kind, tile)
            store_vectors(target + index + at * LINE, totals.to(ELEMENT), exists)
    release_next(overlap)
    if end < stop:  # the tensor ends inside a vector, all of which is in the last row
        exists = end + lane < stop
        (value,) = _terms_in(load_vectors(terms.pointer + end + lane, exists, 1), terms)
        before, _ = _between_threads(value, carried, tile.height, terms.kind, tile)
        tl.store(target + end + lane, terms.kind.combine(before, value).to(ELEMENT), exists)


@triton.jit
def _runs(loaded: tl.tuple, terms: Terms) -> tl.tuple:
    """Return the running totals down a thread's vectors: a tuple for each, by element."""
    runs: tl.tuple = (_terms_in(loaded[0], terms),)
    for at in tl.static_range(1, len(loaded)):
        runs += (_each_combined(runs[-1], _terms_in(loaded[at], terms), terms.kind),)
    return runs


@triton.jit
def _each_combined(earlier: tl.tuple, later: tl.tuple, kind: Scan) -> tl.tuple:
    totals: tl.tuple = ()
    for at in tl.static_range(len(later)):
        totals += (kind.combine(earlier[at], later[at]),)
    return totals


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_scan")
def scan_columns(
    terms: Terms,
    target: tl.tensor,
    earlier: tl.tensor | None,
    columns: Columns,
    tile: Tile,
    ONLY_LAST: tl.constexpr,
    overlap: Overlap,
) -> None:
    """Store the running totals of a share, or ONLY_LAST its whole total.

    `earlier` has the running totals of whole shares. A thread takes a vector of lines, and a run of
    `tile.depth` places along them.
    """
    STEP: tl.constexpr = tile.height * tile.depth
    leftmost, number = offsets_at(tl.program_id(0), columns.grid)
    lane, stride = tl.arange(0, tile.height * tile.width), columns.inner.size
    down, line = lane // tile.width * tile.depth, leftmost + lane % tile.width * tile.load_vector
    outer, first = divided(line, columns.inner), number * columns.share
    own_total = line + (outer * (columns.shares - 1) + number) * stride
    offsets = line + (outer * (columns.length - 1) + first + down) * stride
    places = tl.minimum(columns.share, columns.length - first)
    left = tl.where(line < columns.lines, places - down, 0)
    wait_for_previous(overlap)
    ahead = _load(terms.pointer + offsets, stride, left, 1, terms.kind, tile)
    carried = (_identities(terms, tile),) * tile.load_vector
    if earlier is not None:
        is_later = (line < columns.lines) & (number > 0)
        above = earlier + own_total - stride
        carried = elements_of(
            load_vectors(above, is_later, tile.load_vector, False, terms.kind.identity), lane
        )
    for _ in tl.range(0, places, STEP, loop_unroll_factor=1):
        loaded = ahead
        ahead = _load(
            terms.pointer + offsets + STEP * stride, stride, left - STEP, 1, terms.kind, tile
        )
        runs = _runs(loaded, terms)
        before: tl.tuple = ()
        after: tl.tuple = ()
        for at in tl.static_range(tile.load_vector):
            pair = _between_threads(runs[-1][at], carried[at], tile.height, terms.kind, tile)
            before, after = before + (pair[0],), after + (pair[1],)
        if not ONLY_LAST:
            for at in tl.static_range(tile.depth):
                totals = vectors_of(_each_combined(before, runs[at], terms.kind), 0, len(before))
                store_vectors(
                    target + offsets + at * stride, totals.to(target.dtype.element_ty), left > at
                )
        carried, offsets, left = after, offsets + STEP * stride, left - STEP
    release_next(overlap)
    if ONLY_LAST:
        is_kept = (line < columns.lines) & (down == 0)
        store_vectors(target + own_total, vectors_of(carried, 0, tile.load_vector), is_kept)
