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
_FEWEST_THREADS, _ENOUGH_THREADS = 2**13, 2**18
_ENOUGH_PROGRAMS = 1024
_REGISTERS = 64
_WIDTH, _MOST_THREADS, _ACROSS_THREADS, _THREADS, _STAGES, _SPARSEST = 8, 512, 1024, 128, 2, 8
_ENTRIES_FOR_A_TOTAL, _IDLE = 8, 4


class OnChip(NamedTuple):
    entries: Loop
    share: int  # of a row's entries, for one program
    rows: Loops
    repeats: Loop
    banks: Banks
    tile: Tile

    @property
    def owns_rows(self) -> bool:
        return self.share == self.entries.size


def select_on_chip(problem: Indexing) -> OnChip | None:
    """For a sum whose neighbouring terms go to different places, in short rows."""
    along = [loop for loop in problem.loops if not loop.target]
    if len(problem.indices) > 1 or len(along) != 1 or problem.target.dtype not in DTYPES:
        return None
    (entries,), extent = along, problem.extent
    rows = [loop for loop in problem.loops if loop.target]
    in_rows = any(loop.target == 1 and not is_indexed(loop) for loop in rows)
    if in_rows or extent > _MOST_TOTALS or _SPARSEST * entries.size < extent:
        return None
    rows.sort(key=lambda loop: loop.source or loop.target)
    is_across = bool(rows) and 0 < rows[0].source < entries.source
    shared = [loop for loop in rows[is_across:] if not is_indexed(loop)]
    repeats = Loop(1, (0, 0, 0))
    if shared and len(rows) > 1:
        rows.remove(repeats := shared[-1])

    length = next_power_of_two(maximum(extent, _SHORTEST_ROW))
    if is_across or problem.stride > 1:
        count = min(_MOST_TOTALS // length, WARP)
        if count < 8:
            return None  # a warp would use little of each sector
        banks = Banks(count, count, length)
        threads = min(length // _WIDTH, _ACROSS_THREADS // count)
    else:
        busy = min(max(next_power_of_two(entries.size), length // _IDLE), length)
        threads = min(busy // _WIDTH, _MOST_THREADS)
        banks = Banks(max(_THREADS // threads, 1), 1, length)

    # A share of few entries would need as many atomics as they do.
    all_threads = volume(rows) * repeats.size * threads
    shares = min(_ENOUGH_THREADS // all_threads, entries.size // (_ENTRIES_FOR_A_TOTAL * length))
    share = entries.size
    if shares > 1:
        share = ceil_div(share, shares * threads * _WIDTH) * threads * _WIDTH
    if all_threads * max(shares, 1) < _FEWEST_THREADS:
        return None
    height = banks.rows * threads
    stages = _STAGES if repeats.size > 1 else 1
    tile = Tile(height, _WIDTH, height // WARP, registers=_REGISTERS, stages=stages)
    return OnChip(entries, share, tuple(rows), repeats, banks, tile)


def launch_on_chip(
    problem: Indexing, choice: OnChip, initial: Operand, alpha: int | None
) -> Launch:
    """The sums are added to `initial`, which has the target's strides."""
    entries, share, rows, repeats, banks, tile = choice
    rows = tuple([Loop(loop.size, (*loop.strides, 0)) for loop in rows])
    if not choice.owns_rows:
        rows += Loop(entries.size, (*entries.strides, 1)).split(share)[1:]
    blocks = ceil_div(volume(rows), banks.rows)
    each = ceil_div(repeats.size, minimum(ceil_div(_ENOUGH_PROGRAMS, blocks), repeats.size))
    grid = Loop(blocks, (banks.rows, 0)), Loop(ceil_div(repeats.size, each), (0, each))
    spare = tile.height * tile.width
    largest_index = maximum(volume(grid), volume(rows), 2 * entries.size, 2 * repeats.size) + spare
    bits = integer_bits(largest_index, problem.largest_offset(problem.loops))
    arguments = Arguments(bits, volume(grid), tile)

    def along(number: int, loop: Loop, *operands: Operand) -> Along:
        widths = [vector_width(x, number, (loop,), (*choice.rows, repeats)) for x in operands]
        return Along(arguments.offset(loop.strides[number]), gcd(tile.width, *widths))

    return arguments.launch(
        sum_on_chip,
        arguments.pointer(problem.source),
        factor(arguments, problem, alpha),
        arguments.pointer(initial) if choice.owns_rows else None,
        arguments.pointer(problem.target),
        *lookups(arguments, problem),
        arguments.nest(grid, 2),
        arguments.nest(rows, 4),
        Repeats(*map(arguments.offset, (repeats.size, each, repeats.target, repeats.source))),
        *map(arguments.index, (entries.size, share)),
        (
            along(TARGET, Loop(problem.extent, (problem.stride,)), problem.target, initial),
            along(SOURCE, entries, problem.source),
            along(INDEX, entries, problem.indices[0].tensor),
        ),
        banks,
        tile,
        maximum(share, problem.extent) <= spare // banks.rows,
    )
