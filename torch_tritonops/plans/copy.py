"""Plans for a strided copy into a contiguous tensor."""

import math
from operator import attrgetter

from ..integers import ceil_div, next_power_of_two
from ..layout import VECTOR_BYTES, Dim, Dims, Layout, coalesce, volume
from ..shapes import c_contiguous_stride
from .move import WIDEST_ELEMENT, Source, halve_elements, launch_move
from .plan import Decline, Launch, Plan, Request
from .tiling import Tiling

_CACHE_LINE_BYTES = 128

# Height and width by element size: 256 threads move at least 64 bytes each, and every row and
# column covers a cache line.
_TRANSPOSE_TILES = {1: (128, 128), 2: (64, 128), 4: (64, 64), 8: (32, 64)}

# Rows that start in the middle of a sector end in partial writes, which are slow. Long rows have
# the fewest ends.
_UNALIGNED_TILE = (32, 256)

# Up to here even the narrowest dense copy beats ATen's memcpy, by its quicker launch.
_LAUNCH_BOUND_ELEMENTS = 3 * 2**22


def plan_copy(layout: Layout, request: Request, target: int = 1) -> Plan:
    """From the first slot to the slot `target`."""
    strides = c_contiguous_stride(layout.sizes)
    if 0 in layout.sizes:
        return Plan(layout.sizes, strides, ())
    if not request.force and _loses_to_memcpy(layout, request.output_alignment):
        raise Decline("ATen is faster for a large dense copy that is not in whole 4-byte words")
    dims = tuple(map(Dim, layout.sizes, layout.strides, strides))[::-1]
    launch = launch_copy(dims, Source(layout.itemsize, layout.alignment), request, target)
    return Plan(layout.sizes, strides, (launch,))


def _loses_to_memcpy(layout: Layout, target_alignment: int) -> bool:
    """From the benchmark's sweep. ATen's dense copy is slow too where only its source is skewed."""
    elements = math.prod(layout.sizes)
    if elements <= _LAUNCH_BOUND_ELEMENTS or not layout.is_contiguous:
        return False
    return target_alignment < 4 or (elements * layout.itemsize % 4 != 0 and layout.alignment >= 4)


def launch_copy(dims: Dims, source: Source, request: Request, target: int = 1) -> Launch:
    """`dims` lists the target's fastest first."""
    if source.itemsize > WIDEST_ELEMENT:
        dims, source = halve_elements(dims, source)
    dims, source = _widen(coalesce(dims), source, request.output_alignment)
    tiling = _choose_tiling(dims, source, request.output_alignment)
    return launch_move("copy", tiling, source, request, target=target)


def _widen(dims: Dims, source: Source, target_alignment: int) -> tuple[Dims, Source]:
    """Treat neighbours that always move together as one wider element."""
    if not dims or (dims[0].source, dims[0].target) != (1, 1):
        return dims, source
    run, *rest = dims
    most = min(WIDEST_ELEMENT, source.alignment, target_alignment) // source.itemsize
    strides = [stride for dim in rest for stride in (dim.source, dim.target)]
    factor = math.gcd(max(most, 1), run.size, *strides)
    wider = [Dim(dim.size, dim.source // factor, dim.target // factor) for dim in rest]
    dims = coalesce([Dim(run.size // factor, 1, 1), *wider])
    return dims, Source(source.itemsize * factor, *source[1:])


def _choose_tiling(dims: Dims, source: Source, target_alignment: int) -> Tiling:
    by_source = sorted([dim for dim in dims if dim.source], key=attrgetter("source"))
    if not by_source or by_source[0] == dims[0] or dims[0].source == 0:
        return _tile_in_order(dims, by_source, source, target_alignment)

    columns = _leading(dims, taken=(by_source[0],))
    rows = _leading(tuple(by_source), taken=columns)
    rest = _without(dims, columns + rows)
    if volume(rows) in (3, 5, 6, 7):
        # Too few to fill a power of two, as with the colours of an image. L1 does the transposing.
        steps = tuple(dim.resized(dim.size, fixed=True) for dim in rows)
        vector = max(8 // source.itemsize, 2)
        return Tiling(columns + rest, 1024, steps=steps, store_vectors=(vector, 2))

    tiling = _tile_transpose(columns, rows, rest, *_TRANSPOSE_TILES[source.itemsize])
    if tiling.store_vector(source.itemsize, target_alignment) * source.itemsize > 4:
        return tiling
    tiling = _tile_transpose(columns, rows, rest, *_UNALIGNED_TILE)
    if source.itemsize == 1 and len(tiling.columns + tiling.rows) == 2:
        # Loads of single bytes need many threads to keep memory busy. This fits five programs on
        # a multiprocessor, and is enough where there is no index to unravel.
        return tiling._replace(registers=48, rows_first=True)
    return tiling


def _tile_in_order(
    dims: Dims, by_source: list[Dim], source: Source, target_alignment: int
) -> Tiling:
    """Both sides run fastest along one dim, so threads load what they store."""
    short_run = dims and dims[0].size * source.itemsize < _CACHE_LINE_BYTES
    if short_run and len(by_source) > 1 and by_source[1] not in dims[:2]:
        # The rest of each source line is wanted by another row of this tile, and waits in L1.
        rows = (by_source[1],)
        columns = _leading(dims, taken=rows, enough=512)
        rest = _without(dims, columns + rows)
        width = min(next_power_of_two(volume(columns)), 128)
        return Tiling(columns, width, rows + rest, 1024 // width)

    flat = Tiling(dims, 128 * VECTOR_BYTES // source.itemsize)
    vector = min(
        flat.load_vector(source.itemsize, source.alignment),
        flat.store_vector(source.itemsize, target_alignment),
    )
    if vector * source.itemsize == VECTOR_BYTES:
        return flat
    # Narrow accesses cannot each afford to unravel an index, so eight rows share one. Wider stores
    # would spread the threads of a load over more cache lines.
    columns = _leading(dims, enough=2048)
    vectors = (max(vector, 4 // source.itemsize), vector)
    if volume(dims[len(columns) :]) < 8:
        return Tiling(dims, 1024 * vector, store_vectors=vectors)
    return Tiling(columns, 256 * vector, dims[len(columns) :], 8, store_vectors=vectors)


def _tile_transpose(columns: Dims, rows: Dims, rest: Dims, height: int, width: int) -> Tiling:
    area = height * width
    if volume(columns) <= width // 2:
        width = next_power_of_two(volume(columns))
        height, rows, rest = area // width, rows + rest, ()
    elif volume(rows) <= height // 2:
        height = next_power_of_two(volume(rows))
        width, columns, rest = area // height, columns + rest, ()
    elif min(_fill(columns, width), _fill(rows, height)) < 0.75:
        # Further loops fill the lanes that a short axis would leave spare in every tile.
        if _fill(columns, width) < _fill(rows, height):
            columns, rest = columns + rest, ()
        else:
            rows, rest = rows + rest, ()
    return Tiling(columns, width, rows, height, warps=8, transposed=True, outer=rest)


def _leading(dims: Dims, taken: Dims = (), enough: int = 64) -> Dims:
    """The first dims, until they have `enough` turns or the next belongs to another axis."""
    for count, dim in enumerate(dims):
        if dim in taken or volume(dims[:count]) >= enough:
            return dims[:count]
    return dims


def _without(dims: Dims, taken: Dims) -> Dims:
    return tuple([dim for dim in dims if dim not in taken])


def _fill(dims: Dims, side: int) -> float:
    return volume(dims) / (ceil_div(volume(dims), side) * side)
