"""Tile selection for an implicit GEMM, and for its split-K.

The choice is the quickest by a small model of the busiest multiprocessor, fitted on an H200. There
the loads into shared memory set the pace, more than the tensor cores do.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...core.integers import ceil_div, next_power_of_two
from ...core.plan import Device
from ...core.tiles import Tile

# Microseconds.
_FOR_EACH_BYTE_LOADED = 0.36 / 2**15
_FOR_EACH_ELEMENT_STORED = 2 / 2**14
_FOR_EACH_BYTE_WAITED = 0.2 / 128  # of depth, by four warps, unless another program fills the time
_FOR_SUMMING, _FOR_EACH_ELEMENT_SUMMED = 1.5, 2.5e-6

_MOST_RESIDENT = 3  # for want of registers
_SHORT_LOOP = 16  # steps
_SMALLEST_SIDE = 16  # that `tl.dot` takes
_HARMLESS_WORKSPACE_BYTES = 2**22


class GemmShape(NamedTuple):
    """A batch of (height, depth) by (depth, width)."""

    height: int
    width: int
    depth: int
    batch: int
    itemsize: int
    tf32: bool
    in_vectors: bool  # both operands load so
    along_windows: bool  # the inner side runs through them, so each step unravels many rows


def select_gemm_tile(shape: GemmShape, device: Device) -> tuple[Tile, int]:
    """And its split-K."""
    choices = [
        (tile, splits)
        for tile in [_fitted(shape, *config) for config in _configs(shape)]
        if tile.stages * _step_bytes(tile, shape) <= device.shared_bytes
        for splits in _splits(tile, shape, device)
    ]
    return min(choices, key=lambda choice: _microseconds(choice[0], choice[1], shape, device))


def _configs(shape: GemmShape) -> list[tuple[int, int, int, int, int]]:
    """Height, width, depth, warps and stages."""
    depth = 128 // shape.itemsize  # a line of the cache, and the widest swizzle of shared memory
    if shape.tf32 and shape.along_windows:
        # The image comes in single elements, but they too go straight to shared memory.
        return [(128, 128, depth, 8, 3), (128, 64, depth, 8, 3), (64, 64, depth, 4, 3)]
    if not shape.in_vectors:
        # Each element has an address of its own, and more of them would spill registers.
        return [(128, 64, depth // 2, 8, 3), (64, 64, depth // 2, 4, 3)]
    if shape.itemsize == 4 and not shape.tf32:
        depth //= 2  # without tensor cores a step is unrolled into scalar instructions
    configs = [(128, 64, depth, 4, 3), (64, 128, depth, 4, 3), (64, 64, depth, 4, 4)]
    if shape.itemsize == 2 or shape.tf32:
        # A short loop is mostly its start and end, which a third resident program helps to hide.
        is_short = shape.itemsize == 2 and shape.depth <= _SHORT_LOOP * depth
        configs.append((128, 128, depth // 2, 4, 4) if is_short else (128, 128, depth, 4, 3))
    if shape.itemsize == 2 and shape.along_windows and shape.height > 128:
        configs.append((256, 128, depth, 8, 4))
    return configs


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


def _splits(tile: Tile, shape: GemmShape, device: Device) -> Iterator[int]:
    """Those that just fill the GPU some times over, in far less memory than the columns."""
    columns = max(shape.height, shape.width) * shape.depth * shape.itemsize * shape.batch
    each = shape.height * shape.width * max(shape.itemsize, 4) * shape.batch
    most = min(max(columns // 2, _HARMLESS_WORKSPACE_BYTES) // each, shape.depth // tile.depth // 2)
    for fills in range(2 * _MOST_RESIDENT + 1):
        yield max(min(fills * device.processors // _tiles(tile, shape), most), 1)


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
