"""A tiling of windows, as a kernel's argument."""

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div
from ...core.loops import SOURCE, TARGET, Loop, Loops, max_offset, volume
from ...core.tiles import Tiling
from .kernels.walk import Numbering, Walk


def begin_launch(
    tiling: Tiling, coordinates: int, largest_position: int, further_offset: int
) -> tuple[Arguments, Walk]:
    """For a kernel that tracks `coordinates`, and adds up to `further_offset` in the source."""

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
    return arguments, Walk(
        tile,
        Numbering(len(inner) + (not rows_first), len(inner) + rows_first, rows_move),
        arguments.specialised_nest(grid, coordinates)._replace(length=0),  # which nothing reads
        arguments.specialised_nest(rows, coordinates),
        arguments.specialised_nest(columns, coordinates, unit_target=True),
    )
