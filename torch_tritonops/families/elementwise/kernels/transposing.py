"""The elementwise kernel for inputs whose order is not the target's.

It has the copy kernel's tiles. Each input is loaded along the tile's rows or down its columns, in
vectors or not, as its own strides allow.
"""

from typing import Any, NamedTuple

from ....core.device.access import store_tile
from ....core.device.addressing import Nest
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import Array, addresses, corner_of, exist, load_whole, tile_offsets
from ....core.tiles import Tile
from .evaluate import Formula, evaluate


class Source(NamedTuple):
    array: Array
    load: Any  # which of the kernel's `loads` is its own


@triton.jit
def _load(
    corner: tl.tuple, nests: tl.tuple, NUMBER: tl.constexpr, array: Array, tile: Tile
) -> tl.tensor:
    offsets = tile_offsets(corner, nests, NUMBER, array, tile)
    values = load_whole(array, offsets, tile, APART=True)
    return tl.trans(values) if tile.transposed else values


@triton.jit
def _load_as_told(
    corner: tl.tuple, nests: tl.tuple, NUMBER: tl.constexpr, source: Source, loads: tl.tuple
) -> tl.tensor:
    if source.load == 0:
        values = _load(corner, nests, NUMBER, source.array, loads[0])
    elif source.load == 1:
        values = _load(corner, nests, NUMBER, source.array, loads[1])
    elif source.load == 2:
        values = _load(corner, nests, NUMBER, source.array, loads[2])
    else:
        values = _load(corner, nests, NUMBER, source.array, loads[3])
    return values


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_elementwise_transposing")
def elementwise_transposing(
    target: Array,
    sources: tl.tuple,
    formula: Formula,
    grid: Nest,
    rows: Nest,
    columns: Nest,
    tile: Tile,
    loads: tl.tuple,
) -> None:
    """`loads` are the tile again, once for each way to load it."""
    corner = corner_of(grid)
    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        loaded += (_load_as_told(corner, (rows, columns), at + 1, sources[at], loads),)
    result = evaluate(loaded, formula, target.pointer.dtype.element_ty)
    offsets = tile_offsets(corner, (rows, columns), 0, target, tile)
    store_tile(addresses(target, offsets), result, exist(target, offsets), tile)
