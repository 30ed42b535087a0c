"""A copy's loops as tiles, and the launch of the copy kernel on them."""

from typing import NamedTuple

from ..integers import ceil_div
from ..kernels.addressing import Nest, Tile
from ..kernels.copy import Array, Cut, Part, copy
from ..layout import LINE_BYTES, WIDEST_ELEMENT, volume
from ..shapes import tile_sizes
from .arguments import Arguments, integer_bits
from .plan import Launch
from .rearrangement import Loops, Rearrangement
from .tiling import INTERPRETER_TILE

# Fewer bytes crowd nothing out of L2, and do not deserve another variant.
_WORTH_EVICTING = 2**22


class Shape(NamedTuple):
    """A nest's length is compiled in, so idle loops make it a multiple of `loops`."""

    tile: Tile
    warps: int
    registers: int | None
    loops: int


class Blocking(NamedTuple):
    """A copy's loops, dealt between the columns and the rows of its tiles."""

    columns: Loops
    rows: Loops
    shape: Shape

    def for_interpreter(self) -> "Blocking":
        """The same work in as few programs as can be."""
        tile = self.shape.tile
        height, width = tile_sizes(INTERPRETER_TILE, volume(self.rows), volume(self.columns))
        tile = tile._replace(height=max(height, min(tile.height, tile.load_vector)), width=width)
        return self._replace(shape=self.shape._replace(tile=tile))


def launch_blocks(problem: Rearrangement, blocking: Blocking) -> Launch:
    columns, rows, (tile, warps, registers, multiple) = blocking
    height, width = volume(rows) + tile.height, volume(columns) + tile.width
    down = (height - 1) // tile.height, tile.height, 0
    across = (width - 1) // tile.width, 0, tile.width
    ends = list(map(problem.end, range(len(problem.buffers))))
    # A split loop may run past its end, but by less than its own length.
    bits = integer_bits(max(height, width), max(ends) * _overrun(problem, blocking))
    arguments = Arguments(bits, down[0] * across[0], warps)

    arrays = []
    for number, (slot, itemsize, _, element, origin) in enumerate(problem.buffers):
        # Elements move as integers of their width: exact for any bit pattern, and one compile
        # serves every dtype of that width.
        pointer = arguments.pointer(slot, element or f"u{8 * itemsize}")
        parts = _part(arguments, rows, number, 0), _part(arguments, columns, number, origin)
        arrays.append(Array(pointer, arguments.offset(ends[number]), *parts, problem.wraps))
    fill = [
        arguments.word(
            int.from_bytes(problem.fill[at : at + WIDEST_ELEMENT], "little", signed=True)
        )
        for at in range(0, len(problem.fill), WIDEST_ELEMENT)
    ]
    # Neighbouring programs share the sectors at their tiles' edges, which then wait less in L2.
    # Those of the target matter more, unless a few tiles span the source's rows.
    rows_first = down[0] <= 16 and bool(rows) and abs(columns[0].strides[1]) > 1
    # A cut's place is compiled in, so such copies would share few variants anyway.
    loops = ceil_div(max(len(rows), len(columns)), multiple) * multiple * problem.is_plain
    return arguments.launch(
        copy,
        registers and registers * min(len(arrays) - 1, 2),
        arrays[0],
        tuple(arrays[1:]),
        tuple(fill),
        arguments.nest((down, across) if rows_first else (across, down)),
        _nest(arguments, rows, len(arrays), loops if rows else 1),
        _nest(arguments, columns, len(arrays), loops),
        tile._replace(read_once=_reads_once(problem, blocking)),
        problem.name,
    )


def _reads_once(problem: Rearrangement, blocking: Blocking) -> bool:
    """Whether no other load needs a load's cache lines, which may then make room for the result."""
    tile, loops = blocking.shape.tile, problem.loops
    if not problem.is_plain or tile.height > 1 or tile.load_vector == 1:
        return False
    itemsize = problem.buffers[1].itemsize
    is_long = loops[0].size * itemsize >= LINE_BYTES and volume(loops) * itemsize >= _WORTH_EVICTING
    return is_long and volume(loops) <= problem.end(1) and all(loop.strides[1] for loop in loops)


def _overrun(problem: Rearrangement, blocking: Blocking) -> int:
    """At least how many times as far the blocking reaches as its arrays, by an inexact split."""
    return ceil_div(volume(blocking.rows + blocking.columns), volume(problem.loops))


def _part(arguments: Arguments, loops: Loops, array: int, origin: int) -> Part:
    cuts = []
    for at, (size, strides, own) in enumerate(loops):
        if strides[array] < 0:
            origin -= (size - 1) * strides[array]
        if own and array:
            cuts.append(Cut(at, *map(arguments.index, own[array - 1])))
    return Part(arguments.offset(origin), tuple(cuts))


def _nest(arguments: Arguments, loops: Loops, arrays: int, fewest: int) -> Nest:
    idle = [(1, *[0] * arrays)] * ((fewest or 1) - len(loops))
    return arguments.nest([(size, *strides) for size, strides, _ in loops] + idle)
