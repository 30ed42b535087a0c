"""Tile selection for the two kernels that rearrange narrow elements inside whole words.

Single bytes and halves are bound by instructions, and a transpose in whole words only by L2. Rows
that start inside a sector still end in partial writes. Short runs of bytes that start anywhere, as
in patches of 7 or 14 pixels, take a load for each byte or pair and reach about 0.7 of the limit.
On an H200, odd transposes take up to 19% longer by the general tiles.
"""

from ....core.integers import INT32_MAX, minimum
from ....core.loops import SOURCE, TARGET, vector_width, volume
from ....core.operand import VECTOR_BYTES
from ....core.tiles import LAUNCH_BOUND_ITERATIONS, Tile, Tiling
from ..kernels.words import WORDS_IN_A_ROW, stored_width
from .copy_problem import Copy

# A matrix must fill three quarters of a tile on each side, and its columns be two words apart.
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_SPACING = 48, 3 * WORDS_IN_A_ROW, 8


def select_interleaving(problem: Copy) -> Tiling | None:
    """Return a tiling for three planes of narrow elements, if the target is contiguous and they
    allow vectors.
    """
    (target, source, *_), loops = problem.operands, problem.loops
    if not problem.is_plain or not problem.moves_bits or target.itemsize > 2 or len(loops) < 2:
        return None
    planes, pixels, count = loops[:1], loops[1:], volume(loops)
    if (
        loops[0].size != 3
        or loops[1].source != 1
        or not LAUNCH_BOUND_ITERATIONS < count <= INT32_MAX
    ):
        return None
    store = VECTOR_BYTES // target.itemsize
    if problem.ends()[TARGET] != count or vector_width(target, TARGET, loops) < store:
        return None
    load = minimum(vector_width(source, SOURCE, pixels, planes), 4 // source.itemsize)
    if load * source.itemsize < 2 or source.origin or any(loop.source < 0 for loop in loops):
        return None
    return Tiling(Tile(128 * store, 3, 4, True, load, store, registers=64), planes, pixels, rank=5)


def select_word_transpose(problem: Copy, otherwise: Tile) -> Tiling | None:
    """Return a tiling in words, for a transpose of narrow elements that would otherwise move one at
    a time.
    """
    if not otherwise.transposed or otherwise.load_vector * otherwise.store_vector > 1:
        return None
    itemsize, (columns, *others) = problem.operands[TARGET].itemsize, problem.loops
    if not problem.is_plain or not problem.moves_bits or itemsize > 2:
        return None
    if any(each.origin or each.alignment < 4 * itemsize for each in problem.operands):
        return None
    if (
        stored_width(columns.size) < _LEAST_COLUMNS
        or columns.target != 1
        or columns.source < _LEAST_SPACING
    ):
        return None
    rows = next((loop for loop in others if loop.source == 1 and loop.size >= _LEAST_ROWS), None)
    if rows is None or any(loop.source < 0 for loop in others):
        return None
    others.remove(rows)
    # 64 bytes to a thread, and a low occupancy: with more bytes in flight it is slower.
    tile = Tile(64, 4 * WORDS_IN_A_ROW, 4 * itemsize, True, registers=64)
    return Tiling(tile, (columns,), (rows,), outer=tuple(others), rank=4)
