"""A mask as an index. An element's *rank* is how many before it are set.

Each 32 elements become a word of bits and the rank of the first, in the low and high half of an
int64. So one load tells any thread whether its element is set, and where it goes.
"""

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import tl, triton
from ....core.device.vectors import load_vectors
from ....core.tiles import Tile

WORD = tl.constexpr(32)
MOST_PROGRAMS = tl.constexpr(1024)


@triton.jit
def _bit_count(words: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [words], tl.int32, True, 1)


@triton.jit
def rank_at(ranks: tl.tensor, places: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Return each element's rank, and whether it is set."""
    pair = tl.load(ranks + (places >> 5), exists, 0)
    # The element's own bit goes to the top, and those after it drop out.
    up_to = pair.to(tl.int32) << (~places & 31).to(tl.int32)
    return (pair >> 32).to(tl.int32) + _bit_count(up_to) - 1, up_to < 0


@triton.jit(repr=lambda _: "tritonops_pack_mask")
def pack_mask(
    mask: tl.tensor,
    halves: tl.tensor,
    counts: tl.tensor,
    nest: Nest,
    words: tl.tensor,
    share: tl.tensor,
    tile: Tile,
) -> None:
    """Pack a mask into bits.

    A program packs and counts a `share` of the words. `nest` runs through the mask's vectors.
    """
    IN_A_WORD: tl.constexpr = WORD // tile.width
    WORDS: tl.constexpr = tile.height // IN_A_WORD
    first = tl.program_id(0) * share
    last, counted = tl.minimum(first + share, words), tl.zeros((WORDS,), tl.int32)
    while first < last:
        vector = first * IN_A_WORD + tl.arange(0, tile.height)
        starts = mask + offsets_at(vector, nest)[0]
        flags = load_vectors(starts, vector < nest.length, tile.width, False, 0) != 0
        bits = tl.sum(flags.to(tl.int32) << tl.arange(0, tile.width)[None, :], 1)
        bits <<= tl.arange(0, tile.height) % IN_A_WORD * tile.width
        bits = tl.sum(tl.reshape(bits, [WORDS, IN_A_WORD]), 1)
        word = first + tl.arange(0, WORDS)
        tl.store(halves + 2 * word, bits, word < last)
        counted += tl.where(word < last, _bit_count(bits), 0)
        first += WORDS
    tl.store(counts + tl.program_id(0), tl.sum(counted))


@triton.jit(repr=lambda _: "tritonops_rank_words")
def rank_words(
    halves: tl.tensor,
    counts: tl.tensor,
    total: tl.tensor,
    repeats: tl.tensor,
    words: tl.tensor,
    share: tl.tensor,
    WORDS: tl.constexpr,
) -> None:
    """Rank the words of the same shares that `pack_mask` took.

    `total` counts one of the `repeats` of a mask that is broadcast.
    """
    earlier = tl.arange(0, MOST_PROGRAMS)
    rank = tl.sum(tl.load(counts + earlier, earlier < tl.program_id(0), 0))
    first = tl.program_id(0) * share
    last = tl.minimum(first + share, words)
    while first < last:
        word = first + tl.arange(0, WORDS)
        within = _bit_count(tl.load(halves + 2 * word, word < last, 0))
        tl.store(halves + 2 * word + 1, rank + tl.cumsum(within, 0) - within, word < last)
        rank += tl.sum(within)
        first += WORDS
    tl.store(total, rank // repeats, last == words)
