"""An indexed move and its tiling, as a kernel's arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.device.addressing import Bits
from ...core.device.indices import Lookup
from ...core.integers import ceil_div
from ...core.loops import Loop, volume
from ...core.plan import Launch
from ...core.tiles import Tile, Tiling
from ...core.variant import Passed
from .kernels import gather_scatter as kernels
from .problem import INDEX, Indexing, is_indexed
from .tiles import ENOUGH_PROGRAMS

_ROWS_FOR_AN_INDEX = 4

_BITS_OF_ONE = {torch.float64: 0x3FF << 52, torch.int32: 1, torch.int64: 1}


class Value(NamedTuple):
    """This is an element's bits, repeated over an int64; or else the number of a scalar word."""

    word: int
    is_scalar: bool = False


def lookups(arguments: Arguments, problem: Indexing) -> tuple[Lookup, ...]:
    return tuple(
        Lookup(
            arguments.pointer(tensor),
            arguments.offset(extent),
            arguments.offset(stride),
            arguments.offset(extent * problem.wraps),
            is_mask,
        )
        for tensor, extent, stride, is_mask in problem.indices
    )


def factor(arguments: Arguments, problem: Indexing, alpha: int | None) -> Passed:
    """Pass what scales a sum's source, in the accumulator's type: the scalar word `alpha`, or else
    1.
    """
    if alpha is None:
        return arguments.word(_BITS_OF_ONE.get(problem.source.dtype, 0x7F << 23))
    return arguments.scalar(alpha)


def bits_for(problem: Indexing, tiling: Tiling, largest_offset: int = 0, spare: int = 1) -> Bits:
    """Return the widths of a launch's indices and offsets.

    So many programs may be `spare`, wholly or in part.
    """
    largest_offset = max(problem.largest_offset(problem.loops), largest_offset)
    largest_offset = max(problem.largest_offset(tiling.rows), largest_offset)
    return integer_bits(volume(tiling.rows) + spare * tiling.tile.height, largest_offset)


def launch_move(kernel: Any, problem: Indexing, tiling: Tiling, *constants: Any) -> Launch:
    """Return a launch of a kernel that takes the source, and then any `constants`."""
    return _launch(kernel, problem, tiling, lambda each: [each.pointer(problem.source), *constants])


def launch_value(problem: Indexing, tiling: Tiling, value: Value) -> Launch:
    def words(arguments: Arguments) -> list[Any]:
        if value.is_scalar:
            return [(arguments.scalar(value.word), arguments.scalar(value.word + 1))]
        return [(arguments.word(value.word), arguments.word(value.word))]

    return _launch(kernels.scatter_value, problem, tiling, words)


def _launch(
    kernel: Any, problem: Indexing, tiling: Tiling, leading: Callable[[Arguments], list[Any]]
) -> Launch:
    """Return a launch of an indexed kernel.

    Where the loops count columns, those end at a row's last vector.
    """
    tile, _, loops, *_ = tiling
    programs, operands = ceil_div(volume(loops), tile.height), INDEX + len(problem.indices)
    arguments = Arguments(bits_for(problem, tiling), programs, tile)
    has_columns = bool(loops) and len(loops[0].strides) > operands
    return arguments.launch(
        kernel,
        *leading(arguments),
        arguments.pointer(problem.target),
        kernels.Moves(
            lookups(arguments, problem),
            arguments.nest(loops, len(loops[0].strides) if loops else operands),
            arguments.offset(problem.by_vector(tile.width)[0].size) if has_columns else None,
        ),
        tile,
    )


def launch_odd_rows(problem: Indexing, tile: Tile) -> Launch:
    loops, elements = problem.loops, tile.height * tile.width
    bits = integer_bits(volume(loops) + loops[0].size + elements, problem.largest_offset(loops))
    arguments = Arguments(bits, ceil_div(volume(loops), elements), tile)
    return arguments.launch(
        kernels.gather_odd_rows,
        arguments.pointer(problem.source),
        arguments.pointer(problem.target),
        lookups(arguments, problem),
        arguments.nest(loops, INDEX + len(problem.indices)),
        tile,
    )


def launch_columns(problem: Indexing, tile: Tile) -> Launch:
    """Return the launch of a gather of the same columns from each of many rows."""
    entries = list(filter(is_indexed, problem.loops))
    rows = [Loop(x.size, x.strides[:INDEX]) for x in problem.loops if not is_indexed(x)]
    blocks, count = ceil_div(volume(entries), tile.height), volume(rows)
    groups = min(max(ceil_div(count, _ROWS_FOR_AN_INDEX), ENOUGH_PROGRAMS // blocks), count)
    index = blocks * tile.height * (count + groups)
    bits = integer_bits(index, problem.largest_offset(problem.loops))
    arguments = Arguments(bits, blocks * groups, tile)
    return arguments.launch(
        kernels.gather_columns,
        arguments.pointer(problem.source),
        arguments.pointer(problem.target),
        lookups(arguments, problem),
        arguments.nest([Loop(blocks, (tile.height, 0)), Loop(groups, (0, 1))], 2),
        arguments.nest(entries, INDEX + len(problem.indices)),
        arguments.nest(rows, 2),
        arguments.index(groups),
        tile.height,
    )
