"""Plans for unfold: a strided copy whose source is zero outside the image."""

import functools
import math
from typing import NamedTuple

from ..integers import next_power_of_two, power_of_two_factor
from ..kernels.unfold import Bound
from ..layout import (
    SECTOR_BYTES,
    WIDEST_ELEMENT,
    Dim,
    Dims,
    Layout,
    Slide,
    Window,
    coalesce,
    volume,
)
from ..shapes import c_contiguous_stride
from .copy import launch_copy
from .plan import Launch, Plan, Request
from .rearrangement import Buffer, Loop, Rearrangement
from .tiling import REGISTERS_FOR_GATHERS, Tiling
from .unfold_launch import Source, halve_elements, launch_unfold

# An image this small is not worth a compile of its own.
_SMALL_BYTES = 2**20

# More taps than this in a row are spread over a tile: unrolling them costs registers and seconds.
_UNROLLED_TAPS = 16

# Windows this many elements apart put the threads of one load on the same few banks of L1.
_FAR_APART = 16


class _Loops(NamedTuple):
    """Unfold's loops, in the output's order."""

    windows: Dims
    taps: Dims
    channels: Dims
    batch: Dims
    planes: Dims  # the channels and the batch, merged where they can be


def plan_unfold(image: Layout, window: Window, request: Request) -> Plan:
    """From (batch, channels, *size) to (batch, channels * taps, windows)."""
    batch, channels, *size = image.sizes
    counts = window.counts(size)
    sizes = (batch, channels * window.taps, math.prod(counts))
    launches = (_launch(image, window, counts, request),) if batch else ()
    return Plan(sizes, c_contiguous_stride(sizes), launches)


def _launch(image: Layout, window: Window, counts: tuple[int, ...], request: Request) -> Launch:
    loops, source = _describe(image, window, counts)
    dims = loops.windows + loops.taps + loops.planes
    one_large_window = volume(loops.windows) == 1 and image.span > _SMALL_BYTES
    if not source.bounds and (not loops.taps or one_large_window):
        # With one tap or one window nothing is read twice: this is a plain strided copy.
        plain = tuple([Loop(dim.size, (dim.target, dim.source)) for dim in dims])
        buffers = Buffer(1, image.itemsize, request.output_alignment), Buffer.of(0, image)
        return launch_copy(Rearrangement("copy", plain, buffers), request)
    if source.itemsize > WIDEST_ELEMENT:
        dims, source = halve_elements(dims, source)
        return launch_unfold(Tiling(dims, 512), source, request)
    tiling = _choose_tiling(loops, source, request.output_alignment)
    return launch_unfold(tiling, source, request, REGISTERS_FOR_GATHERS)


def _describe(image: Layout, window: Window, counts: tuple[int, ...]) -> tuple[_Loops, Source]:
    batch, channels, *size = image.sizes
    batch_stride, channel_stride, *strides = image.steps
    windows: Dims = ()
    taps: Dims = ()
    bounds: tuple[Bound, ...] = ()
    origin, window_target, tap_target = 0, 1, math.prod(counts)
    # Windows and taps are not coalesced: each size at which they merged would be a new compile.
    for dim, slide, window_positions, tap_positions in _padded_steps(window.slides):
        kernel, dilation, padding, stride = slide
        step = strides[dim]
        if not slide.is_trivial(size[dim]):
            windows += (Dim(counts[dim], step * stride, window_target, window_positions),)
        if kernel > 1:
            taps += (Dim(kernel, step * dilation, tap_target, tap_positions, True),)
        if padding:
            bounds = (Bound(-padding, size[dim]), *bounds)
        origin -= padding * step
        window_target *= counts[dim]
        tap_target *= kernel
    by_channel = (Dim(channels, channel_stride, tap_target),) if channels > 1 else ()
    by_image = (Dim(batch, batch_stride, tap_target * channels),) if batch > 1 else ()
    loops = _Loops(windows, taps, by_channel, by_image, coalesce(by_channel + by_image))
    return loops, Source(image.itemsize, image.alignment, origin, bounds)


