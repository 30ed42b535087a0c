"""An elementwise call and its tiling, as a kernel's arguments."""

from collections.abc import Iterator

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, maximum
from ...core.loops import Loop, Loops, coalesce, volume
from ...core.plan import TOO_LARGE, Decline, Launch
from ...core.tiled_launch import TiledArguments, ends_of
from ...core.tiles import Tiling
from .formula import FormulaBuilder
from .in_order_tiles import RANK, Access, Operands, select_in_order
from .kernels.in_order import Rows, elementwise_in_order
from .kernels.in_order_loads import Strided
from .kernels.transposing import Source, elementwise_transposing
from .transposing_tiles import best_load, loads_of

_MOST_ELEMENTS = 2**31 - 2**20  # so that indices, which are slow to divide in 64 bits, fit 32


def launch_in_order(
    operands: Operands, loops: Loops, formula: FormulaBuilder, scale: int
) -> Iterator[Launch]:
    if volume(loops) > _MOST_ELEMENTS:
        for part in _halves(operands, loops):
            yield from launch_in_order(*part, formula, scale)
        return
    tiling = select_in_order(operands, loops, scale)
    tile, columns, rows, size, last_column, serves = tiling
    length = volume(columns)
    row_bytes = [each.itemsize * rows.strides[at] for at, each in enumerate(operands)]
    column_bytes = [x.itemsize * loops[0].strides[at] for at, x in enumerate(operands) if loops]
    places = 2 * size + rows.size * rows.strides[-1]
    reach = maximum(*ends_of(operands, loops), *row_bytes, *column_bytes, places)
    bits = integer_bits(length + tile.width, reach)
    if bits.indices > 32:  # by spare lanes, if every loop is short
        raise Decline(TOO_LARGE)
    arguments = Arguments(bits, ceil_div(length, tile.width), tile)
    target, *sources = [
        Strided(
            arguments.pointer(operand),
            arguments.offset(operand.origin),
            arguments.offset(row_bytes[number]),
            arguments.index(tiling.access(operand, number).value),
        )
        for number, operand in enumerate(operands)
    ]
    copies = arguments.index(rows.size // tile.height) if len(sources) == 1 else 1
    last_tile = arguments.index(last_column // tile.width) if serves is Access.EVERY_OTHER else 0
    rank = ceil_div(len(columns) or 1, RANK) * RANK
    yield arguments.launch(
        elementwise_in_order,
        target,
        tuple(sources),
        formula.build(arguments),
        Rows(arguments.offset(rows.strides[-1]), arguments.offset(size), copies, last_tile),
        arguments.nest_of_quotients(columns, len(operands) + 1, rank),
        tile,
        serves.value,
    )


def _halves(operands: Operands, loops: Loops) -> Iterator[tuple[Operands, Loops]]:
    """Of the slowest loop. If it is long, the second starts as aligned as the first."""
    *inner, (size, strides, _, _) = loops
    first = size // 32 * 16 or size // 2
    for start, count in (0, first), (first, size - first):
        moved = [x.view(*x[:2], start * step) for x, step in zip(operands, strides, strict=True)]
        yield moved, coalesce([*inner, Loop(count, strides)])


def launch_transposing(
    operands: Operands, loops: Loops, tiling: Tiling, formula: FormulaBuilder, scale: int
) -> Launch:
    chosen = [best_load(operands, loops, tiling, at)[1] for at in range(1, len(operands))]
    tiling = tiling.scaled(scale).with_tile(transposed=False)
    arguments = TiledArguments(operands, loops, tiling)
    target, *arrays = arguments.arrays()
    return arguments.launch(
        elementwise_transposing,
        target,
        tuple(map(Source, arrays, map(arguments.index, chosen))),
        formula.build(arguments),
        *arguments.nests(),
        tiling.tile,
        loads_of(tiling.tile, operands),
    )
