"""A fold of one row of windows, into what an image holds already."""

from typing import Any, NamedTuple

from ....core.device.addressing import Divisor, Nest, divided, integer, offsets_at, within
from ....core.device.language import tl, triton
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile


class Tensors(NamedTuple):
    """The source's windows are added to the target. The weights and totals may both be None."""

    target: Any
    source: Any
    weights: Any
    totals: Any


class Row(NamedTuple):
    """A row's windows differ only in where they start along the last dim.

    Counted from the first, window n starts at n * stride, or at `last` if that is less. The image
    starts at `skipped`.
    """

    windows: Any
    kernel: Any
    stride: Divisor
    last: Any
    skipped: Any
    terms: int  # the most windows over one position
    is_tapered: bool  # its weights vary along the last dim
    window_stride: Any  # in the source
    tap_stride: Any


class Channels(NamedTuple):
    count: Any
    target: Any
    source: Any


@triton.jit
def _terms(position: tl.tensor, exists: tl.tensor, row: Row) -> tl.tuple:
    """Return for each window that may lie over a position whether it does, its number and tap."""
    first = divided(tl.maximum(position - row.kernel + row.stride.size, 0), row.stride)
    terms: tl.tuple = ()
    for term in tl.static_range(row.terms):
        window = first + term
        tap = position - tl.minimum(window * row.stride.size, row.last)
        terms += ((exists & (window < row.windows) & within(tap, row.kernel), window, tap),)
    return terms


@triton.jit
def _shares(
    weights: tl.tensor, total: tl.tensor, terms: tl.tuple, exists: tl.tensor, row: Row
) -> tl.tuple:
    """Return each term's weight over its position's total. `weights` leads to each one's row."""
    inverse = tl.where(total == 0, 0, 1 / total)
    shares: tl.tuple = ()
    for at in tl.static_range(len(terms)):
        covers, _, tap = terms[at]
        if row.is_tapered:
            weight = load_vectors(weights + tap, covers, total.shape[1], False, 0)
        else:
            weight = load_vectors(weights, exists, 1, False, 0)
        shares += (weight * inverse,)
    return shares


@triton.jit(repr=lambda _: "tritonops_accumulate")
def accumulate(
    tensors: Tensors,
    grid: Nest,
    vectors: Nest,
    row: Row,
    channels: Channels,
    begun: tl.tuple,
    tile: Tile,
) -> None:
    """Add a row of windows to an image.

    Threads run along the image's rows, and each gathers its terms, so nothing is atomic.

    `grid` gives a program's first vector and its first channel. `vectors` leads to a place in the
    target and the totals, to a row of the source and the weights, and to a position in each
    dim, the last dim first. Only a position that is less than `begun` in some dim holds a sum yet.
    """
    first, channel = offsets_at(tl.program_id(0), grid)
    vector = integer(first, grid.bits.indices) + tl.arange(0, tile.height)
    parts, exists = offsets_at(vector, vectors), vector < vectors.length
    place, in_totals, in_source, in_weights = parts[0], parts[1], parts[2], parts[3]
    terms = _terms(integer(parts[4], grid.bits.indices) + row.skipped, exists, row)
    has_sum = parts[4] < begun[0]
    for dim in tl.static_range(1, len(begun)):
        has_sum |= parts[4 + dim] < begun[dim]

    # Every load precedes the first store, so that all are in flight together.
    loaded: tl.tuple = ()
    for step in tl.static_range(tile.depth):
        is_real = channel + step < channels.count
        pointers = tensors.target + (place + (channel + step) * channels.target)
        values: tl.tuple = ()
        for at in tl.static_range(row.terms):
            covers, window, tap = terms[at]
            offsets = in_source + window * row.window_stride + tap * row.tap_stride
            starts = tensors.source + (offsets + (channel + step) * channels.source)
            values += (load_vectors(starts, covers & is_real, tile.width, False, 0),)
        before = load_vectors(pointers, exists & is_real & has_sum, tile.width, False, 0)
        loaded += ((pointers, exists & is_real, before, values),)
    if tensors.totals is not None:
        total = load_vectors(tensors.totals + in_totals, exists, tile.width)
        shares = _shares(tensors.weights + in_weights, total, terms, exists, row)

    for step in tl.static_range(tile.depth):
        pointers, is_stored, added, values = loaded[step]
        for at in tl.static_range(row.terms):
            term = values[at].to(added.dtype)
            added += term if tensors.totals is None else term * shares[at]
        store_vectors(pointers, added, is_stored)
