"""The maps of pooling, with windows that slide or adapt, and their inverses."""

import functools
from typing import Any

from ...core.arguments import Arguments
from ...core.integers import INT32_MAX, ceil_div, gcd
from ...core.periods import Period
from ...core.window import Slide
from .kernels import maps
from .kernels.axes import Functions
from .problem import Map

_LONGEST_PERIODIC = 8  # for a kernel, a stride or a dilation

Tags = tuple[Any, Any]
"""The functions that tag a position of the input, and a window."""


def pooled(
    slide: Slide, size: int, tags: Tags, weight: int = 0, counts_padding: bool = False
) -> Map:
    """Return the map from each window to its taps.

    `slide.surplus` holds what `ceil_mode` adds. The tags say what `weight` means.
    """
    geometry = functools.partial(_windows, slide, size, weight, counts_padding)
    period = _taps(*map(int, slide[:4])) if _is_short(slide) else None
    functions = Functions(maps.tap_of, *tags)
    return Map(size, slide.windows(size), slide.kernel, functions, geometry, period)


def unpooled(
    slide: Slide, size: int, tags: Tags, weight: int = 0, counts_padding: bool = False
) -> Map:
    """Return the map from each position to its windows.

    As in ATen, a dilated window covers the positions between its taps too.
    """
    slide = slide._replace(kernel=slide.span, dilation=1)
    geometry = functools.partial(_windows, slide, size, weight, counts_padding)
    period = _covering(*map(int, slide[:4])) if _is_short(slide) else None
    functions, terms = (
        Functions(maps.window_over, *tags[::-1]),
        ceil_div(slide.kernel, slide.stride),
    )
    return Map(slide.windows(size), size, terms, functions, geometry, period)


def binned(size: int, bins: int, step: int = 0) -> Map:
    """Return the map from each bin to its positions.

    Bin `n` runs from `n * size / bins`, rounded down, to the next one's start, rounded up. Its tag
    is its extent. With the dim's `step` in a plane's linear index, tags are parts of that index.
    """
    if size % bins == 0:
        width = size // bins
        tags = (
            (maps.index_part, maps.first_index_part) if step else (maps.itself, maps.fixed_extent)
        )
        return pooled(Slide(width, stride=width), size, tags, step or width)
    tags = (
        (maps.index_part, maps.first_index_part_of_bin) if step else (maps.itself, maps.bin_extent)
    )
    functions = Functions(maps.position_in_bin, *tags)
    return Map(size, bins, most_overlapped(size, bins), functions, _bins_of(size, bins, step))


def unbinned(size: int, bins: int, step: int = 0) -> Map:
    is_even = size % bins == 0
    extent = maps.fixed_extent if is_even else maps.bin_extent
    tags = (maps.index_part, maps.itself) if step else (maps.itself, extent)
    if is_even:
        return unpooled(Slide(size // bins, stride=size // bins), size, tags, step or size // bins)
    functions = Functions(maps.bin_over, *tags[::-1])
    return Map(bins, size, most_overlapped(bins, size), functions, _bins_of(size, bins, step))


def _is_short(slide: Slide) -> bool:
    return all(each <= _LONGEST_PERIODIC for each in (slide.kernel, slide.stride, slide.dilation))


@functools.cache
def _taps(kernel: int, dilation: int, padding: int, stride: int) -> Period:
    return Period(stride, (tuple(tap * dilation - padding for tap in range(kernel)),))


@functools.cache
def _covering(kernel: int, _: int, padding: int, stride: int) -> Period:
    padded = range(padding, padding + stride)
    return Period(
        1, tuple(tuple(range((x - kernel) // stride + 1, x // stride + 1)) for x in padded)
    )


def _windows(
    slide: Slide, size: int, weight: int, counts_padding: bool, arguments: Arguments
) -> maps.Windows:
    margin = slide.padding if counts_padding else 0
    rest = slide.padding, slide.dilation, slide.windows(size), -margin, size + margin, weight
    kernel, stride = arguments.index(slide.kernel), arguments.divisor(slide.stride)
    return maps.Windows(kernel, stride, *map(arguments.index, rest))


def most_overlapped(theirs: int, ours: int) -> int:
    """Return the most of their cells that one of ours overlaps, if both divide one length.

    One of ours starts in one of theirs at a multiple of the gcd.
    """
    return ceil_div(theirs + ours - gcd(theirs, ours), ours)


def _bins_of(size: int, bins: int, step: int) -> Any:
    common = gcd(size, bins)
    bits = 64 if (size + 2) * (bins // common + 1) + bins > INT32_MAX // 2 else 32

    def geometry(arguments: Arguments) -> maps.Bins:
        positions, numbers = map(arguments.divisor, (size // common, bins // common))
        return maps.Bins(positions, numbers, bits, arguments.index(step))

    return geometry
