"""The tiles that the copy kernel is compiled for. They are few, so that any copy shares them."""

import functools
from collections.abc import Callable

from ....core.operand import VECTOR_BYTES
from ....core.tiles import Tile

# Height, width, warps, and the elements in a load and in a store, by element size and best first.
# A thread moves 64 bytes or 32 elements. Rows are long where stores are narrow, since a row that
# starts inside a sector ends in a partial write.
_Row = tuple[int, int, int, int, int]
_TRANSPOSED: dict[int, tuple[_Row, ...]] = {
    1: (
        (128, 128, 8, 16, 16),
        (128, 128, 8, 4, 4),
        (128, 64, 4, 16, 1),
        (32, 128, 4, 1, 16),
        (64, 128, 8, 1, 4),
        (64, 128, 8, 1, 1),
    ),
    2: (
        (64, 128, 8, 8, 8),
        (64, 128, 8, 2, 8),
        (64, 128, 8, 2, 2),
        (32, 128, 4, 1, 8),
        (32, 128, 4, 1, 2),
        (64, 128, 8, 2, 1),
        (32, 128, 4, 1, 1),
    ),
    4: ((64, 64, 8, 4, 4), (32, 64, 4, 1, 4), (32, 128, 8, 1, 1)),
    8: ((32, 32, 4, 1, 1),),
}
# A thread works out its columns once for all the rows. Its stores stay within 4 bytes, because
# wider ones spread the threads of a load over more cache lines.
_IN_ORDER: dict[int, tuple[_Row, ...]] = {
    1: ((8, 512, 4, 1, 4), (8, 512, 4, 1, 1)),
    2: ((16, 256, 4, 1, 2), (16, 256, 4, 1, 1)),
    4: ((8, 256, 4, 1, 1),),
    8: ((8, 128, 4, 1, 1),),
}

Itemsizes = tuple[int, int]
"""The widest source's and the target's."""

Configs = Callable[[Itemsizes, bool], tuple[Tile, ...]]
"""A kernel's tiles, transposed or not, the best first."""


@functools.cache
def tile_configs(itemsizes: Itemsizes, transposed: bool) -> tuple[Tile, ...]:
    table = _TRANSPOSED if transposed else _IN_ORDER
    rows = table[max(min(itemsizes), max(itemsizes) // 2)]
    return tuple([_tile(itemsizes, transposed, *row) for row in rows])


@functools.cache
def narrow_tile(itemsizes: Itemsizes, side: int, is_width: bool) -> Tile:
    """Return the tile for a transpose to or from 2 or 4 interleaved planes, whose vectors span
    several pixels.
    """
    length = 8192 // max(itemsizes) // side
    sides = (length, side) if is_width else (side, length)
    return _tile(itemsizes, True, *sides, 4, VECTOR_BYTES, VECTOR_BYTES)


def line_tile(itemsize: int, load: int, store: int, small: bool) -> Tile:
    """Return a tile of one row.

    A thread loads about 32 bytes. In a small copy it loads once, and ends sooner.
    """
    accesses = 1 if small else min(2 * VECTOR_BYTES // (load * itemsize), 8)
    return Tile(1, 128 * load * accesses, 4, False, load, store)


def _tile(
    itemsizes: Itemsizes, transposed: bool, height: int, width: int, warps: int, *vectors: int
) -> Tile:
    load, store = (
        min(vector, VECTOR_BYTES // size) for vector, size in zip(vectors, itemsizes, strict=True)
    )
    # Given an allowance of registers, the assembler issues all of a thread's loads at once.
    registers = 64 if height * width // (32 * warps * load) > 4 else 0
    return Tile(height, width, warps, transposed, load, store, registers=registers)
