"""An indexed move or atomic sum and its tiling, as a kernel's arguments."""

from collections.abc import Callable
from typing import Any

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.device.addressing import Bits
from ...core.integers import ceil_div
from ...core.loops import Loop, volume
from ...core.operand import Operand
from ...core.plan import Launch
from ...core.tiles import Tile, Tiling
from ...core.variant import Passed
from .kernels import gather_scatter as kernels
from .kernels import hot_rows
from .kernels.lookup import Lookup
from .problem import INDEX, Indexing
from .tiles import ENOUGH_PROGRAMS

_ROWS_FOR_AN_INDEX = 4

_BITS_OF_ONE = {torch.float64: 0x3FF << 52, torch.int32: 1, torch.int64: 1}


def lookup(arguments: Arguments, problem: Indexing) -> Lookup:
    values = problem.extent, problem.stride, problem.extent * problem.wraps
    return Lookup(arguments.pointer(problem.indices), *map(arguments.offset, values))


def factor(arguments: Arguments, problem: Indexing, alpha: int | None) -> Passed:
    """What scales a sum's source, in the accumulator's type: the scalar word `alpha`, or else 1."""
    if alpha is None:
        return arguments.word(_BITS_OF_ONE.get(problem.source.dtype, 0x7F << 23))
    return arguments.scalar(alpha)


def bits_for(problem: Indexing, tiling: Tiling, largest_offset: int = 0) -> Bits:
    largest_offset = max(problem.largest_offset(problem.loops), largest_offset)
    largest_offset = max(problem.largest_offset(tiling.rows), largest_offset)
    return integer_bits(volume(tiling.rows) + tiling.tile.height, largest_offset)


def launch_move(kernel: Any, problem: Indexing, tiling: Tiling) -> Launch:
    """`kernel` is `gather` or `scatter`."""
    return _launch(kernel, problem, tiling, lambda each: [each.pointer(problem.source)])


def launch_value(problem: Indexing, tiling: Tiling, word: int) -> Launch:
    def value(arguments: Arguments) -> list[Any]:
        return [(arguments.scalar(word), arguments.scalar(word + 1))]

    return _launch(kernels.scatter_value, problem, tiling, value)


def launch_atomic_sum(
    problem: Indexing, tiling: Tiling, alpha: int | None, private: tuple[Operand, Operand] | None
) -> list[Launch]:
    """`private` is workspace for the indices of hot rows, and for their replicas."""
    bits = bits_for(problem, tiling, private[1].sizes[0] if private else 0)

    def hot(arguments: Arguments) -> hot_rows.HotRows | None:
        if private is None:
            return None
        indices, replicas = map(arguments.pointer, private)
        return hot_rows.HotRows(indices, replicas, arguments.offset(problem.loops[0].size))

    def terms(arguments: Arguments) -> list[Any]:
        return [
            arguments.pointer(problem.source),
            factor(arguments, problem, alpha),
            hot(arguments),
        ]

    add = _launch(kernels.scatter_add, problem, tiling, terms, bits)
    if private is None:
        return [add]
    entries, runs = problem.loops[1], hot_rows.SAMPLES.value // hot_rows.NEIGHBOURS.value
    before, after = (Arguments(bits, hot_rows.BUCKETS.value, Tile(1, 1)) for _ in range(2))
    near = entries.strides[INDEX]
    strides = before.offset(near), before.offset(entries.size // runs * near)
    table = after.pointer(problem.target), after.offset(problem.stride)
    return [
        before.launch(hot_rows.find_hot_rows, hot(before), lookup(before, problem), *strides),
        add,
        after.launch(hot_rows.merge_replicas, hot(after), *table),
    ]


def _launch(
    kernel: Any,
    problem: Indexing,
    tiling: Tiling,
    leading: Callable[[Arguments], list[Any]],
    bits: Bits | None = None,
) -> Launch:
    tile, _, loops, *_ = tiling
    programs = ceil_div(volume(loops), tile.height)
    arguments = Arguments(bits or bits_for(problem, tiling), programs, tile)
    in_slabs = bool(loops) and len(loops[0].strides) > INDEX + 1
    return arguments.launch(
        kernel,
        *leading(arguments),
        arguments.pointer(problem.target),
        lookup(arguments, problem),
        arguments.nest(loops, 3 + in_slabs),
        arguments.offset(problem.by_vector(tile.width)[0].size) if in_slabs else None,
        tile,
    )


def launch_columns(problem: Indexing, tile: Tile) -> Launch:
    """A gather of the same columns from each of many rows."""
    entries = [loop for loop in problem.loops if loop.strides[INDEX]]
    rows = [
        Loop(size, strides[:INDEX]) for size, strides, *_ in problem.loops if not strides[INDEX]
    ]
    blocks, count = ceil_div(volume(entries), tile.height), volume(rows)
    groups = min(max(ceil_div(count, _ROWS_FOR_AN_INDEX), ENOUGH_PROGRAMS // blocks), count)
    index = blocks * tile.height * (count + groups)
    bits = integer_bits(index, problem.largest_offset(problem.loops))
    arguments = Arguments(bits, blocks * groups, tile)
    return arguments.launch(
        kernels.gather_columns,
        arguments.pointer(problem.source),
        arguments.pointer(problem.target),
        lookup(arguments, problem),
        arguments.nest([Loop(blocks, (tile.height, 0)), Loop(groups, (0, 1))], 2),
        arguments.nest(entries, 3),
        arguments.nest(rows, 2),
        arguments.index(groups),
        tile.height,
    )
