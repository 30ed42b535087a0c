"""Tiles for a product of matrices, and into how many parts its inner side is split.

The choice is the quickest by a small model of the busiest multiprocessor, fitted on an H200. There
the loads into shared memory set the pace, more than the tensor cores do.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..integers import ceil_div, next_power_of_two

# Microseconds.
_FOR_EACH_BYTE_LOADED = 0.36 / 2**15
_FOR_EACH_ELEMENT_STORED = 2 / 2**14
_FOR_EACH_BYTE_WAITED = 0.2 / 128  # of depth, by four warps, unless another program fills the time
_FOR_SUMMING, _FOR_EACH_ELEMENT_SUMMED = 1.5, 2.5e-6

_MOST_RESIDENT = 3  # for want of registers
_SHORT_LOOP = 16  # steps
_SMALLEST_SIDE = 16  # that `tl.dot` takes
_HARMLESS_SCRATCH_BYTES = 2**22


class Gpu(NamedTuple):
    processors: int
    shared_bytes: int  # the most that one program may have


class Work(NamedTuple):
    """So many products of (height, depth) by (depth, width)."""

    height: int
    width: int
    depth: int
    products: int
    itemsize: int
    tf32: bool
    in_vectors: bool  # both operands load so
    along_windows: bool  # the inner side runs through them, so each step unravels many rows


class Blocks(NamedTuple):
    height: int
    width: int
    depth: int
    warps: int = 4
    stages: int = 3
    parts: int = 1

    def step_bytes(self, itemsize: int) -> int:
        return (self.height + self.width) * self.depth * itemsize

    def for_interpreter(self, work: Work) -> "Blocks":
        """Its cost is by the step, not by the element."""
        large = _fitted(Blocks(1024, 512, 256), work)
        return large._replace(parts=min(self.parts, 2))


def choose_blocks(work: Work, gpu: Gpu) -> Blocks:
    tiles = [_fitted(each, work) for each in _tiles(work)]
    choices = [
        tile._replace(parts=parts)
        for tile in tiles
        if tile.stages * tile.step_bytes(work.itemsize) <= gpu.shared_bytes
        for parts in _splits(tile, work, gpu)
    ]
    return min(choices, key=lambda blocks: _microseconds(blocks, work, gpu))


def _tiles(work: Work) -> list[Blocks]:
    depth = 128 // work.itemsize  # a line of the cache, and the widest swizzle of shared memory
    if work.tf32 and work.along_windows:
        # The image comes in single elements, but they too go straight to shared memory.
        return [Blocks(128, 128, depth, 8), Blocks(128, 64, depth, 8), Blocks(64, 64, depth)]
    if not work.in_vectors:
        # Each element has an address of its own, and more of them would spill registers.
        return [Blocks(128, 64, depth // 2, 8), Blocks(64, 64, depth // 2)]
    if work.itemsize == 4 and not work.tf32:
        depth //= 2  # without tensor cores a step is unrolled into scalar instructions
    tiles = [Blocks(128, 64, depth), Blocks(64, 128, depth), Blocks(64, 64, depth, stages=4)]
    if work.itemsize == 2 or work.tf32:
        # A short loop is mostly its start and end, which a third resident program helps to hide.
        is_short = work.itemsize == 2 and work.depth <= _SHORT_LOOP * depth
        tiles.append(
            Blocks(128, 128, depth // 2, stages=4) if is_short else Blocks(128, 128, depth)
        )
    if work.itemsize == 2 and work.along_windows and work.height > 128:
        tiles.append(Blocks(256, 128, depth, 8, 4))
    return tiles


def _fitted(tile: Blocks, work: Work) -> Blocks:
    height, width, depth = (
        max(min(side, next_power_of_two(length)), _SMALLEST_SIDE)
        for side, length in zip(tile[:3], work[:3], strict=True)
    )
    # Hopper's asynchronous instruction has 64 rows, and beats the older one even half empty.
    return tile._replace(height=64 if height == 32 else height, width=width, depth=depth)


def _programs(blocks: Blocks, work: Work) -> int:
    tiles = ceil_div(work.height, blocks.height) * ceil_div(work.width, blocks.width)
    return tiles * work.products * blocks.parts


def _splits(tile: Blocks, work: Work, gpu: Gpu) -> Iterator[int]:
    """Those that just fill the GPU some times over, in far less memory than the columns."""
    columns = max(work.height, work.width) * work.depth * work.itemsize * work.products
    part_bytes = work.height * work.width * max(work.itemsize, 4) * work.products
    most = min(
        max(columns // 2, _HARMLESS_SCRATCH_BYTES) // part_bytes, work.depth // tile.depth // 2
    )
    for fills in range(2 * _MOST_RESIDENT + 1):
        yield max(min(fills * gpu.processors // _programs(tile, work), most), 1)


def _microseconds(blocks: Blocks, work: Work, gpu: Gpu) -> float:
    steps, step_bytes = (
        ceil_div(work.depth, blocks.depth * blocks.parts),
        blocks.step_bytes(work.itemsize),
    )
    busy = steps * step_bytes * _FOR_EACH_BYTE_LOADED
    busy += blocks.height * blocks.width * _FOR_EACH_ELEMENT_STORED
    alone = busy + steps * blocks.depth * work.itemsize * _FOR_EACH_BYTE_WAITED * 4 / blocks.warps
    resident = min(gpu.shared_bytes // (blocks.stages * step_bytes), _MOST_RESIDENT)
    rounds, rest = divmod(ceil_div(_programs(blocks, work), gpu.processors), resident)
    total = rounds * max(resident * busy, alone) + (rest and max(rest * busy, alone))
    if blocks.parts > 1:
        elements = work.height * work.width * work.products * blocks.parts
        total += _FOR_SUMMING + elements * _FOR_EACH_ELEMENT_SUMMED
    return total
