"""The vectors that a tiling of windows allows."""

from ...core.integers import gcd
from ...core.loops import SOURCE, vector_width, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.tiles import Tiling

Lengths = tuple[int, ...]
"""Each vector length is a compile of its own, so a tile lists only those worth one, longest first.
A length beyond `VECTOR_BYTES` stands for the longest that fits."""

ANY_LENGTH = 16, 8, 4, 2


def longest_vector(
    tiling: Tiling, operand: Operand, number: int, lengths: Lengths, *multiples: int
) -> int:
    """Return the first of `lengths` that a thread's lanes allow, and that divides each of
    `multiples`.
    """
    if not lengths:
        return 1
    tile, fast, slow, steps, inner, outer, *_ = tiling
    side, area = tile.width, tile.height * tile.width
    if number == SOURCE and tile.transposed:
        fast, slow, side = slow, fast, tile.height
    if volume(fast) == side:
        # No lane of this axis is spare, so a vector may run on into the other.
        fast, slow, side = fast + slow, (), area
    width = vector_width(operand, number, fast, slow + steps + inner + outer)
    possible = gcd(width, side, area // (32 * tile.warps) or 1, *multiples)
    for length in lengths:
        if possible % length == 0:
            return length
        if length > possible == VECTOR_BYTES // operand.itemsize:
            return possible
    return 1
