"""Launches of the transpose in whole words."""

from ..integers import ceil_div
from ..kernels.words import Matrix, transpose_words
from .arguments import Arguments, integer_bits
from .plan import Launch, Request
from .rearrangement import Loop, Rearrangement, turns_of

_WORDS = 32  # in a row of a tile: one for each thread of a warp, which trade them by shuffles
_WIDTH, _HEIGHT = 4 * (_WORDS - 1), 64
_LOOPS = 4

# By element size: the warps, and the fewest columns and rows at which words beat single elements.
_TUNING = {1: (4, 96, 48), 2: (8, 512, 256)}


def rows_for_words(problem: Rearrangement) -> Loop | None:
    """The loop along which the source is contiguous, if this is a transpose that words suit."""
    (_, itemsize, _, casts, _), (columns, *others) = problem.buffers[0], problem.loops
    if not problem.is_plain or casts or itemsize not in _TUNING:
        return None
    if any(buffer.origin or buffer.alignment < 4 * itemsize for buffer in problem.buffers):
        return None
    _, fewest_columns, fewest_rows = _TUNING[itemsize]
    if columns.size < fewest_columns or columns.strides[0] != 1 or columns.strides[1] < 8:
        return None
    if any(loop.strides[1] < 0 for loop in others):
        return None
    contiguous = (loop for loop in others if loop.strides[1] == 1 and loop.size >= fewest_rows)
    return next(contiguous, None)


def launch_words(problem: Rearrangement, rows: Loop, request: Request) -> Launch:
    (target, source), (columns, *others) = problem.buffers, problem.loops
    others.remove(rows)
    height = _HEIGHT * (16 if request.interpreted else 1)
    grid = [
        (ceil_div(columns.size, _WIDTH), 0, _WIDTH, 0, 0),
        (ceil_div(rows.size, height), height, 0, 0, 0),
        *[(size, 0, 0, strides[1], strides[0]) for size, strides, _ in others],
    ]
    programs, end = grid[0][0] * grid[1][0] * turns_of(tuple(others)), problem.end(1)
    bits = integer_bits(
        programs, max(end, problem.end(0)) + 4 * max(*columns.strides, *rows.strides)
    )
    arguments = Arguments(bits, programs, _TUNING[target.itemsize][0])
    matrix = rows.size, columns.size, columns.strides[1], rows.strides[0], end // 4 - 2
    return arguments.launch(
        transpose_words,
        64,
        arguments.pointer(source.slot, f"u{8 * source.itemsize}"),
        arguments.pointer(target.slot, f"u{8 * target.itemsize}"),
        arguments.nest(grid + [(1, 0, 0, 0, 0)] * (-len(grid) % _LOOPS)),
        Matrix(*map(arguments.offset, matrix)),
        height,
        _WORDS,
    )
