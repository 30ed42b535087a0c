"""A transpose of narrow elements whose rows start anywhere, in aligned words on both sides.

Element by element such a transpose is bound by the number of its accesses. Here a thread shifts
the words that it loads into place, transposes a square of them in its registers, and shifts each
result by its row's distance from a word's boundary.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import tl, triton
from ....core.integers import ceil_div

WORDS_IN_A_ROW = 32
"""One for each thread of a warp, which trade them by shuffles."""


def stored_width(columns: int) -> int:
    """Return the columns that each tile stores.

    Equal tiles keep in step, so shared sectors fill soon.
    """
    return 4 * ceil_div(columns, 4 * ceil_div(columns, 4 * (WORDS_IN_A_ROW - 1)))


class Matrix(NamedTuple):
    """This matrix's rows are neighbours in the source, and its columns in the target."""

    rows: Any
    columns: Any
    width: Any  # of a tile, in whole words, and at least one word less than it can load
    source_stride: Any
    target_stride: Any
    last_pair: Any  # where the last two words start that lie wholly inside the source


@triton.jit
def _shifted(low: tl.tensor, high: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """Return the word that starts `bits` into `low` and ends in `high`."""
    if low.dtype == tl.uint32:
        word = (((high.to(tl.uint64) << 32) | low) >> bits.to(tl.uint32)).to(tl.uint32)
    else:
        word = (low >> bits.to(tl.uint64)) | ((high << 1) << (63 - bits).to(tl.uint64))
    return word


@triton.jit
def _exchanged(first: tl.tensor, second: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    """Return the even blocks of `BITS` from both words, and then the odd ones."""
    WIDTH: tl.constexpr = first.dtype.primitive_bitwidth
    even = tl.full((), ((1 << WIDTH) - 1) // ((1 << BITS) + 1), first.dtype)
    odd = even << BITS
    return first & even | (second << BITS) & odd, (first >> BITS) & even | second & odd


@triton.jit
def _transposed(words: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    """Turn the words of each square's four columns into those of its four rows."""
    a, b = _exchanged(words[0], words[1], BITS)
    c, d = _exchanged(words[2], words[3], BITS)
    first, third = _exchanged(a, c, 2 * BITS)
    second, fourth = _exchanged(b, d, 2 * BITS)
    return first, second, third, fourth


@triton.jit
def _ends(corner: tl.tuple, matrix: Matrix, HEIGHT: tl.constexpr) -> tl.tuple:
    """Return the offsets of what precedes each row's first word and follows its last, and their
    mask.
    """
    top, left, source_at, target_at = corner
    row, lane = top + tl.arange(0, 8 * HEIGHT) // 8, tl.arange(0, 8 * HEIGHT) % 8
    start = target_at + row * matrix.target_stride
    head = (left == 0) & (lane < (-start & 3))
    tail = (left + matrix.width >= matrix.columns) & (7 - lane <= (start + matrix.columns - 1) & 3)
    column = tl.where(lane < 4, lane, matrix.columns - 8 + lane)
    exists = (row < matrix.rows) & (head | tail)
    return source_at + row + column * matrix.source_stride, start + column, exists


@triton.jit(repr=lambda _: "tritonops_transpose_words")
def transpose_words(
    source: tl.tensor,
    target: tl.tensor,
    grid: Nest,
    matrix: Matrix,
    HEIGHT: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Transpose one tile in words.

    A word is four elements. A tile loads up to `WORDS` for each row, and stores one fewer.
    """
    BITS: tl.constexpr = source.dtype.element_ty.primitive_bitwidth
    POINTER: tl.constexpr = tl.pointer_type(tl.uint32 if BITS == 8 else tl.uint64)
    SQUARES: tl.constexpr = HEIGHT // 4
    corner = offsets_at(tl.program_id(0), grid)
    top, left, source_at, target_at = corner
    square, lane = tl.arange(0, SQUARES), tl.arange(0, WORDS)

    # The ends are loaded first so that they are stored soon after the words. A sector that stays
    # partly written costs as much as many whole ones.
    has_ends = (left == 0) | (left + matrix.width >= matrix.columns)
    ends = tl.full([8 * HEIGHT], 0, source.dtype.element_ty)
    if has_ends:
        from_ends, _, exists_from_ends = _ends(corner, matrix, HEIGHT)
        ends = tl.load(source + from_ends, exists_from_ends)

    # Four rows or columns on, an element has the same place in its word. So shifts are scalars.
    across = tl.minimum(lane, tl.minimum(matrix.columns - 1 - left, matrix.width) >> 2)
    down = tl.minimum(square, (matrix.rows - 1 - top) >> 2)
    # A shape of its own keeps the loads from taking the stores' order of threads.
    offsets = tl.reshape(
        across[:, None] * matrix.source_stride + down[None, :], [1, WORDS * SQUARES]
    )
    words: tl.tuple = ()
    for at in tl.static_range(4):
        start = source_at + top + (left + at) * matrix.source_stride
        pointers = source.to(POINTER) + tl.minimum(offsets + (start >> 2), matrix.last_pair)
        words += (_shifted(tl.load(pointers), tl.load(pointers + 1), (start & 3) * BITS),)
    words = _transposed(words, BITS)

    following = tl.broadcast_to(((lane + 1) % WORDS)[None, :], [SQUARES, WORDS])
    offsets = tl.ravel(square[:, None] * matrix.target_stride + lane[None, :])
    for at in tl.static_range(4):
        start = target_at + left + (top + at) * matrix.target_stride
        skew = -start & 3
        line = tl.trans(tl.reshape(words[at], [WORDS, SQUARES]))
        line = _shifted(line, tl.gather(line, following, 1), skew * BITS)
        # Never the last column, which alone can lie beyond the source's last pair of words.
        count = tl.minimum(matrix.columns - 1 - left - skew, matrix.width) >> 2
        exists = (4 * square < matrix.rows - top - at)[:, None] & (lane < count)[None, :]
        pointers = target.to(POINTER) + (offsets + ((start + skew) >> 2))
        tl.store(pointers, tl.ravel(line), tl.ravel(exists))

    if has_ends:
        _, at_ends, exists_at_ends = _ends(corner, matrix, HEIGHT)
        tl.store(target + at_ends, ends, exists_at_ends)
