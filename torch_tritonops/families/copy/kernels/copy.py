"""The kernel behind strided copies, casts, flips, rolls, padding and concatenation."""

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import Nest
from ....core.device.language import tl, triton
from ....core.device.numbers import converted
from ....core.device.tiling import Array, addresses, corner_of, exist, load_whole, tile_offsets
from ....core.tiles import Tile


@triton.jit
def _filled(fill: tl.tuple, tile: Tile, DTYPE: tl.constexpr) -> tl.tensor:
    """An element that moves as two halves has a word for each."""
    words = tl.where(tl.arange(0, tile.width) % 2 == 0, fill[0], fill[len(fill) - 1]).to(DTYPE)
    return tl.expand_dims(words, 1 if tile.transposed else 0)


@triton.jit(repr=lambda variant: f"tritonops_{variant.constants['NAME']}")
def copy(
    target: Array,
    sources: tl.tuple,
    fill: tl.tuple,
    grid: Nest,
    rows: Nest,
    columns: Nest,
    tile: Tile,
    FUNCTION: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """Write one tile from the sources, and from `fill` where none of them has an element."""
    DTYPE: tl.constexpr = target.pointer.dtype.element_ty
    corner = corner_of(grid)
    if len(sources) == 1 and len(fill) == 0:
        offsets = tile_offsets(corner, (rows, columns), 1, sources[0], tile)
        values = converted(load_whole(sources[0], offsets, tile), DTYPE)
    else:
        values = _filled(fill, tile, DTYPE) if len(fill) else tl.full((), 0, DTYPE)
        for at in tl.static_range(len(sources)):
            offsets = tile_offsets(corner, (rows, columns), at + 1, sources[at], tile)
            pointers, exists = addresses(sources[at], offsets), exist(sources[at], offsets)
            loaded = converted(load_tile(pointers, exists, None, tile), DTYPE)
            values = loaded if at == 0 and len(fill) == 0 else tl.where(exists, loaded, values)
    if FUNCTION is not None:
        values = FUNCTION(values)

    offsets = tile_offsets(corner, (rows, columns), 0, target, tile)
    store_tile(addresses(target, offsets), values, exist(target, offsets), tile)
