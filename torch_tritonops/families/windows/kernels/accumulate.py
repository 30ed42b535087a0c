"""A fold of a few windows, at any corners, into what an image holds already."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_at, unravel, within
from ....core.device.language import tl, triton
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile

WINDOWS = tl.constexpr(4)  # of a launch
CORNER = tl.constexpr(4)  # an image's number, and a position in three dims


class Dim(NamedTuple):
    """A spatial dim's sizes, and its stride in the windows. All else is contiguous."""

    kernel: Any
    size: Any
    source: Any


class Planes(NamedTuple):
    """How many windows and channels there are, and their strides in the windows."""

    windows: Any
    channels: Any
    by_window: Any
    by_channel: Any
    share: Any  # of the channels, for a program


@triton.jit
def _under(corner: tl.tensor, image: tl.tensor, positions: tl.tuple, dims: tl.tuple) -> tl.tuple:
    """Which positions a window covers, their offsets in it, and their taps."""
    covers, offsets, taps = tl.load(corner) == image, positions[0] * 0, positions[0] * 0
    for at in tl.static_range(len(dims)):
        tap = positions[at] - tl.load(corner + 1 + at)
        covers &= within(tap, dims[at].kernel)
        offsets, taps = offsets + tap * dims[at].source, taps * dims[at].kernel + tap
    return covers, offsets, taps


@triton.jit(repr=lambda _: "tritonops_accumulate")
def accumulate(
    target: tl.tensor,
    source: tl.tensor,
    corners: tl.tensor,
    weights: tl.tensor,
    totals: tl.tensor | None,
    grid: Nest,
    vectors: Nest,
    dims: tl.tuple,
    planes: Planes,
    tile: Tile,
) -> None:
    """A position belongs to the first window that covers it, whose thread adds the terms of all.

    So nothing is atomic. Each weight is divided by the position's entry in any `totals`. `grid`
    gives a program's first vector, its window, and its first channel.
    """
    first, own, channel = offsets_at(tl.program_id(0), grid)
    vector = first + tl.arange(0, tile.height)
    across, down, deep = unravel(vector, vectors.divisors)
    taps, corner = (deep, down, across * tile.width), corners + own * CORNER
    image, exists, place, area = tl.load(corner), vector < vectors.length, vector * 0, first * 0 + 1
    positions: tl.tuple = ()
    for at in tl.static_range(len(dims)):
        positions += (tl.load(corner + 1 + at) + taps[at],)
        exists &= within(positions[at], dims[at].size)
        place, area = place * dims[at].size + positions[at], area * dims[at].size

    terms: tl.tuple = ()
    for window in tl.static_range(WINDOWS):
        number = tl.minimum(window, planes.windows - 1)
        covers, offsets, tap = _under(corners + number * CORNER, image, positions, dims)
        covers &= window < planes.windows
        exists &= ~(covers & (window < own))
        terms += ((covers, offsets + number * planes.by_window, tap),)
    if totals is not None:
        total = load_vectors(totals + place, exists, tile.width)
        inverse = tl.where(total == 0, 0, 1 / total)
    scales: tl.tuple = ()
    for window in tl.static_range(WINDOWS):
        scale = load_vectors(
            weights + terms[window][2], exists & terms[window][0], tile.width, False, 0
        )
        scales += (scale if totals is None else scale * inverse,)

    last = tl.minimum(channel + planes.share, planes.channels)
    while channel < last:
        pointers = target + ((image * planes.channels + channel) * area + place)
        added = load_vectors(pointers, exists, tile.width)
        for window in tl.static_range(WINDOWS):
            starts = source + (terms[window][1] + channel * planes.by_channel)
            term = load_vectors(starts, exists & terms[window][0], tile.width, True, 0)
            added += term.to(added.dtype) * scales[window]
        store_vectors(pointers, added, exists)
        channel += 1
