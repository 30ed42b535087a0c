"""Plans for sums into rows that fit a program's shared memory.

Each add there is a retry loop, and a transposed source takes a cache line for every few elements.
"""

from typing import NamedTuple

from ...core.arguments import Arguments, integer_bits
from ...core.dtypes import SHORT_FLOATS
from ...core.integers import ceil_div, gcd, maximum, minimum, next_power_of_two
from ...core.loops import SOURCE, TARGET, Loop, Loops, vector_width, volume
from ...core.operand import SECTOR_BYTES, Operand
from ...core.plan import Launch
from ...core.tiles import WARP, Tile
from .kernels.lookup import Addends
from .kernels.on_chip import Along, Banks, Repeats, Rows, sum_on_chip
from .launch import factor, lookups
from .problem import INDEX, Indexing, is_indexed

_MOST_TOTALS, _SHORTEST_ROW = 8192, 64

# In threads.
_MOST_FOR_A_ROW, _SMALLEST_PROGRAM, _LARGEST_PROGRAM = 512, 128, 1024
_FEWEST_THREADS, _ENOUGH_THREADS = 2**16, 2**18  # of a launch
_REGISTERS = 64

# A thread's elements. Short rows would have too few threads with as many as the others.
_WIDTH, _NARROW_WIDTH, _SHORT_ROW = 8, 4, 256

# Entries for each total, from which atomics queue up. Where rows are strided they do so later.
CROWDED = 4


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
    """Return a tiling for a sum whose neighbouring terms go to different places, if its rows are
    short.
    """
    along = [loop for loop in problem.loops if not loop.target]
    if len(problem.indices) > 1 or len(along) != 1 or problem.target.dtype not in SHORT_FLOATS:
        return None
    (entries,), extent = along, problem.extent
    rows = [loop for loop in problem.loops if loop.target]
    in_rows = any(loop.target == 1 and not is_indexed(loop) for loop in rows)
    if in_rows or extent > _MOST_TOTALS or 2 * entries.size < extent:
        return None
    rows.sort(key=lambda loop: loop.source or loop.target)
    is_transposed = bool(rows) and 0 < rows[0].source < entries.source
    shared = [loop for loop in rows[is_transposed:] if not is_indexed(loop)]
    repeats = Loop(1, (0, 0, 0))
    if shared and len(rows) > 1:
        rows.remove(repeats := shared[-1])

    length, width = next_power_of_two(maximum(extent, _SHORTEST_ROW)), _WIDTH
    is_crowded = entries.size >= CROWDED * extent * (1 + (problem.stride > 1))
    in_vectors = problem.stride == 1 and gcd(entries.size, extent, width) == width
    if not is_crowded and not (in_vectors and 4 * extent >= 3 * length):
        return None
    if is_transposed or problem.stride > 1:
        count = min(_MOST_TOTALS // length, WARP)
        if 4 * count < SECTOR_BYTES:
            return None  # a warp would use little of each sector
        banks = Banks(count, count, length)
        threads = min(length // width, _LARGEST_PROGRAM // count)
    else:
        width = _NARROW_WIDTH if length <= _SHORT_ROW else width
        busy = min(next_power_of_two(maximum(entries.size, _SHORTEST_ROW // 2)), length)
        threads = min(busy // width, _MOST_FOR_A_ROW)
        banks = Banks(max(_SMALLEST_PROGRAM // threads, 1), 1, length)

    # Each share ends in an atomic for each total, and a lone 16-bit one is a retry loop.
    all_threads, share = volume(rows) * repeats.size * threads, entries.size
    shares = min(_ENOUGH_THREADS // all_threads, entries.size // (2 * length))
    if shares > 1 and problem.target.itemsize == 4:
        share = ceil_div(share, shares * threads * width) * threads * width
        all_threads *= shares
    if all_threads < _FEWEST_THREADS:
        return None
    # Loading the next repeat early gains nothing in 16 bits.
    stages = 2 if repeats.size > 1 and problem.target.itemsize == 4 else 1
    height = banks.rows * threads
    tile = Tile(height, width, height // WARP, registers=_REGISTERS, stages=stages)
    return OnChip(entries, share, tuple(rows), repeats, banks, tile)


def launch_on_chip(
    problem: Indexing, choice: OnChip, initial: Operand, alpha: int | None
) -> Launch:
    """Return the launch of a sum in shared memory.

    The sums are added to `initial`, which has the target's strides.
    """
    entries, share, rows, repeats, banks, tile = choice
    rows = tuple([Loop(loop.size, (*loop.strides, 0)) for loop in rows])
    if not choice.owns_rows:
        rows += Loop(entries.size, (*entries.strides, 1)).split(share)[1:]
    blocks = ceil_div(volume(rows), banks.rows)
    groups = minimum(ceil_div(_ENOUGH_THREADS // tile.height, blocks), repeats.size)
    each = ceil_div(repeats.size, groups)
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
        Addends(arguments.pointer(problem.source), factor(arguments, problem, alpha)),
        arguments.pointer(initial) if choice.owns_rows else None,
        arguments.pointer(problem.target),
        *lookups(arguments, problem),
        Rows(
            arguments.nest(grid, 2),
            arguments.nest(rows, 4),
            Repeats(*map(arguments.offset, (repeats.size, each, repeats.target, repeats.source))),
            arguments.index(entries.size),
            arguments.index(share),
            (
                along(TARGET, Loop(problem.extent, (problem.stride,)), problem.target, initial),
                along(SOURCE, entries, problem.source),
                along(INDEX, entries, problem.indices[0].tensor),
            ),
        ),
        banks,
        tile,
        maximum(share, problem.extent) <= spare // banks.rows,
    )
