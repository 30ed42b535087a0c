"""Tile selection for an implicit GEMM, and for its split-K.

The choice is the quickest by a small model of the busiest multiprocessor, fitted on an H200. There
the loads into shared memory set the pace, more than the tensor cores do. Over 216 products its
choice took 7% longer than the best of 13 tiles.
"""

import functools
from typing import NamedTuple

from ...core.integers import ceil_div, maximum, minimum, next_power_of_two, previous_power_of_two
from ...core.operand import VECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import Tile

# Microseconds.
_FOR_EACH_BYTE_LOADED = 0.36 / 2**15
_FOR_EACH_ELEMENT_STORED = 1.5 / 2**14
_FOR_EACH_BYTE_WAITED = 0.25 / 128  # of depth, by four warps, unless another program fills the time
_FOR_SUMMING, _FOR_EACH_ELEMENT_SUMMED = 1.5, 2.5e-6

_MOST_RESIDENT = 3  # for want of registers
_SHORT_LOOP = 16  # steps
# With fewer steps than these, a large tile's start and end are too long.
_STEPS_FOR_A_WIDE_TILE, _STEPS_FOR_A_TALL_TILE = 12, 128
_LONG_SIDE = 2**16  # its tiles fill the GPU several times, so a part of a round matters little
_SMALLEST_SIDE = 16  # that `tl.dot` takes
_HARMLESS_WORKSPACE_BYTES = 2**22

_SHORT_SIDE = 64  # of the smallest tiles. A matrix must be larger to gain from the widest.
_FULL_ENOUGH = 0.75  # of the widest tiles, for them to beat two of half their width


class GemmShape(NamedTuple):
    """This is the shape of a batch of (height, depth) by (depth, width)."""

    height: int
    width: int
    depth: int
    batch: int
    itemsize: int
    tf32: bool
    load_bytes: int  # of the operand with the shorter vectors


def select_gemm_tile(shape: GemmShape, device: Device) -> tuple[Tile, int]:
    """Return the GEMM's tile, and the number of parts into which its depth is split."""
    height, width, depth, batch = map(_roughly, shape[:4])
    tile, fills = _choice(GemmShape(height, width, depth, batch, *shape[4:]), device)
    return tile, _splits(tile, fills, shape, device)


def _roughly(size: int) -> int:
    """Round up to four leading bits, or a long side to one, so that a plan serves many sizes."""
    if size > _LONG_SIDE:
        return int(next_power_of_two(size))
    unit = maximum(previous_power_of_two(size) // 8, 1)
    return int(ceil_div(size, unit) * unit)


@functools.lru_cache(4096)
def _choice(shape: GemmShape, device: Device) -> tuple[Tile, int]:
    """Return a tile, and how many times over the splits should fill the GPU."""
    tiles = [_fitted(shape, *config) for config in _configs(shape)]
    choices = [
        (_microseconds(tile, _splits(tile, fills, shape, device), shape, device), tile, fills)
        for tile in tiles
        if tile.stages * _step_bytes(tile, shape) <= device.shared_bytes
        for fills in range(2 * _MOST_RESIDENT + 1)
    ]
    return min(choices, key=lambda choice: choice[0])[1:]


def _configs(shape: GemmShape) -> list[tuple[int, int, int, int, int]]:
    """Return each tile's height, width, depth, warps and stages."""
    depth = 128 // shape.itemsize  # a line of the cache, and the widest swizzle of shared memory
    if shape.load_bytes < 4 or (shape.load_bytes == shape.itemsize and not shape.tf32):
        # Each element has an address of its own, and more of them would spill registers.
        return [(128, 64, depth // 2, 8, 3), (64, 64, depth // 2, 4, 3)]
    is_short, has_tensor_cores = (
        shape.depth <= _SHORT_LOOP * depth,
        shape.itemsize == 2 or shape.tf32,
    )
    # Short vectors come by way of L1, which has the room that shallow steps leave. Without tensor
    # cores a step is unrolled into scalar instructions. A half-empty tile needs more neighbours.
    is_shallow = (is_short and shape.load_bytes < VECTOR_BYTES) or 2 * shape.height <= _SHORT_SIDE
    step = depth // 2 if is_shallow or (shape.itemsize == 4 and not shape.tf32) else depth
    configs = [(128, 64, step, 4, 3), (64, 128, step, 4, 3), (64, 64, step, 4, 4)]
    if has_tensor_cores:
        # A short loop is mostly its start and end, which a third resident program helps to hide.
        configs.append((128, 128, depth // 2, 4, 4) if is_short else (128, 128, depth, 4, 3))
    if shape.itemsize == 2 and min(shape.height, shape.width) > _SHORT_SIDE:
        if shape.depth >= _STEPS_FOR_A_WIDE_TILE * depth and _suits_256(shape.width):
            configs.append((128, 256, depth, 8, 3))
        elif shape.depth >= _STEPS_FOR_A_TALL_TILE * depth and _suits_256(shape.height):
            configs.append((256, 128, depth, 8, 4))
    return configs


def _suits_256(length: int) -> bool:
    return length >= _FULL_ENOUGH * 256 * ceil_div(length, 256)


def _fitted(shape: GemmShape, *config: int) -> Tile:
    height, width, depth = (
        max(min(side, next_power_of_two(length)), _SMALLEST_SIDE)
        for side, length in zip(config[:3], shape[:3], strict=True)
    )
    # Hopper's asynchronous instruction has 64 rows, and beats the older one even half empty.
    return Tile(64 if height == 32 else height, width, config[3], depth=depth, stages=config[4])


def _step_bytes(tile: Tile, shape: GemmShape) -> int:
    return (tile.height + tile.width) * tile.depth * shape.itemsize


def _tiles(tile: Tile, shape: GemmShape) -> int:
    return ceil_div(shape.height, tile.height) * ceil_div(shape.width, tile.width) * shape.batch


def _splits(tile: Tile, fills: int, shape: GemmShape, device: Device) -> int:
    """Return as many as just fill the GPU so many times, in far less memory than the columns."""
    columns = maximum(shape.height, shape.width) * shape.depth * shape.itemsize * shape.batch
    each = shape.height * shape.width * max(shape.itemsize, 4) * shape.batch
    most = maximum(columns // 2, _HARMLESS_WORKSPACE_BYTES) // each, shape.depth // tile.depth // 2
    return maximum(minimum(fills * device.processors // _tiles(tile, shape), *most), 1)


def _microseconds(tile: Tile, splits: int, shape: GemmShape, device: Device) -> float:
    steps, step_bytes = ceil_div(shape.depth, tile.depth * splits), _step_bytes(tile, shape)
    busy = steps * step_bytes * _FOR_EACH_BYTE_LOADED
    busy += tile.height * tile.width * _FOR_EACH_ELEMENT_STORED
    alone = busy + steps * tile.depth * shape.itemsize * _FOR_EACH_BYTE_WAITED * 4 / tile.warps
    resident = min(device.shared_bytes // (tile.stages * step_bytes), _MOST_RESIDENT)
    rounds, rest = divmod(ceil_div(_tiles(tile, shape) * splits, device.processors), resident)
    total = rounds * max(resident * busy, alone) + (rest and max(rest * busy, alone))
    if splits > 1:
        elements = shape.height * shape.width * shape.batch * splits
        total += _FOR_SUMMING + elements * _FOR_EACH_ELEMENT_SUMMED
    return total
