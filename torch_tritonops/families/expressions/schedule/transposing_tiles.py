"""Tile selection for elementwise inputs whose order is not the target's.

In 16 bits these stay short of the limit: a program waits for each source in turn, and its registers
leave room for only half of a multiprocessor's threads.
"""

from collections.abc import Iterable, Iterator, Sequence

from ....core.integers import gcd
from ....core.loops import TARGET, Loop, Loops, vector_width, volume
from ....core.operand import LINE_BYTES, SECTOR_BYTES, Operand
from ....core.tile_cost import cost_of
from ....core.tiled_launch import ends_of
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, Tile, Tiling
from .copy_problem import Copy
from .copy_tiles import TileSelector
from .in_order_tiles import Operands, mostly_reads, widest_vector

RANK = 4

# Height, width and warps, with vector stores and without, by the elements in a vector.
_SHAPES = {
    16: ((64, 128, 8), (32, 128, 4)),
    8: ((64, 64, 4), (32, 128, 4)),
    4: ((32, 64, 4), (32, 64, 4)),
    2: ((32, 64, 4), (32, 64, 4)),
}

# A transpose is refused if its modelled cost is over so many times that of reading in order: for
# wide elements, and for a tiling in which at most this share of the lanes have elements.
_MOST_COST_OF_WIDE, _MOST_COST_OF_SPARSE, _SPARSE = 1.5, 0.9, 0.75


def transposing_tiles(operands: Operands) -> tuple[Tile, ...]:
    """Return the tiles that suit these operands.

    Rows are long where stores are narrow. Only the store's vector is compiled in.
    """
    vector, read_once = widest_vector(operands), mostly_reads(operands)
    wide, narrow = _SHAPES[vector]
    return tuple(
        [
            Tile(*shape, True, load, store, read_once)
            for shape, store in ((wide, vector), (narrow, 1))
            for load in (vector, 1)
        ]
    )


def loads_of(tile: Tile, operands: Operands) -> tuple[Tile, ...]:
    """Return the tiles that load down the columns and along the rows, in vectors and one at a time.

    Triton computes in the layout of the last, which is therefore the store's.
    """
    vectors = sorted({1, widest_vector(operands)}, reverse=tile.store_vector == 1)
    return tuple(
        [tile._replace(transposed=down, load_vector=n) for down in (True, False) for n in vectors]
    )


def best_load(operands: Operands, loops: Loops, tiling: Tiling, source: int) -> tuple[float, int]:
    """Return the cost of a source's best load, and its place among `loads_of`."""
    end, costs = ends_of(operands, loops)[source], []
    for at, tile in enumerate(loads_of(tiling.tile, operands)):
        axes = (tiling.rows, tiling.columns) if tile.transposed else (tiling.columns, tiling.rows)
        if gcd(vector_width(operands[source], source, *axes), end) % tile.load_vector == 0:
            costs.append((cost_of(operands, loops, tiling._replace(tile=tile), source), at))
    return min(costs)


def transposing_options(
    operands: Operands, loops: Loops, sources: Sequence[int]
) -> Iterator[Tiling]:
    """Yield the tilings that suit each of these sources.

    If no tile would be half full, a quarter will do.
    """
    tiles = transposing_tiles(operands)
    heights = {each.store_vector: each.height for each in tiles}
    lower = tuple([each._replace(height=each.height // 2) for each in tiles])
    for source in sources:
        fitted = [*_transposed_tilings(operands, loops, source, tiles)]
        for each in fitted or _transposed_tilings(operands, loops, source, lower):
            height = heights[each.tile.store_vector]
            yield each.with_tile(height=height, load_vector=1)._replace(rank=RANK)


def _transposed_tilings(
    operands: Sequence[Operand], loops: Loops, source: int, tiles: tuple[Tile, ...]
) -> Iterator[Tiling]:
    """Yield the ways in which a copy of operand `source` to the target could use these tiles.

    The loops keep their strides in all the other operands.
    """

    def with_strides(loops: Loops, numbers: Iterable[int]) -> Loops:
        return tuple(
            [Loop(each.size, tuple([each.strides[at] for at in numbers])) for each in loops]
        )

    numbers = range(len(operands))
    alone = operands[TARGET], operands[source]
    problem = Copy(with_strides(loops, (TARGET, source, *numbers)), alone)
    for tiling in TileSelector(problem, lambda _, transposed: tiles * transposed).tiled():
        columns, rows = (with_strides(axis, [2 + at for at in numbers]) for axis in tiling[1:3])
        yield Tiling(tiling.tile, columns, rows, rows_first=tiling.rows_first)


def select_transposing(operands: Operands, loops: Loops) -> Tiling | None:
    """Return the best transposing tiling, or None if the sources are better read in the target's
    order.
    """
    if volume(loops) <= LAUNCH_BOUND_ITERATIONS:
        return None
    sources = range(1, len(operands))
    crossing = [at for at in sources if _crosses(operands[at], at, loops)]
    options = [
        (sum([best_load(operands, loops, each, at)[0] for at in sources]), each)
        for each in transposing_options(operands, loops, crossing)
    ]
    if not options:
        return None
    cost, best = min(options, key=lambda option: option[0])
    in_order = sum([cost_of(operands, loops, Tiling(Tile(1, 1024), loops), at) for at in sources])
    # The model flatters single narrow elements, so only wide ones or a sparse tile go by it.
    if min([each.itemsize for each in operands]) >= 4 and cost > _MOST_COST_OF_WIDE * in_order:
        return None
    is_sparse = volume(loops) < _SPARSE * best.lanes
    return None if is_sparse and cost > _MOST_COST_OF_SPARSE * in_order else best


def _crosses(operand: Operand, number: int, loops: Loops) -> bool:
    """Return whether the target's order leaves its cache lines early, and comes back later."""
    lanes = 1
    for at, (size, strides, _, _) in enumerate(loops):
        if lanes * operand.itemsize >= LINE_BYTES // 2:
            return False
        if strides[number] * operand.itemsize >= SECTOR_BYTES:
            return any(
                0 < each.strides[number] * operand.itemsize <= LINE_BYTES // 2
                for each in loops[at + 1 :]
            )
        lanes *= size
    return False
