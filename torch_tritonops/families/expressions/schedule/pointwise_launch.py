"""A pointwise expression and its tiling, as the arguments of a skeleton."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....core.arguments import Arguments, integer_bits
from ....core.device.addressing import Array
from ....core.integers import ceil_div, maximum
from ....core.loops import TARGET, Loop, Loops, coalesce, volume
from ....core.operand import Operand
from ....core.plan import TOO_LARGE, Decline, Launch
from ....core.tiled_launch import TiledArguments, ends_of
from ....core.tiles import Tile, Tiling
from ..kernels.in_order import Rows, in_order
from ..kernels.in_order_loads import Strides
from ..kernels.tiled import Source, Tiles, tiled
from .in_order_tiles import RANK, Operands, select_in_order
from .programs import ProgramBuilder
from .transposing_tiles import best_load, loads_of

_MOST_ELEMENTS = 2**31 - 2**20  # so that indices, which are slow to divide in 64 bits, fit 32


class Work(NamedTuple):
    operands: Operands  # in the dtypes of the kernel's pointers
    loops: Loops
    program: ProgramBuilder
    others: Sequence[Operand]  # further targets, which lie as the first does


def launch_tiled(
    name: str, work: Work, tiling: Tiling, loads: tuple[Tile, ...] = (), chosen: Sequence[int] = ()
) -> Launch:
    """Return a launch of the tiled skeleton.

    With several `loads`, each source is told which has been `chosen` for it.
    """
    operands, loops, program, others = work
    arguments = TiledArguments(operands, loops, tiling)
    target, *arrays = arguments.arrays([each.wraps for each in program.loads])
    ways: list[object] = list(map(arguments.index, chosen))
    ways = ways or [0 if each.is_read else -1 for each in program.loads]
    sources = map(Source, arrays, [each.is_partial for each in program.loads], ways)
    # The place of a valid range is compiled in, so such copies would share few variants anyway.
    nests = arguments.nests(is_padded=not any(loop.valid for loop in loops))
    word = operands[TARGET].dtype if program.is_copy and program.moves_bits else None
    return arguments.launch(
        tiled,
        target,
        tuple([arguments.pointer(program.stored(each)) for each in others]),
        tuple(sources),
        program.build(arguments, True, word),
        Tiles(*nests, tiling.tile, loads),
        name,
    )


def launch_transposing(work: Work, tiling: Tiling, scale: int) -> Launch:
    operands, loops, *_ = work
    chosen = [best_load(operands, loops, tiling, at)[1] for at in range(1, len(operands))]
    tiling = tiling.scaled(scale).with_tile(transposed=False)
    loads = loads_of(tiling.tile, operands)
    return launch_tiled("elementwise_transposing", work, tiling, loads, chosen)


def launch_in_order(work: Work, scale: int) -> Iterator[Launch]:
    operands, loops, program, others = work
    if volume(loops) > _MOST_ELEMENTS:
        for half in _halves(work):
            yield from launch_in_order(half, scale)
        return
    tiling = select_in_order(operands, loops, scale, others)
    tile, columns, rows, size, serves = tiling
    length = volume(columns)
    row_bytes = [each.itemsize * rows.strides[at] for at, each in enumerate(operands)]
    row_bytes += [each.itemsize * rows.strides[TARGET] for each in others]
    column_bytes = [x.itemsize * loops[0].strides[at] for at, x in enumerate(operands) if loops]
    places = 2 * size + rows.size * rows.strides[-1]
    reach = maximum(*ends_of(operands, loops), *row_bytes, *column_bytes, places)
    bits = integer_bits(length + tile.width, reach)
    if bits.indices > 32:  # by spare lanes, if every loop is short
        raise Decline(TOO_LARGE)
    arguments = Arguments(bits, ceil_div(length, tile.width), tile)

    def array(number: int, operand: Operand) -> Array:
        kind = arguments.index(tiling.access(operand, number).value)
        return arguments.array(operand, Strides(arguments.offset(row_bytes[number]), kind), number)

    target, *sources = itertools.starmap(array, enumerate(operands))
    further = [
        arguments.array(program.stored(each), Strides(arguments.offset(step), 0), TARGET)
        for each, step in zip(others, row_bytes[len(operands) :], strict=True)
    ]
    copies = arguments.index(rows.size // tile.height) if len(sources) == 1 else 1
    rank = ceil_div(len(columns) or 1, RANK) * RANK
    yield arguments.launch(
        in_order,
        (target, *further),
        tuple(sources),
        program.build(arguments, False),
        Rows(arguments.offset(rows.strides[-1]), arguments.offset(size), copies),
        arguments.nest_of_quotients(columns, len(operands) + 1, rank),
        tile,
        serves.value,
    )


def _halves(work: Work) -> Iterator[Work]:
    """Halve the slowest loop. If it is long, the second half starts as aligned as the first."""
    *inner, (size, strides, _, _) = work.loops
    first = size // 32 * 16 or size // 2
    for start, count in (0, first), (first, size - first):
        pairs = zip(work.operands, strides, strict=True)
        moved = [each.view(each.sizes, each.strides, start * step) for each, step in pairs]
        others = [x.view(x.sizes, x.strides, start * strides[TARGET]) for x in work.others]
        yield work._replace(
            operands=moved, others=others, loops=coalesce([*inner, Loop(count, strides)])
        )
