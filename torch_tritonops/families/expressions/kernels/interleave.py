"""A copy of three planes of narrow elements into contiguous pixels.

No tile has a side of 3, so the copy kernel would load them one by one. Here a thread turns a word
of each plane into three of the target: RRRR GGGG BBBB into RGBR GBRG BRGB.
"""

from ....core.device.addressing import Nest, advanced, offsets_by_quotients
from ....core.device.language import tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import store_vectors


@triton.jit
def _interleaved(planes: tl.tuple, AT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Return word `AT` of the three that interleave the planes. An element has `BITS`."""
    word = tl.zeros_like(planes[0])
    for place in tl.static_range(AT * 32 // BITS, (AT + 1) * 32 // BITS):
        element = (planes[place % 3] >> (place // 3 * BITS)) & (0xFF if BITS == 8 else 0xFFFF)
        word |= element << (place * BITS % 32)
    return word


@triton.jit(repr=lambda _: "tritonops_interleave")
def interleave(
    source: tl.tensor,
    target: tl.tensor,
    pixels: Nest,
    plane_stride: tl.tensor,
    BITS: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Interleave three planes.

    The source and its loops are in words or halves. A program takes `WORDS` of each plane.
    """
    PIECES: tl.constexpr = 32 // source.dtype.element_ty.primitive_bitwidth
    first = last_first() * WORDS
    left = pixels.length // PIECES - first
    word = first + tl.minimum(tl.arange(0, WORDS), left - 1)
    planes: tl.tuple = ()
    for plane in tl.static_range(3):
        words = tl.zeros([WORDS], tl.uint32)
        for piece in tl.static_range(PIECES):
            offsets = offsets_by_quotients(word * PIECES + piece, pixels, 0)
            loaded = tl.load(advanced(source + plane * plane_stride, offsets))
            words |= loaded.to(tl.uint32) << 16 * piece
        planes += (words,)

    # They pass through shared memory, so that neighbouring threads store neighbouring vectors.
    even = tl.join(_interleaved(planes, 0, BITS), _interleaved(planes, 2, BITS))
    odd = tl.join(_interleaved(planes, 1, BITS), tl.zeros([WORDS], tl.uint32))
    table = tl.ravel(tl.trans(tl.reshape(tl.join(even, odd), [WORDS, 4])))
    place = tl.arange(0, 4 * WORDS)
    ordered = tl.gather(table, tl.where(place < 3 * WORDS, place % 3 * WORDS + place // 3, 0), 0)
    starts = 4 * tl.arange(0, WORDS)
    pointers = target + 3 * first.to(tl.int64) + starts
    store_vectors(pointers, tl.reshape(ordered, [WORDS, 4]), starts < 3 * tl.minimum(left, WORDS))
