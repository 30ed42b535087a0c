"""Plans for the gradient of `Tensor.unfold`: a fold along one dim, which need not be the last."""

from operator import attrgetter

from ..layout import HALVES, Dim, Dims, Layout, coalesce, in_halves, volume
from ..shapes import c_contiguous_stride
from ..window import Slide, Window
from .cover import Block, Cover, describe_covers, unrolled_block
from .fold_launch import Reduction, launch_fold
from .fold_tiles import outputs_per_thread, tile_in_order
from .plan import Plan, Request, Summand
from .tiling import Tiling, mostly_fills


def plan_overlap_add(
    windows: Layout, sizes: tuple[int, ...], dim: int, step: int, summand: Summand, request: Request
) -> Plan:
    """`windows` has them along `dim`, and their taps along an extra, last dim."""
    strides = c_contiguous_stride(sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())
    parts, taps, steps = windows.itemsize // summand.itemsize, windows.sizes[-1], windows.steps
    columns = windows._replace(
        sizes=(1, taps, windows.sizes[dim]), strides=(0, steps[-1], steps[dim])
    )
    window = Window((Slide(taps, stride=step),))
    (cover,) = covers = describe_covers(columns, (sizes[dim],), (strides[dim],), window, parts)
    block = unrolled_block((cover.pattern.terms,))
    dims = tuple(map(Dim, sizes, steps, strides))
    inner, outer = coalesce(dims[:dim:-1]), coalesce(dims[:dim][::-1])
    if parts == 2:
        tiling = tile_in_order((HALVES, *in_halves(inner), cover.whole, *in_halves(outer)), block)
    else:
        tiling = _choose_tiling(inner, cover, outer, block, summand.itemsize)
    launch = launch_fold(tiling, covers, Reduction(summand, "rounded"), request)
    return Plan(sizes, strides, (launch,))


def _choose_tiling(inner: Dims, cover: Cover, outer: Dims, block: Block, itemsize: int) -> Tiling:
    plane = (*inner, cover.whole)
    nearest = min(outer, key=attrgetter("source"), default=None)
    if nearest and nearest.source == 1 and nearest.size >= 16 and cover.tap_stride > 1:
        # Only neighbouring planes are contiguous.
        columns = plane + tuple([dim for dim in outer if dim is not nearest])
        width = 4 * outputs_per_thread(block, 8)
        return Tiling(columns, width, (nearest,), 32, transposed=True, store_vectors=())
    if volume(inner) >= 48 and inner[0].source * itemsize >= 32 > cover.tap_stride:
        # Neighbouring outputs are a sector apart, and only a window's taps are contiguous.
        rows = (cover.whole, *outer)
        width = 4 * outputs_per_thread(block, 16)
        return Tiling(inner, width, rows, 32, transposed=True, store_vectors=(4,))
    if (
        cover.pattern.terms <= 2
        and itemsize == 2
        and volume(plane) <= 4096
        and volume(outer) >= 256
    ):
        # Finding a position's terms takes longer than adding so few, so rows of planes share it.
        for count in (1, 2, 4, 8, 16):
            if outer[0].size % count == 0 and mostly_fills(count * volume(plane), 256):
                group, groups = outer[0].split(count)
                columns = plane + coalesce([group])
                return Tiling(columns, 256, (groups, *outer[1:]), 8, store_vectors=(2,))
    return tile_in_order(plane + outer, block)
