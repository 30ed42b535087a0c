"""Plans for sums into rows that fit a program's shared memory."""

from typing import NamedTuple

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, gcd, maximum, minimum, next_power_of_two
from ...core.loops import SOURCE, TARGET, Loop, Loops, vector_width, volume
from ...core.operand import Operand
from ...core.plan import Launch
from ...core.tiles import WARP, Tile
from .kernels.on_chip import Along, Banks, Repeats, sum_on_chip
from .launch import factor, lookups
from .problem import INDEX, Indexing, is_indexed

DTYPES = torch.float16, torch.bfloat16, torch.float32

_MOST_TOTALS, _SHORTEST_ROW = 8192, 64
_FEWEST_PROGRAMS, _ENOUGH_PROGRAMS = 128, 1024
_REGISTERS = 64
_WIDTH, _WARPS, _STEPS, _INTERLEAVED, _TOTALS = 8, 16, 1, 32, 8192


class OnChip(NamedTuple):
    entries: Loop
    rows: Loops
    repeats: Loop
    banks: Banks
    tile: Tile


def select_on_chip(problem: Indexing) -> OnChip | None:
    """For a sum whose neighbouring terms go to different places, in each of many rows."""
    along = [loop for loop in problem.loops if not loop.target]
    if len(problem.indices) > 1 or len(along) != 1 or problem.target.dtype not in DTYPES:
        return None
    (entries,), extent = along, problem.extent
    rows = [loop for loop in problem.loops if loop.target]
    in_rows = any(loop.target == 1 and not is_indexed(loop) for loop in rows)
    if not rows or in_rows or extent > _MOST_TOTALS or 8 * entries.size < extent:
        return None
    rows.sort(key=lambda loop: loop.source or loop.target)
    is_across = 0 < rows[0].source < entries.source
    shared = [loop for loop in rows[is_across:] if not is_indexed(loop)]
    repeats = Loop(1, (0, 0, 0))
    if shared and len(rows) > 1:
        rows.remove(repeats := shared[-1])

    length = next_power_of_two(maximum(extent, _SHORTEST_ROW))
    count = min(max((_MOST_TOTALS if is_across else _TOTALS) // length, 1), WARP)
    if (is_across or problem.stride > 1) and count < 8:
        return None  # a warp would use little of each sector
    if ceil_div(volume(rows), count) * repeats.size < _FEWEST_PROGRAMS:
        return None
    warps = min(count * length // _WIDTH // WARP, _WARPS)
    height = min(WARP * warps * _STEPS, count * length // _WIDTH)
    banks = Banks(count, count if is_across else min(count, _INTERLEAVED), length)
    return OnChip(
        entries, tuple(rows), repeats, banks, Tile(height, _WIDTH, warps, registers=_REGISTERS)
    )


def launch_on_chip(
    problem: Indexing, choice: OnChip, initial: Operand, alpha: int | None
) -> Launch:
    """The sums are added to `initial`, which has the target's strides."""
    entries, rows, repeats, banks, tile = choice
    blocks = ceil_div(volume(rows), banks.rows)
    share = ceil_div(repeats.size, minimum(ceil_div(_ENOUGH_PROGRAMS, blocks), repeats.size))
    grid = Loop(blocks, (banks.rows, 0)), Loop(ceil_div(repeats.size, share), (0, share))
    spare = tile.height * tile.width
    largest_index = maximum(volume(grid), volume(rows), entries.size, 2 * repeats.size) + spare
    bits = integer_bits(largest_index, problem.largest_offset(problem.loops))
    arguments = Arguments(bits, volume(grid), tile)

    def along(number: int, loop: Loop, *operands: Operand) -> Along:
        widths = [vector_width(each, number, (loop,), (*rows, repeats)) for each in operands]
        return Along(arguments.offset(loop.strides[number]), gcd(tile.width, *widths))

    return arguments.launch(
        sum_on_chip,
        arguments.pointer(problem.source),
        factor(arguments, problem, alpha),
        arguments.pointer(initial),
        arguments.pointer(problem.target),
        *lookups(arguments, problem),
        arguments.nest(grid, 2),
        arguments.nest(rows, 3),
        Repeats(*map(arguments.offset, (repeats.size, share, repeats.target, repeats.source))),
        arguments.index(entries.size),
        (
            along(TARGET, Loop(problem.extent, (problem.stride,)), problem.target, initial),
            along(SOURCE, entries, problem.source),
            along(INDEX, entries, problem.indices[0].tensor),
        ),
        banks,
        tile,
    )
