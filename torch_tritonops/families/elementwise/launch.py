"""An elementwise call and its tiling, as a kernel's arguments."""

from collections.abc import Callable, Iterator

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, maximum
from ...core.loops import Loop, Loops, coalesce, volume
from ...core.plan import Launch
from ...core.tiled_launch import TiledArguments, ends_of
from ...core.tiles import Tiling
from .kernels.evaluate import Formula
from .kernels.line import Strided, elementwise_line
from .kernels.transposing import Source, elementwise_transposing
from .tiles import Operands, access_in_a_line, best_load, line_tile, loads_of

MakeFormula = Callable[[Arguments], Formula]

_LONGEST_LINE = 2**31 - 2**20  # so that indices, which are slow to divide in 64 bits, fit 32
_LINE_RANK = 4


def launch_lines(
    operands: Operands, loops: Loops, formula: MakeFormula, scale: int
) -> Iterator[Launch]:
    length = volume(loops)
    if length > _LONGEST_LINE:
        for part in _halves(operands, loops):
            yield from launch_lines(*part, formula, scale)
        return
    tile = line_tile(operands).scaled(scale, 1, length)
    bits = integer_bits(length + tile.width, maximum(*ends_of(operands, loops)))
    arguments = Arguments(bits, ceil_div(length, tile.width), tile)
    target, *sources = [
        Strided(
            arguments.pointer(operand),
            arguments.offset(operand.origin),
            arguments.index(int(access_in_a_line(operand, number, loops, tile.store_vector))),
        )
        for number, operand in enumerate(operands)
    ]
    nest = arguments.nest_of_quotients(
        loops, len(operands), ceil_div(len(loops) or 1, _LINE_RANK) * _LINE_RANK
    )
    yield arguments.launch(elementwise_line, target, tuple(sources), formula(arguments), nest, tile)


def _halves(operands: Operands, loops: Loops) -> Iterator[tuple[Operands, Loops]]:
    """Of the slowest loop. If it is long, the second starts as aligned as the first."""
    *inner, (size, strides, _, _) = loops
    first = size // 32 * 16 or size // 2
    for start, count in (0, first), (first, size - first):
        moved = [x.view(*x[:2], start * step) for x, step in zip(operands, strides, strict=True)]
        yield moved, coalesce([*inner, Loop(count, strides)])


def launch_transposing(
    operands: Operands, loops: Loops, tiling: Tiling, formula: MakeFormula, scale: int
) -> Launch:
    chosen = [best_load(operands, loops, tiling, at)[1] for at in range(1, len(operands))]
    tiling = tiling.scaled(scale).with_tile(transposed=False)
    arguments = TiledArguments(operands, loops, tiling)
    target, *arrays = arguments.arrays()
    return arguments.launch(
        elementwise_transposing,
        target,
        tuple(map(Source, arrays, map(arguments.index, chosen))),
        formula(arguments),
        *arguments.nests(),
        tiling.tile,
        loads_of(tiling.tile, operands),
    )
