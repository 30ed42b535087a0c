"""Plans for fold."""

from operator import attrgetter

from ..layout import HALVES, Dim, Dims, Layout, coalesce, in_halves
from ..shapes import c_contiguous_stride
from ..window import Window, unpacked
from .copy import launch_dims
from .cover import Cover, describe_covers, unrolled_block
from .fold_launch import IN_ORDER, Reduction, launch_fold
from .fold_patches import tile_of_patches
from .fold_tiles import tile_in_order, tile_of_columns
from .plan import Plan, Request


def plan_fold(
    matrix: Layout,
    size: tuple[int, ...],
    window: Window,
    reduction: Reduction,
    request: Request,
    order: str = "columns",
) -> Plan:
    """From a matrix in `order` for each image, to (batch, channels, *size)."""
    columns = unpacked(matrix, window.taps, order)
    sizes = (*columns.sizes[:2], *size)
    strides = c_contiguous_stride(sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())

    parts = columns.itemsize // reduction.summand.itemsize
    planes: Dims = tuple(map(Dim, sizes[1::-1], columns.strides[1::-1], strides[1::-1]))
    if order != "columns" and not reduction.weighted and _tiles_exactly(window, size):
        covers = describe_covers(columns, size, strides[2:], window, 1)
        return Plan(sizes, strides, (launch_dims(_as_copy(covers, planes), matrix, request),))
    covers = describe_covers(columns, size, strides[2:], window, parts)
    block, reading = unrolled_block(tuple([cover.terms for cover in covers])), IN_ORDER
    if parts == 2:
        positions = (cover.whole for cover in covers)
        tiling = tile_in_order((HALVES, *positions, *coalesce(in_halves(planes))), block)
    elif order == "columns":
        is_plain = window.mode == "zeros" and reduction == Reduction(reduction.summand)
        tiling = tile_of_columns(covers, coalesce(planes), block, is_plain)
    else:
        tiling, reading = tile_of_patches(covers, planes, block, matrix, reduction.weighted)
    launch = launch_fold(tiling, covers, reduction, request, window.mode, reading)
    return Plan(sizes, strides, (launch,))


def _tiles_exactly(window: Window, size: tuple[int, ...]) -> bool:
    """Whether each position has one term, so that nothing is summed."""
    return all(
        slide.kernel == slide.stride == slide.span
        and not slide.widest_padding
        and length % slide.stride == 0
        for slide, length in zip(window.slides, size, strict=True)
    )


def _as_copy(covers: list[Cover], planes: Dims) -> Dims:
    dims = list(planes)
    for cover in covers:
        kernel, target = cover.slide.kernel, cover.whole.target
        dims.append(Dim(kernel, cover.tap_stride, target))
        dims.append(Dim(cover.windows, cover.window_stride, kernel * target))
    return tuple(sorted(dims, key=attrgetter("target")))
