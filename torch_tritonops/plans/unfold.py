"""Plans for unfold: a strided copy whose source is padded."""

import functools
import math

from ..kernels.padding import Bound
from ..layout import WIDEST_ELEMENT, Dim, Dims, Layout, coalesce, volume
from ..shapes import c_contiguous_stride
from ..window import Slide, Window, in_order, unpacked
from .columns import tile_columns
from .copy import launch_dims
from .patches import in_target_order, tile_patches
from .plan import Launch, Plan, Request
from .tiling import REGISTERS_FOR_GATHERS, Tiling
from .unfold_launch import Source, UnfoldLoops, halve_elements, launch_unfold

# An image this small is not worth a compile of its own.
_SMALL_BYTES = 2**20


def plan_unfold(image: Layout, window: Window, request: Request, order: str = "columns") -> Plan:
    """From (batch, channels, *size) to a matrix in `order` for each image."""
    batch, channels, *size = image.sizes
    counts = window.counts(size)
    sizes = (batch, *in_order(order, channels * window.taps, math.prod(counts)))
    strides = c_contiguous_stride(sizes)
    if not batch:
        return Plan(sizes, strides, ())
    targets = unpacked(Layout(sizes, strides, image.itemsize), window.taps, order).strides
    loops, source = _describe(image, window, counts, targets)
    return Plan(sizes, strides, (_launch(image, loops, source, order, request),))


def _launch(
    image: Layout, loops: UnfoldLoops, source: Source, order: str, request: Request
) -> Launch:
    if order == "columns":
        dims = loops.windows + loops.taps + loops.planes
        # With one tap or one window nothing is read twice.
        is_copy = not loops.taps or (volume(loops.windows) == 1 and image.span > _SMALL_BYTES)
    else:
        dims, is_copy = in_target_order(loops), True
    if is_copy and not source.bounds:
        return launch_dims(dims, image, request)
    if source.itemsize > WIDEST_ELEMENT:
        dims, source = halve_elements(dims, source)
        return launch_unfold(Tiling(dims, 512), source, request)
    if order == "columns":
        tiling = tile_columns(loops, source, request.output_alignment)
    else:
        tiling = tile_patches(loops, source)
    return launch_unfold(tiling, source, request, REGISTERS_FOR_GATHERS)


def _describe(
    image: Layout, window: Window, counts: tuple[int, ...], targets: tuple[int, ...]
) -> tuple[UnfoldLoops, Source]:
    batch, channels, *size = image.sizes
    batch_stride, channel_stride, *strides = image.steps
    batch_target, channel_target, tap_target, window_target = targets
    windows: Dims = ()
    taps: Dims = ()
    bounds: tuple[Bound, ...] = ()
    origin = 0
    # Windows and taps are not coalesced: each size at which they merged would be a new compile.
    for dim, slide, window_positions, tap_positions in _padded_steps(window.slides):
        kernel, dilation, padding, stride, _ = slide
        step = strides[dim]
        if not slide.is_trivial(size[dim]):
            windows += (Dim(counts[dim], step * stride, window_target or 1, window_positions),)
        if kernel > 1:
            taps += (Dim(kernel, step * dilation, tap_target, tap_positions, True),)
        if slide.widest_padding:
            bounds = (Bound(-padding, size[dim], step * (window.mode != "zeros")), *bounds)
        origin -= padding * step
        window_target *= counts[dim]
        tap_target *= kernel
    by_channel = (Dim(channels, channel_stride, channel_target),) if channels > 1 else ()
    by_image = (Dim(batch, batch_stride, batch_target),) if batch > 1 else ()
    loops = UnfoldLoops(windows, taps, by_channel, by_image, coalesce(by_channel + by_image))
    mode = window.mode if bounds else "zeros"
    return loops, Source(image.itemsize, image.alignment, origin, bounds, mode)


@functools.lru_cache(256)
def _padded_steps(
    slides: tuple[Slide, ...],
) -> list[tuple[int, Slide, tuple[int, ...], tuple[int, ...]]]:
    """Each spatial dim, fastest first, and how its windows and its taps move in each padded dim."""
    padded = [dim for dim, slide in enumerate(slides) if slide.widest_padding]
    return [
        (
            dim,
            slide,
            tuple(slide.stride * (each == dim) for each in padded),
            tuple(slide.dilation * (each == dim) for each in padded),
        )
        for dim, slide in reversed(list(enumerate(slides)))
    ]
