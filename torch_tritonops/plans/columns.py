"""Tiles for an unfold into columns, whose fastest dim is the windows."""

import math

from ..integers import next_power_of_two, power_of_two_factor
from ..layout import SECTOR_BYTES, coalesce, volume
from .tiling import Tiling
from .unfold_launch import Source, UnfoldLoops

# More taps than this in a row are spread over a tile: unrolling them costs registers and seconds.
_UNROLLED_TAPS = 16

# Windows this many elements apart put the threads of one load on the same few banks of L1.
_FAR_APART = 16


def tile_columns(loops: UnfoldLoops, source: Source, target_alignment: int) -> Tiling:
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


def _tile_channels_last(loops: UnfoldLoops, itemsize: int) -> Tiling:
    """A transpose. Windows and taps are one long run of the output, so few stores are partial."""
    height = min(next_power_of_two(volume(loops.channels)), min(128 // itemsize, 64))
    columns = loops.windows + loops.taps
    tiling = Tiling(columns, 256, loops.channels, height, warps=8, transposed=True)
    if volume(columns) < 512:
        return tiling._replace(columns=columns + loops.batch, rows_first=True, store_vectors=(4,))
    return tiling._replace(outer=loops.batch, store_vectors=(8, 4, 2))


def _tile_far_apart(loops: UnfoldLoops) -> Tiling:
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


def _tile_whole_planes(loops: UnfoldLoops) -> Tiling | None:
    """Treat the output of a group of planes as one aligned row. All rows share their masks."""
    if not loops.planes or loops.planes[0].size < 32:
        return None
    factor = power_of_two_factor(loops.planes[0].size)
    group, groups = loops.planes[0].split(max(factor // 8, min(factor, 4)))
    columns = loops.windows + loops.taps + coalesce([group])
    rows = (groups, *loops.planes[1:])
    return Tiling(columns, 512, rows, 8, load_vectors=(), store_vectors=(4,))


def _tile_by_taps(loops: UnfoldLoops, spacing: int) -> Tiling:
    """Each thread keeps its windows and visits their taps, most of which it finds in L1."""
    columns = loops.windows + loops.planes
    if volume(loops.taps[:1]) > _UNROLLED_TAPS:
        vectors = (4, 2) if spacing == 1 else (2,) if spacing == 2 else ()
        return Tiling(
            columns, 512, loops.taps, 8, rows_first=True, load_vectors=(), store_vectors=vectors
        )

    few = [count for count in (2, 3) if spacing == 1 and volume(loops.taps[:count]) <= 9]
    unrolled = max(few, default=1)
    steps, inner = loops.taps[:unrolled], loops.taps[unrolled:]
    tiling = Tiling(columns, 512, steps=steps, inner=inner, load_vectors=())
    if spacing == 1 and volume(loops.windows) % 4 == 0:
        return tiling._replace(store_vectors=(4,))
    # A transposed tile of one row passes through shared memory, so threads can load neighbouring
    # windows, which is kind to L1, and still store wide vectors.
    width = 1024 if volume(steps) <= 8 else 512
    return tiling._replace(width=width, transposed=True, store_vectors=(8, 2))
