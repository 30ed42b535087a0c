"""The skeleton whose tile has a nest of loops along each side: a line, rows, or a transpose.

It serves copies, flips, rolls, padding and concatenation, and elementwise ops whose inputs do not
lie in the target's order.
"""

from typing import Any, NamedTuple

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import Array, Nest
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import addresses, corner_of, exist, load_whole, tile_offsets
from ....core.tiles import Tile
from .evaluator import Program, run


class Source(NamedTuple):
    array: Array
    is_partial: bool  # it has a valid range, outside of which it has no element
    load: Any = 0  # which of the kernel's `loads` is its own, or -1 if it is not read


class Tiles(NamedTuple):
    """With `loads`, each source is read by the one of those four tiles that suits its strides."""

    grid: Nest
    rows: Nest
    columns: Nest
    tile: Tile
    loads: tuple[Tile, ...]


@triton.jit
def _load_by(corner: tl.tuple, tiles: Tiles, array: Array, tile: Tile) -> tl.tensor:
    offsets = tile_offsets(corner, (tiles.rows, tiles.columns), array, tile)
    values = load_whole(array, offsets, tile, APART=True)
    return tl.trans(values) if tile.transposed else values


@triton.jit
def _load_as_told(corner: tl.tuple, tiles: Tiles, source: Source) -> tl.tensor:
    if source.load == 0:
        values = _load_by(corner, tiles, source.array, tiles.loads[0])
    elif source.load == 1:
        values = _load_by(corner, tiles, source.array, tiles.loads[1])
    elif source.load == 2:
        values = _load_by(corner, tiles, source.array, tiles.loads[2])
    else:
        values = _load_by(corner, tiles, source.array, tiles.loads[3])
    return values


@triton.jit
def _load(corner: tl.tuple, tiles: Tiles, source: Source) -> tl.tuple:
    """Return a source's values, and for a partial one also which of them it has."""
    if len(tiles.loads) > 0:
        loaded = (_load_as_told(corner, tiles, source),)
    else:
        offsets = tile_offsets(corner, (tiles.rows, tiles.columns), source.array, tiles.tile)
        if source.load < 0:
            exists = exist(source.array, offsets)
            loaded = tl.zeros(exists.shape, source.array.pointer.dtype.element_ty), exists  # type: ignore[assignment]
        elif source.is_partial:
            exists = exist(source.array, offsets)
            loaded = load_tile(addresses(source.array, offsets), exists, None, tiles.tile), exists  # type: ignore[assignment]
        else:
            loaded = (load_whole(source.array, offsets, tiles.tile),)
    return loaded


@triton.jit
def _odd_columns(tile: Tile) -> tl.tensor:
    return tl.expand_dims(tl.arange(0, tile.width) % 2 == 1, 1 if tile.transposed else 0)


@rounds_as_written
@triton.jit(repr=lambda variant: f"tritonops_{variant.constants['NAME']}")
def tiled(
    target: Array,
    others: tl.tuple,
    sources: tl.tuple,
    program: Program,
    tiles: Tiles,
    NAME: tl.constexpr,
) -> None:
    """Write one tile of the target, and of the `others`, which are pointers to tensors like it.

    After the sources, the program is told which columns are odd. An element of 16 bytes moves as
    two halves, and each needs its own word of a padding.
    """
    corner = corner_of(tiles.grid)
    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        loaded += _load(corner, tiles, sources[at])
    results = run(program, loaded + (_odd_columns(tiles.tile),), loaded[0].shape)

    offsets = tile_offsets(corner, (tiles.rows, tiles.columns), target, tiles.tile)
    exists = exist(target, offsets)
    store_tile(addresses(target, offsets), results[0], exists, tiles.tile)
    for at in tl.static_range(len(others)):
        store_tile(others[at] + offsets.kept + offsets.visited, results[at + 1], exists, tiles.tile)
