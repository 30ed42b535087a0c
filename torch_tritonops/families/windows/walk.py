"""A tiling of windows, as a kernel's argument."""

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div
from ...core.loops import SOURCE, TARGET, Loop, Loops, max_offset, volume
from ...core.tiles import WARP, Tiling
from .kernels.walk import Numbering, Walk

# The lanes that a thread must visit to repay a table. Stores that need positions repay it sooner.
_VISITS, _VISITS_WITH_POSITIONS = 16, 8


def begin_launch(
    tiling: Tiling,
    coordinates: int,
    largest_position: int,
    further_offset: int,
    is_fold: bool = False,
) -> tuple[Arguments, Walk]:
    """Begin the arguments of a kernel that tracks `coordinates`, and adds up to `further_offset` in
    the source.
    """

    def tiles_along(axis: Loops, side: int) -> Loop:
        is_fixed = all(loop.fixed for loop in axis)
        return Loop(ceil_div(volume(axis), side), (0,) * (2 + coordinates), is_fixed)

    (tile, columns, rows, _, inner, outer, rows_first, _), loops = tiling, tiling.loops
    across, down = tiles_along(columns, tile.width), tiles_along(rows, tile.height)
    grid = inner + ((down, across) if rows_first else (across, down)) + outer
    # Lanes that do not exist may overflow: they are masked.
    index = max(volume(columns) + tile.width, volume(rows) + tile.height, largest_position)
    offset = max(max_offset(loops, TARGET), max_offset(loops, SOURCE) + further_offset)
    arguments = Arguments(integer_bits(index, offset), volume(grid), tile)
    rows_move = any(any(loop.positions) for loop in rows)
    # A fold finds its loads by their terms.
    tables = 0 if is_fold else _tables(tiling, SOURCE, True), _tables(tiling, TARGET, is_fold)
    return arguments, Walk(
        tile,
        Numbering(len(inner) + (not rows_first), len(inner) + rows_first, rows_move, *tables),
        arguments.specialised_nest(grid, coordinates)._replace(length=0),  # which nothing reads
        arguments.specialised_nest(rows, coordinates),
        arguments.specialised_nest(columns, coordinates, unit_target=True),
    )


def _tables(tiling: Tiling, operand: int, needs_positions: bool) -> int:
    """Return the parts of a transposed tile's slower axis that are worth looking up, as bits."""
    tile = tiling.tile
    if operand == SOURCE:
        axis, side, vector, fewest = tiling.columns, tile.width, tile.load_vector, _VISITS
    else:
        fewest = _VISITS_WITH_POSITIONS if needs_positions else _VISITS
        axis, side, vector = tiling.rows, tile.height, tile.store_vector
    if not tile.transposed or len(axis) < 2 or side < WARP or all(loop.fixed for loop in axis):
        return 0
    if tile.height * tile.width < fewest * WARP * tile.warps * vector:
        return 0
    parts = [operand, *range(2, len(axis[0].strides) * needs_positions)]
    return sum([1 << at for at in parts if at == operand or any(loop.strides[at] for loop in axis)])
