"""Loads and stores of a tile, with the thread layout and vector length that the planner chose.

Triton picks both from what it can prove of the addresses, and it can prove little of run-time
strides. A tile is therefore flattened to one line, which leaves one possible order of threads,
and the line carries hints. A hint holds only on an op of the function that gives it: the reshape.
"""

from ..tiles import Tile
from .language import tl, triton


@triton.jit
def load_tile(
    pointers: tl.tensor,
    mask: tl.tensor,
    OTHER: tl.constexpr,
    tile: Tile,
    APART: tl.constexpr = False,
) -> tl.tensor:
    """Load a tile.

    Single elements that are loaded APART keep their order of threads beside loads of vectors.
    """
    LENGTH: tl.constexpr = tile.height * tile.width
    BYTES: tl.constexpr = tile.load_vector * pointers.dtype.element_ty.primitive_bitwidth // 8
    # Accesses of one shape share their layout, so each load that needs its own has another shape.
    if APART and tile.load_vector == 1:
        line, mask = tl.reshape(pointers, [1, 1, LENGTH]), tl.reshape(mask, [1, 1, LENGTH])
    elif tile.transposed:
        line = tl.multiple_of(tl.reshape(pointers, [1, LENGTH]), [1, BYTES])
        line = tl.max_contiguous(line, [1, tile.load_vector])
        mask = tl.max_constancy(tl.reshape(mask, [1, LENGTH]), [1, tile.load_vector])
    else:
        line = tl.multiple_of(tl.reshape(pointers, [LENGTH]), [BYTES])
        line = tl.max_contiguous(line, [tile.load_vector])
        mask = tl.max_constancy(tl.reshape(mask, [LENGTH]), [tile.load_vector])
    return tl.reshape(
        tl.load(line, mask, OTHER, eviction_policy="evict_first" if tile.read_once else ""),
        pointers.shape,
    )


@triton.jit
def store_tile(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor, tile: Tile) -> None:
    """Store a tile. `values` has the shape that `load_tile` gave."""
    LENGTH: tl.constexpr = tile.height * tile.width
    BYTES: tl.constexpr = tile.store_vector * pointers.dtype.element_ty.primitive_bitwidth // 8
    if tile.transposed:
        values = tl.trans(values)
    line = tl.multiple_of(tl.reshape(pointers, [LENGTH]), [BYTES])
    line = tl.max_contiguous(line, [tile.store_vector])
    mask = tl.max_constancy(tl.reshape(mask, [LENGTH]), [tile.store_vector])
    tl.store(line, tl.reshape(values, [LENGTH]), mask)
