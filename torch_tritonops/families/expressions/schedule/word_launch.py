"""The arguments of the two kernels that rearrange narrow elements inside whole words."""

from ....core.arguments import Arguments, integer_bits
from ....core.dtypes import WORDS
from ....core.integers import ceil_div, maximum
from ....core.loops import SOURCE, TARGET, Loop, in_groups, volume
from ....core.plan import Launch
from ....core.tiles import Tiling
from ..kernels.interleave import interleave
from ..kernels.words import WORDS_IN_A_ROW, Matrix, stored_width, transpose_words
from .copy_problem import Copy


def launch_interleaving(problem: Copy, tiling: Tiling, scale: int) -> Launch:
    (target, source), (planes,), pixels = problem.operands, tiling.columns, tiling.rows
    tile, piece = tiling.tile.scaled(scale, volume(pixels), 1), tiling.tile.load_vector
    loops = in_groups(tuple([Loop(each.size, (each.source,)) for each in pixels]), 1, piece)
    bits = integer_bits(volume(pixels) + tile.height, problem.ends()[SOURCE])
    arguments = Arguments(bits, ceil_div(volume(pixels), tile.height), tile)
    return arguments.launch(
        interleave,
        arguments.pointer(source.pointer_to(WORDS[piece * source.itemsize])),
        arguments.pointer(target.pointer_to(WORDS[4])),
        arguments.nest_of_quotients(loops, 1, ceil_div(len(loops), tiling.rank) * tiling.rank),
        arguments.offset(planes.source // piece),
        8 * source.itemsize,
        tile.height * source.itemsize // 4,
    )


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
