"""Tiles for a fold of patches, in which each window's elements lie together."""

import math

from ..integers import next_power_of_two, power_of_two_factor, previous_power_of_two
from ..layout import SECTOR_BYTES, Dim, Dims, Layout, coalesce, volume
from .cover import Block, Cover
from .fold_launch import Reading
from .fold_tiles import outputs_per_thread
from .tiling import Tiling

# A row of fewer taps shares its sectors with other rows and channels, which a tile must then span.
_LONG_ROW = 16

_SHARED_SECTORS = Reading(once=False)


def tile_of_patches(
    covers: list[Cover], planes: Dims, block: Block, matrix: Layout, weighted: bool
) -> tuple[Tiling, Reading]:
    """`planes` are the channels and the batch."""
    positions, (channels, batch) = tuple([cover.whole for cover in covers]), planes
    steps = [step for cover in covers for step in (cover.window_stride, cover.tap_stride)]
    widest = math.gcd(matrix.alignment // matrix.itemsize or 1, batch.source, 8)
    if channels.source == 1 and channels.size * matrix.itemsize >= SECTOR_BYTES:
        vector = math.gcd(widest, channels.size, *steps)
        outputs = vector * outputs_per_thread(block, 8 // vector)
        return _across_channels(positions, channels, batch, 64, outputs), Reading(vector)

    kernel, dilation, padding, stride, _ = covers[0].slide
    vector = 1
    if covers[0].tap_stride == dilation == 1:
        shared = kernel, padding, stride, covers[0].size, channels.source, steps[0], *steps[2:]
        # A thread's taps must be those of one vector of weights.
        vector = math.gcd(widest, *shared, 4 * weighted)
    if kernel >= _LONG_ROW or vector * matrix.itemsize >= 16:
        return _along_rows(positions, coalesce(planes), block, vector), Reading(vector, vector > 1)

    outputs = 2 * outputs_per_thread(block, 2)
    if channels.size >= 8:
        if stride == 1 or matrix.itemsize > 2:
            positions = _in_squares(positions)
        outputs = max(outputs, outputs_per_thread(block, 8))
        return _across_channels(positions, channels, batch, 32, outputs), _SHARED_SECTORS
    if len(covers) == 1:
        return _along_rows(positions, coalesce(planes), block, 1), _SHARED_SECTORS
    rows = channels, *positions[1:], batch
    return Tiling(positions[:1], 32, rows, 8 * outputs, 8, store_vectors=()), _SHARED_SECTORS


def _across_channels(positions: Dims, channels: Dim, batch: Dim, most: int, outputs: int) -> Tiling:
    """A transpose, with `outputs` for each thread. It has warps enough for 32 positions."""
    height = min(next_power_of_two(channels.size), most)
    warps = min(max(height // outputs, 4), 8)
    width = 32 * warps * outputs // height
    return Tiling(positions, width, (channels,), height, warps, transposed=True, outer=(batch,))


def _along_rows(positions: Dims, planes: Dims, block: Block, vector: int) -> Tiling:
    """Rows of planes share the search for terms. A lone warp needs no barrier to skip a border."""
    height = outputs_per_thread(block, min(16 // vector, 4 if vector > 1 else 2))
    height = min(height, previous_power_of_two(volume(planes)))
    warps = 1 if height > 1 and height * vector * block.loops.length >= 32 else 4
    return Tiling(positions, 32 * warps * vector, planes, height, warps, store_vectors=(vector,))


def _in_squares(positions: Dims) -> Dims:
    """Eight positions of each of four rows, so that L1 serves the overlap in both dims."""
    if len(positions) == 1 or positions[0].size % 8 or positions[1].size % 2:
        return positions
    columns, across = positions[0].split(8)
    rows, down = positions[1].split(min(power_of_two_factor(positions[1].size), 4))
    return columns, rows, across, down, *positions[2:]
