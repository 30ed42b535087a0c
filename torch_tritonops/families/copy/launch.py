"""A copy and its tiling, as a kernel's arguments."""

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, maximum
from ...core.loops import SOURCE, TARGET, Loop, Loops, volume
from ...core.plan import Launch
from ...core.tiles import Tiling
from .kernels.copy import Array, Part, ValidRange, copy
from .kernels.words import WORDS_IN_A_ROW, Matrix, stored_width, transpose_words
from .problem import Copy


def launch_tiles(problem: Copy, tiling: Tiling, scale: int) -> Launch:
    tile, columns, rows, *_ = tiling.scaled(scale)
    operands, ends = problem.operands, problem.ends()
    if len(operands) > 2:
        tile = tile._replace(registers=2 * tile.registers)
    height, width = volume(rows), volume(columns)
    down = Loop(ceil_div(height, tile.height), (tile.height, 0))
    across = Loop(ceil_div(width, tile.width), (0, tile.width))
    # A loop that is split inexactly runs past its end, but by less than its own length.
    overrun = ceil_div(height * width, volume(problem.loops))
    bits = integer_bits(maximum(height + tile.height, width + tile.width), maximum(*ends) * overrun)
    arguments = Arguments(bits, down.size * across.size, tile)

    target, *sources = [
        Array(
            arguments.pointer(operand),
            arguments.offset(ends[number]),
            _part(arguments, rows, number, 0),
            _part(arguments, columns, number, operand.origin),
            problem.wraps,
        )
        for number, operand in enumerate(operands)
    ]
    # The place of a valid range is compiled in, so such copies would share few variants anyway.
    rank = ceil_div(max(len(rows), len(columns)), tiling.rank) * tiling.rank * problem.is_plain
    return arguments.launch(
        copy,
        target,
        tuple(sources),
        tuple(map(arguments.scalar, problem.fill)),
        arguments.nest((down, across) if tiling.rows_first else (across, down), 2),
        arguments.nest(rows, len(operands), rank if rows else 1),
        arguments.nest(columns, len(operands), rank),
        tile,
        problem.name,
    )


def _part(arguments: Arguments, loops: Loops, number: int, origin: int) -> Part:
    ranges = []
    for at, (size, strides, _, valid) in enumerate(loops):
        if strides[number] < 0:
            origin -= (size - 1) * strides[number]
        if valid and number != TARGET:
            ranges.append(ValidRange(at, *map(arguments.index, valid[number - 1])))
    return Part(arguments.offset(origin), tuple(ranges))


def launch_words(problem: Copy, tiling: Tiling, scale: int) -> Launch:
    (columns,), (rows,), ends = tiling.columns, tiling.rows, problem.ends()
    tile, width = tiling.tile.scaled(scale, rows.size, 1), stored_width(columns.size)
    grid = [
        Loop(ceil_div(columns.size, width), (0, width, 0, 0)),
        Loop(ceil_div(rows.size, tile.height), (tile.height, 0, 0, 0)),
        *[Loop(loop.size, (0, 0, loop.source, loop.target)) for loop in tiling.outer],
    ]
    bits = integer_bits(volume(grid), maximum(*ends) + 4 * maximum(*columns.strides, *rows.strides))
    arguments = Arguments(bits, volume(grid), tile)
    matrix = rows.size, columns.size, width, columns.source, rows.target, ends[SOURCE] // 4 - 2
    return arguments.launch(
        transpose_words,
        arguments.pointer(problem.operands[SOURCE]),
        arguments.pointer(problem.operands[TARGET]),
        arguments.nest(grid, 4, ceil_div(len(grid), tiling.rank) * tiling.rank),
        Matrix(*map(arguments.offset, matrix)),
        tile.height,
        WORDS_IN_A_ROW,
    )
