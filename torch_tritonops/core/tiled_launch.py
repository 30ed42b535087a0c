"""Operands and their tiling, as the arguments that `device/tiling.py` takes."""

import itertools
from collections.abc import Sequence

from .arguments import Arguments, integer_bits
from .device.addressing import Array, Nest
from .device.tiling import Bounds, Part, ValidRange
from .integers import ceil_div, maximum
from .loops import TARGET, Loop, Loops, max_offset, volume
from .operand import Operand
from .tiles import Tiling


def ends_of(operands: Sequence[Operand], loops: Loops) -> list[int]:
    """Return the offset after each operand's last element."""
    return [each.origin + max_offset(loops, number) + 1 for number, each in enumerate(operands)]


class TiledArguments(Arguments):
    """These are the arguments of a tiled kernel.

    `loops` are those from which the tiling was made, before any was split.
    """

    def __init__(self, operands: Sequence[Operand], loops: Loops, tiling: Tiling) -> None:
        self._operands, self._ends, self._tiling = operands, ends_of(operands, loops), tiling
        tile, height, width = tiling.tile, volume(tiling.rows), volume(tiling.columns)
        down = Loop(ceil_div(height, tile.height), (tile.height, 0))
        across = Loop(ceil_div(width, tile.width), (0, tile.width))
        self._grid = (down, across) if tiling.rows_first else (across, down)
        # A loop that is split inexactly runs past its end, but by less than its own length.
        reach = maximum(*self._ends) * ceil_div(height * width, volume(loops))
        bits = integer_bits(maximum(height + tile.height, width + tile.width), reach)
        super().__init__(bits, down.size * across.size, tile)

    def arrays(self, wraps: Sequence[bool] = ()) -> list[Array]:
        """Return each operand as an array, whose origin is in its part along the columns.

        `wraps` says of each source whether it does.
        """

        def array(number: int, operand: Operand) -> Array:
            pointer, end = self.pointer(operand), self.offset(self._ends[number])
            down = self._part(self._tiling.rows, number, 0)
            across = self._part(self._tiling.columns, number, operand.origin)
            is_wrapping = 0 < number <= len(wraps) and wraps[number - 1]
            return Array(pointer, Bounds(end, down, across, is_wrapping), number)

        return list(itertools.starmap(array, enumerate(self._operands)))

    def nests(self, is_padded: bool = True) -> tuple[Nest, Nest, Nest]:
        """Return the grid, the rows and the columns."""
        _, columns, rows, *_, multiple = self._tiling
        rank = ceil_div(max(len(rows), len(columns)), multiple) * multiple * is_padded
        return (
            self.nest(self._grid, 2),
            self.nest(rows, len(self._operands), rank if rows else 1),
            self.nest(columns, len(self._operands), rank),
        )

    def _part(self, loops: Loops, number: int, origin: int) -> Part:
        ranges = []
        for at, (size, strides, _, valid) in enumerate(loops):
            if strides[number] < 0:
                origin -= (size - 1) * strides[number]
            if valid and number != TARGET:
                ranges.append(ValidRange(at, *map(self.index, valid[number - 1])))
        return Part(self.offset(origin), tuple(ranges))
