"""Which kernel an elementwise call gets, and how that reaches each operand."""

from collections.abc import Iterator, Sequence

from ...core.integers import gcd
from ...core.loops import TARGET, Loops, vector_width, volume
from ...core.operand import LINE_BYTES, VECTOR_BYTES, Operand
from ...core.tile_cost import cost_of
from ...core.tiled_launch import ends_of
from ...core.tiles import Tile, Tiling
from ..copy.plan import transposed_tilings
from .kernels.line import Access

Operands = Sequence[Operand]
"""The target, and then each source."""

# A call this small takes as long as its launch, whatever its tiles.
_LAUNCH_BOUND_ITERATIONS = 2**17


def line_tile(operands: Operands) -> Tile:
    """A thread loads two vectors of the widest operand."""
    vector = VECTOR_BYTES // max([each.itemsize for each in operands])
    return Tile(1, 128 * 2 * vector, 4, False, vector, vector, registers=64)


def access_in_a_line(operand: Operand, number: int, loops: Loops, vector: int) -> Access:
    """The last vector of all may be partial, which the kernel sees for itself."""
    leading = next((at for at, each in enumerate(loops) if each.strides[number]), len(loops))
    if leading == len(loops) or volume(loops[:leading]) % vector == 0:
        return Access.BROADCAST
    *inner, last = loops
    whole = (*inner, last._replace(size=last.size * vector))
    if vector_width(operand, number, whole) % vector == 0:
        return (
            Access.STREAMED
            if number != TARGET and _is_read_once(operand, number, loops)
            else Access.VECTOR
        )
    return Access.RUNS if loops[0].size >= vector else Access.SCATTERED


def _is_read_once(operand: Operand, number: int, loops: Loops) -> bool:
    """Whether no other load needs a load's cache lines, which may then leave L2."""
    count = volume(loops)
    if count <= _LAUNCH_BOUND_ITERATIONS or not all(each.strides[number] for each in loops):
        return False
    return (
        _run_bytes(operand, number, loops) >= LINE_BYTES
        and count * operand.itemsize <= operand.span
    )


def _run_bytes(operand: Operand, number: int, loops: Loops) -> int:
    run = 1
    for size, strides, _, _ in loops:
        if strides[number] != run:
            break
        run *= size
    return run * operand.itemsize


def transposing_tiles(operands: Operands) -> tuple[Tile, ...]:
    vector = line_tile(operands).store_vector
    side = 128 if vector > 8 else 64
    vectors = ((vector, vector), (1, vector), (vector, 1), (1, 1))
    return tuple([Tile(64, side, 8, True, *each) for each in vectors])


def loads_of(tile: Tile, operands: Operands) -> tuple[Tile, ...]:
    """Down the columns and along the rows, in vectors and one at a time.

    Triton computes in the layout of the last, which is therefore the store's.
    """
    vectors = sorted({1, line_tile(operands).load_vector}, reverse=tile.store_vector == 1)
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
