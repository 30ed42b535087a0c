"""Tile selection for a depthwise convolution: a thread's block, and its channels.

Each rule comes from timing the blocks around it on an H200, for windows of 3 to 31.
"""

from typing import NamedTuple

from ...core.integers import ceil_div, maximum, minimum
from ...core.operand import SECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import WARP, mostly_fills
from .stencils import Dim, Stencil

# Two channels of 16 bits fill a register. With more, blocks must shrink, and were up to 25% slower.
_CHANNELS = 2

# A wider window has one row to a block, since its length alone lets the outputs share their loads.
_WIDEST_FOR_ROWS, _LINE_BYTES = 7, 32
_MOST_STORES = 4  # along such a row. With 16, each to a sector of its own, it took 4 times as long.

# From this length a row that allows no vector has blocks wider than one. They took 30% less time
# in rows of 2,049, and up to 75% more in rows of 7.
_LONG_ROW = 32

# A patch that takes more registers than this is spilled, and took up to 19 times as long.
_MOST_REGISTERS = 192

# With fewer elements for each processor, a pass takes as long as one thread does.
_FEW_ELEMENTS, _REGISTERS_FOR_FEW = 2**13, 48

# A thread of a weight's gradient takes so many blocks to repay adding the threads up, if that
# leaves so many programs for each processor.
_WORTHWHILE_STEPS, _FEWEST_PROGRAMS = 4, 4

# The threads on each processor that a weight's gradient aims for. A program ends by adding up its
# threads, which with more than so many taps outweighs having a full GPU.
_THREADS, _THREADS_FOR_MANY_TAPS, _MANY_TAPS = 2048, 512, 9


class Planes(NamedTuple):
    """This describes the tensor that the blocks divide."""

    elements: int
    itemsize: int
    is_last: bool  # its channels are the fastest dim, or else its columns are
    vector: int  # how many of those one access can move


class Blocking(NamedTuple):
    height: int
    width: int
    channels: int = 1  # of one thread


def select_blocking(
    stencil: Stencil, planes: Planes, sums_weights: bool, device: Device
) -> Blocking:
    channels = int(minimum(planes.vector, _CHANNELS)) if planes.is_last else 1
    is_small = planes.elements < _FEW_ELEMENTS * device.processors
    registers = _REGISTERS_FOR_FEW if is_small else _MOST_REGISTERS
    places = registers // ceil_div(channels * planes.itemsize, 4)
    rows, columns, _ = stencil
    blocks = [_fitted(stencil, *each, places) for each in _shapes(stencil, planes, sums_weights)]
    height, width = min(blocks, key=lambda each: _loads(rows, each[0]) * _loads(columns, each[1]))
    return Blocking(height, width, channels)


def _shapes(stencil: Stencil, planes: Planes, sums_weights: bool) -> list[tuple[int, int]]:
    """Return the heights and widths of the blocks that are quickest where they fit a plane."""
    rows, columns, _ = stencil
    is_line = columns.slide.kernel > _WIDEST_FOR_ROWS
    if planes.is_last:
        return [(1, 14), (1, 8)] if is_line or rows.size == 1 else [(4, 4), (2, 7)]
    if is_line:
        longest = _LINE_BYTES // planes.itemsize
        width = int(minimum(longest, _MOST_STORES * planes.vector))
        return [(longest // width, width)]
    step = 1 if columns.is_inverse else columns.slide.stride
    narrowest = (4 if sums_weights else 2) if columns.size >= _LONG_ROW else 1
    width = int(maximum(minimum(planes.vector, 8 // step), narrowest))
    is_tall = width * step <= 4 and rows.slide.kernel > 1
    return [(height, width) for height in ((8, 7, 4) if is_tall else (4,))]


def _fitted(stencil: Stencil, height: int, width: int, places: int) -> tuple[int, int]:
    """Return the block with whole periods along each dim, and a patch of at most so many places."""
    rows, columns, _ = stencil
    down, across = rows.whole_periods(height), columns.whole_periods(width)
    if rows.places(down) * columns.places(across) <= places or height * width <= 2:
        return down, across
    if height >= width:
        return _fitted(stencil, ceil_div(height, 2), width, places)
    return _fitted(stencil, height, ceil_div(width, 2), places)


def _loads(dim: Dim, length: int) -> int:
    """Return the work along a dim in blocks of this length: their outputs, and their patches."""
    return ceil_div(dim.size, length) * (3 * length + dim.places(length))


def select_channel_lanes(vectors: int, vector_bytes: int) -> int:
    """Return how many neighbouring threads take neighbouring channels in a weight's gradient."""
    lanes = WARP
    while lanes > 1 and not mostly_fills(vectors, lanes):
        if lanes * vector_bytes <= SECTOR_BYTES and 2 * vectors > lanes:
            break
        lanes //= 2
    return lanes


def select_steps(stencil: Stencil, rounds: int, sums: int, threads: int, device: Device) -> int:
    """Return how many blocks a thread takes in a weight's gradient.

    There are so many `sums`, each of so many `rounds` of a program's `threads`.
    """
    resident = _THREADS_FOR_MANY_TAPS if stencil.unrolled_taps > _MANY_TAPS else _THREADS
    wanted = device.processors * resident // (threads * sums)
    worthwhile = minimum(_WORTHWHILE_STEPS, rounds * sums // (_FEWEST_PROGRAMS * device.processors))
    return minimum(maximum(ceil_div(rounds, maximum(wanted, 1)), worthwhile), rounds)