@functools.lru_cache(256)
def _padded_steps(
    slides: tuple[Slide, ...],
) -> list[tuple[int, Slide, tuple[int, ...], tuple[int, ...]]]:
    """Each spatial dim, fastest first, and how its windows and its taps move in each padded dim."""
    padded = [dim for dim, slide in enumerate(slides) if slide.padding]
    return [
        (
            dim,
            slide,
            tuple(slide.stride * (each == dim) for each in padded),
            tuple(slide.dilation * (each == dim) for each in padded),
        )
        for dim, slide in reversed(list(enumerate(slides)))
    ]


def _choose_tiling(loops: _Loops, source: Source, target_alignment: int) -> Tiling:
    """Tiles follow from the geometry and the layout, and as little as can be from the sizes."""
    spacing = loops.windows[0].source if loops.windows else 1
    channel_bytes = volume(loops.channels) * source.itemsize
    if channel_bytes >= SECTOR_BYTES and loops.channels[0].source == 1:
        return _tile_channels_last(loops, source.itemsize)
    if loops.taps and loops.taps[0].source == 1:
        # A window as wide as the image moves only downwards.
        full_width = loops.windows[0].size == 1 and loops.taps[0].size >= _FAR_APART
        if spacing >= _FAR_APART or full_width:
            return _tile_far_apart(loops)

    # A row of the output that is short or odd starts in the middle of a sector.
    row = volume(loops.windows)
    if spacing <= 2 and (row % 2 or row * source.itemsize < 256):
        whole_planes = _tile_whole_planes(loops)
        if whole_planes and whole_planes.store_vector(source.itemsize, target_alignment) > 1:
            return whole_planes
    return _tile_by_taps(loops, spacing)


def _tile_channels_last(loops: _Loops, itemsize: int) -> Tiling:
    """A transpose. Windows and taps are one long run of the output, so few stores are partial."""
    height = min(next_power_of_two(volume(loops.channels)), min(128 // itemsize, 64))
    columns = loops.windows + loops.taps
    tiling = Tiling(columns, 256, loops.channels, height, warps=8, transposed=True)
    if volume(columns) < 512:
        return tiling._replace(columns=columns + loops.batch, rows_first=True, store_vectors=(4,))
    return tiling._replace(outer=loops.batch, store_vectors=(8, 4, 2))


def _tile_far_apart(loops: _Loops) -> Tiling:
    """A transpose too: the image is contiguous along the taps, and the output along the windows."""
    run = loops.taps[0].size
    height = 32 if run >= 32 else 16
    return Tiling(
        loops.windows + loops.planes,
        4096 // height,
        loops.taps,
        height,
        transposed=True,
        rows_first=True,
        load_vectors=(power_of_two_factor(math.gcd(run, loops.windows[0].source)),),
        store_vectors=(4, 2),
    )


def _tile_whole_planes(loops: _Loops) -> Tiling | None:
    """Treat the output of a group of planes as one aligned row. All rows share their masks."""
    if not loops.planes or loops.planes[0].size < 32:
        return None
    factor = power_of_two_factor(loops.planes[0].size)
    group, groups = loops.planes[0].split(max(factor // 8, min(factor, 4)))
    columns = loops.windows + loops.taps + coalesce([group])
    rows = (groups, *loops.planes[1:])
    return Tiling(columns, 512, rows, 8, load_vectors=(), store_vectors=(4,))


def _tile_by_taps(loops: _Loops, spacing: int) -> Tiling:
    """Each thread keeps its windows and visits their taps, most of which it finds in L1."""
    columns = loops.windows + loops.planes
    if volume(loops.taps[:1]) > _UNROLLED_TAPS:
        vectors = (4, 2) if spacing == 1 else (2,) if spacing == 2 else ()
        return Tiling(
            columns, 512, loops.taps, 8, rows_first=True, load_vectors=(), store_vectors=vectors
        )

    unrolled = len(loops.taps) if spacing == 1 and volume(loops.taps) <= 9 else 1
    steps, inner = loops.taps[:unrolled], loops.taps[unrolled:]
    tiling = Tiling(columns, 512, steps=steps, inner=inner, load_vectors=())
    if spacing == 1 and volume(loops.windows) % 4 == 0:
        return tiling._replace(store_vectors=(4,))
    # A transposed tile of one row passes through shared memory, so threads can load neighbouring
    # windows, which is kind to L1, and still store wide vectors.
    width = 1024 if volume(steps) <= 8 else 512
    return tiling._replace(width=width, transposed=True, store_vectors=(8, 2))
