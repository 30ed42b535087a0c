"""The skeleton of a running total along the middle dim of a contiguous (outer, length, inner).

A program takes a *share* of that length, tile by tile, and carries each tile's last totals to the
next. Nothing depends on the order in which programs run, so results repeat.
"""

import math
from typing import Any, NamedTuple

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import Nest, integer, offsets_at
from ....core.device.language import libdevice, rounds_as_written, tl, triton
from ....core.tiles import Tile
from .arithmetic import mul, plus


class Lines(NamedTuple):
    grid: Nest  # it gives a program's first outer index, its share's number, and its first inner
    outer: Any
    length: Any
    inner: Any
    share: Any  # of the length, for each program
    shares: Any


class Scan(NamedTuple):
    combine: Any  # a device function of two totals
    running: Any  # it scans a tile by `combine`, which Triton takes only as a global name
    identity: float  # which changes no total


class Terms(NamedTuple):
    pointer: Any
    is_bool: bool
    kind: Scan


@triton.jit
def _log_add_exp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    least, most = tl.minimum(a, b, tl.PropagateNan.ALL), tl.maximum(a, b, tl.PropagateNan.ALL)
    gap = tl.where(least == most, 0, least - most)  # two infinities would leave a NaN
    return most + libdevice.log1p(libdevice.exp(gap))


@triton.jit
def _running_sums(values: tl.tensor) -> tl.tensor:
    return tl.associative_scan(values, 1, plus)


@triton.jit
def _running_products(values: tl.tensor) -> tl.tensor:
    return tl.associative_scan(values, 1, mul)


@triton.jit
def _running_log_sum_exps(values: tl.tensor) -> tl.tensor:
    return tl.associative_scan(values, 1, _log_add_exp)


SUMS, PRODUCTS = Scan(plus, _running_sums, 0), Scan(mul, _running_products, 1)
LOG_SUM_EXPS = Scan(_log_add_exp, _running_log_sum_exps, -math.inf)


@triton.jit
def _last(totals: tl.tensor, is_last: tl.tensor) -> tl.tensor:
    """Return the last totals along the middle dim, by a sum of bits that keeps a zero's sign."""
    WORD: tl.constexpr = tl.core.get_int_dtype(totals.dtype.primitive_bitwidth, True)
    bits = tl.where(is_last, totals.to(WORD, bitcast=True), 0)
    return tl.sum(bits, 1, keep_dims=True).to(totals.dtype, bitcast=True)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_scan")
def scan(
    terms: Terms,
    target: tl.tensor,
    earlier: tl.tensor | None,
    lines: Lines,
    tile: Tile,
    SIDE: tl.constexpr,
    ONLY_LAST: tl.constexpr,
) -> None:
    """Store the running totals of a share, or ONLY_LAST its whole total.

    The tile has SIDE places along the length. `earlier` has the running totals of whole shares.
    """
    ELEMENT: tl.constexpr = target.dtype.element_ty
    TOTAL: tl.constexpr = tl.float32 if ELEMENT.is_floating() else tl.int64
    top, number, left = offsets_at(tl.program_id(0), lines.grid)
    outer = top + tl.arange(0, tile.height // SIDE)[:, None, None]
    along, inner = tl.arange(0, SIDE)[None, :, None], left + tl.arange(0, tile.width)[None, None, :]
    is_kept = (outer < lines.outer) & (inner < lines.inner)
    own_total = (outer * lines.shares + number) * lines.inner + inner
    carried = tl.full(is_kept.shape, terms.kind.identity, TOTAL)
    if earlier is not None:
        carried = tl.load(earlier + own_total - lines.inner, is_kept & (number > 0), carried)
    first = integer(number, lines.grid.bits.offsets) * lines.share
    for start in tl.range(first, tl.minimum(first + lines.share, lines.length), SIDE):
        offsets = (outer * lines.length + start + along) * lines.inner + inner
        exists = is_kept & (start + along < lines.length)
        loaded = load_tile(terms.pointer + offsets, exists, None, tile)
        values = (loaded != 0 if terms.is_bool else loaded).to(TOTAL)
        values = tl.where(exists, values, tl.full((), terms.kind.identity, TOTAL))
        totals = terms.kind.combine(carried, terms.kind.running(values))
        if not ONLY_LAST:
            store_tile(target + offsets, totals.to(ELEMENT), exists, tile)
        carried = _last(totals, along == SIDE - 1)
    if ONLY_LAST:
        tl.store(target + own_total, carried, is_kept)
