"""Launches of the transpose in whole words."""

from ..integers import ceil_div
from ..kernels.words import Matrix, transpose_words
from ..layout import volume
from .arguments import Arguments, integer_bits
from .plan import Launch, Request
from .rearrangement import Loop, Rearrangement

_WORDS = 32  # in a row of a tile: one for each thread of a warp, which trade them by shuffles
_HEIGHT, _LOOPS = 64, 4

# 64 bytes to a thread, and a low occupancy: with more bytes in flight it is slower.
_WARPS_BY_ITEMSIZE, _REGISTERS = {1: 4, 2: 8}, 64


def rows_for_words(problem: Rearrangement) -> Loop | None:
    """The loop along which the source is contiguous, if this is a transpose that words suit."""
    (_, itemsize, _, casts, _), (columns, *others) = problem.buffers[0], problem.loops
    if not problem.is_plain or casts or itemsize > 2:
        return None
    if any(buffer.origin or buffer.alignment < 4 * itemsize for buffer in problem.buffers):
        return None
    if _width(columns.size) < 3 * _WORDS or columns.strides[0] != 1 or columns.strides[1] < 8:
        return None
    if any(loop.strides[1] < 0 for loop in others):
        return None
    contiguous = (loop for loop in others if loop.strides[1] == 1 and loop.size >= 48)
    return next(contiguous, None)


def launch_words(problem: Rearrangement, rows: Loop, request: Request) -> Launch:
    (target, source), (columns, *others) = problem.buffers, problem.loops
    others.remove(rows)
    height = _HEIGHT * (16 if request.interpreted else 1)
    width = _width(columns.size)
    grid = [
        (ceil_div(columns.size, width), 0, width, 0, 0),
        (ceil_div(rows.size, height), height, 0, 0, 0),
        *[(size, 0, 0, strides[1], strides[0]) for size, strides, _ in others],
    ]
    programs, end = grid[0][0] * grid[1][0] * volume(others), problem.end(1)
    bits = integer_bits(
        programs, max(end, problem.end(0)) + 4 * max(*columns.strides, *rows.strides)
    )
    arguments = Arguments(bits, programs, _WARPS_BY_ITEMSIZE[source.itemsize])
    matrix = rows.size, columns.size, width, columns.strides[1], rows.strides[0], end // 4 - 2
    return arguments.launch(
        transpose_words,
        _REGISTERS,
        arguments.pointer(source.slot, f"u{8 * source.itemsize}"),
        arguments.pointer(target.slot, f"u{8 * target.itemsize}"),
        arguments.nest(grid + [(1, 0, 0, 0, 0)] * (-len(grid) % _LOOPS)),
        Matrix(*map(arguments.offset, matrix)),
        height,
        _WORDS,
    )


def _width(columns: int) -> int:
    """Equal tiles keep in step, so the sectors that they share are soon whole."""
    return 4 * ceil_div(columns, 4 * ceil_div(columns, 4 * (_WORDS - 1)))
