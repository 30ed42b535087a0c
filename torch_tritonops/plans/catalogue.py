"""The tiles that the copy kernel is compiled for. They are few, so that any copy shares them."""

import functools

from ..integers import next_power_of_two
from ..kernels.addressing import Tile
from ..layout import VECTOR_BYTES
from .blocking import Shape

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


@functools.cache
def tile_shapes(itemsizes: Itemsizes, transposed: bool) -> tuple[Shape, ...]:
    table = _TRANSPOSED if transposed else _IN_ORDER
    rows = table[max(min(itemsizes), max(itemsizes) // 2)]
    return tuple([_shape(itemsizes, transposed, *row) for row in rows])


@functools.cache
def narrow_shape(itemsizes: Itemsizes, side: int, is_width: bool) -> Shape:
    """A transpose to or from 2 or 4 interleaved planes, whose vectors span several pixels."""
    length = 8192 // max(itemsizes) // side
    sides = (length, side) if is_width else (side, length)
    return _shape(itemsizes, True, *sides, 4, VECTOR_BYTES, VECTOR_BYTES)


@functools.cache
def line_shape(itemsizes: Itemsizes, load: int, store: int, loops: int, small: bool) -> Shape:
    """One row. A thread loads about 32 bytes. In a small copy it loads once, and ends sooner."""
    accesses = 1 if small else min(2 * VECTOR_BYTES // (load * itemsizes[0]), 8)
    return Shape(Tile(1, 128 * load * accesses, False, load, store), 4, None, loops)


def lowered(shape: Shape, rows: int) -> Shape:
    """For a few planes that lie interleaved in the source, as an image's colours do."""
    height = max(next_power_of_two(rows), 4)
    if height >= shape.tile.height:
        return shape
    return shape._replace(tile=shape.tile._replace(height=height))


def _shape(
    itemsizes: Itemsizes, transposed: bool, height: int, width: int, warps: int, *vectors: int
) -> Shape:
    load, store = (
        min(vector, VECTOR_BYTES // size) for vector, size in zip(vectors, itemsizes, strict=True)
    )
    loads = height * width // (32 * warps * load)
    # Given an allowance of registers, the assembler issues all of a thread's loads at once. Single
    # elements are bound by instructions, so they get a variant with fewer loops to unravel.
    loops = 3 if load == 1 and itemsizes[0] < 8 else 6
    return Shape(
        Tile(height, width, transposed, load, store), warps, 64 if loads > 4 else None, loops
    )
