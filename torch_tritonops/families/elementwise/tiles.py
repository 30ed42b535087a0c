"""Which kernel an elementwise call gets, and how that reaches each operand."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.integers import ceil_div, gcd, maximum
from ...core.loops import TARGET, Loop, Loops, vector_width, volume
from ...core.operand import LINE_BYTES, VECTOR_BYTES, Operand
from ...core.tile_cost import cost_of
from ...core.tiled_launch import ends_of
from ...core.tiles import Tile, Tiling
from ..copy.plan import transposed_tilings

Operands = Sequence[Operand]
"""The target, and then each source."""

RANK = 6

# A call this small takes as long as its launch, whatever its tiles.
_LAUNCH_BOUND_ITERATIONS = 2**17


class InOrder(NamedTuple):
    """Strides end with one for the position along the loop that the rows were split from."""

    tile: Tile
    columns: Loops
    rows: Loop
    split_size: int
    stores_vectors: bool
    ragged_column: int  # of the last element, if that ends no whole vector
    scatters: bool = True


def widest_vector(operands: Operands) -> int:
    return VECTOR_BYTES // max([each.itemsize for each in operands])


def vector_tile(operands: Operands) -> Tile:
    vector = widest_vector(operands)
    return Tile(2, 128 * vector, 4, False, vector, vector)


def scattering_tile(operands: Operands) -> Tile:
    vector = max(widest_vector(operands) // 4, 2)
    return Tile(16 // vector, 128 * vector, 4, False, vector, vector)


def select_in_order(operands: Operands, loops: Loops, scale: int) -> InOrder:
    """The rows come from the fastest loop that fills them, with vectors to store if any does."""
    loops = loops or (Loop(1, (0,) * len(operands)),)
    count, sources = volume(loops), list(enumerate(operands))[1:]

    def splits(tile: Tile, vector: int) -> Iterator[InOrder]:
        tile = tile.scaled(scale, 1, ceil_div(count, tile.height))
        is_small = count <= _LAUNCH_BOUND_ITERATIONS
        for at in range((len(loops) - 1) * is_small, len(loops)):
            if each := _split(operands[TARGET], loops, at, tile, vector):
                yield each

    def is_full(tiling: InOrder) -> bool:
        lanes = volume(tiling.columns) * tiling.rows.size
        return count <= _LAUNCH_BOUND_ITERATIONS or count >= 0.85 * lanes

    tile = vector_tile(operands)
    for each in filter(is_full, splits(tile, tile.store_vector)):
        if each.ragged_column < 0 and all(
            has_vectors(x, at, each) or _is_broadcast(at, each) for at, x in sources
        ):
            return each._replace(scatters=False)
    tile = scattering_tile(operands)
    options = []
    for vector in tile.store_vector, 1:
        for each in splits(tile, vector):
            if is_full(each):
                return each
            options.append(each)
    return min(options, key=lambda each: volume(each.columns) * (2 - each.stores_vectors))


def _split(target: Operand, loops: Loops, at: int, tile: Tile, vector: int) -> InOrder | None:
    """Loop `at` becomes a share of the columns, the rows, and the columns again."""
    inside, size, is_slowest = volume(loops[:at]), loops[at].size, at == len(loops) - 1
    height = tile.height
    multiple = vector // gcd(vector, inside)
    least = ceil_div(ceil_div(tile.width, inside), multiple) * multiple
    repeats = 1 if len(loops) >= RANK else maximum(size // (least * height), 1)
    share = ceil_div(size, repeats * height * multiple) * multiple
    if not is_slowest and (
        inside * share * target.itemsize < 2 * LINE_BYTES or inside * size % vector
    ):
        return None
    tracked = [Loop(x.size, (*x.strides, int(number == at))) for number, x in enumerate(loops)]
    inner, rest = tracked[at].split(share)
    rows, outer = rest.split(height)
    columns = tuple([x for x in (*tracked[:at], inner, outer, *tracked[at + 1 :]) if x.size > 1])
    if vector_width(target, TARGET, columns, (rows,)) % vector:
        return None
    ragged_column = -1
    if inside * size % vector:
        last = (size - 1) // (share * height) * share + (size - 1) % share
        ragged_column = (last + 1) * inside - 1
    return InOrder(tile, columns, rows, size, vector == tile.store_vector, ragged_column)


def has_vectors(operand: Operand, number: int, tiling: InOrder) -> bool:
    if number == TARGET:
        return tiling.stores_vectors
    width = vector_width(operand, number, tiling.columns, (tiling.rows,))
    return width % tiling.tile.load_vector == 0


def _is_broadcast(number: int, tiling: InOrder) -> bool:
    repeated = itertools.takewhile(lambda loop: not loop.strides[number], tiling.columns)
    return volume(repeated) % tiling.tile.load_vector == 0


def transposing_tiles(operands: Operands) -> tuple[Tile, ...]:
    vector = widest_vector(operands)
    shape = (64, 128, 8) if vector > 8 else (64, 64, 8) if vector == 8 else (32, 64, 4)
    vectors = ((vector, vector), (1, vector), (vector, 1), (1, 1))
    return tuple([Tile(*shape, True, *each) for each in vectors])


def loads_of(tile: Tile, operands: Operands) -> tuple[Tile, ...]:
    """Down the columns and along the rows, in vectors and one at a time.

    Triton computes in the layout of the last, which is therefore the store's.
    """
    vectors = sorted({1, widest_vector(operands)}, reverse=tile.store_vector == 1)
    return tuple(
        [tile._replace(transposed=down, load_vector=n) for down in (True, False) for n in vectors]
    )


def best_load(operands: Operands, loops: Loops, tiling: Tiling, source: int) -> tuple[float, int]:
    """Its cost, and its place among `loads_of`."""
    end, costs = ends_of(operands, loops)[source], []
    for at, tile in enumerate(loads_of(tiling.tile, operands)):
        axes = (tiling.rows, tiling.columns) if tile.transposed else (tiling.columns, tiling.rows)
        if gcd(vector_width(operands[source], source, *axes), end) % tile.load_vector == 0:
            costs.append((cost_of(operands, loops, tiling._replace(tile=tile), source), at))
    return min(costs)


def transposing_options(
    operands: Operands, loops: Loops, sources: Sequence[int]
) -> Iterator[Tiling]:
    for source in sources:
        for tiling in transposed_tilings(operands, loops, source, transposing_tiles(operands)):
            yield tiling.with_tile(load_vector=1)._replace(rank=4)


def select_transposing(operands: Operands, loops: Loops) -> Tiling | None:
    """None if a line will do."""
    if volume(loops) <= _LAUNCH_BOUND_ITERATIONS:
        return None
    sources = range(1, len(operands))
    crossing = [at for at in sources if _crosses(operands[at], at, loops)]
    return min(
        transposing_options(operands, loops, crossing),
        key=lambda each: sum([best_load(operands, loops, each, at)[0] for at in sources]),
        default=None,
    )


def _crosses(operand: Operand, number: int, loops: Loops) -> bool:
    """Whether a line would leave a cache line of it early, for a later loop to come back to."""
    lanes = 1
    for at, (size, strides, _, _) in enumerate(loops):
        if lanes * operand.itemsize >= LINE_BYTES // 2:
            return False
        if strides[number] * operand.itemsize >= LINE_BYTES // 2:
            return any(
                0 < each.strides[number] * operand.itemsize <= LINE_BYTES // 2
                for each in loops[at + 1 :]
            )
        lanes *= size
    return False
