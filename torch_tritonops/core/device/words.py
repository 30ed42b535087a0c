"""Elements as the registers that hold them, for loads that a branch chooses at run time.

Whatever touches a loaded register waits for the load, and so holds up the loads after it. So every
branch gives the same registers, just as they arrive: a word for each element. A vector of four
halves gives `ab 0 cd 0`, and single ones `a b c d`. `packed` makes `ab cd` of either.
"""

from .language import tl, triton
from .vectors import load_vectors


@triton.constexpr_function
def word_for(element: tl.dtype, vector: int) -> tl.dtype:
    """Return the widest unsigned integer that a register holds and a vector fills."""
    bits = element.primitive_bitwidth
    return tl.core.get_int_dtype(max(bits, min(32, bits * vector)), False)


@triton.jit
def opaque(words: tl.tensor) -> tl.tensor:
    """Return the words unchanged, at no cost.

    The compiler cannot see through this, so they stay whole registers.
    """
    if words.dtype == tl.uint32:
        words = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [words], tl.uint32, True, 1)
    return words


@triton.jit
def load_words(
    starts: tl.tensor, mask: tl.tensor, VECTOR: tl.constexpr, STREAMS: tl.constexpr
) -> tl.tensor:
    """Return a row of full words for each vector, and 0 where it is masked."""
    ELEMENT: tl.constexpr = starts.dtype.element_ty
    WORD: tl.constexpr = word_for(ELEMENT, VECTOR)
    COUNT: tl.constexpr = VECTOR * ELEMENT.primitive_bitwidth // WORD.primitive_bitwidth
    pointers, mask = starts.to(tl.pointer_type(WORD)), tl.broadcast_to(mask, starts.shape)
    return load_vectors(pointers, mask, COUNT, STREAMS, 0)


@triton.jit
def spread(words: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Spread full words so that each element has a word to itself."""
    for _ in tl.static_range(VECTOR // words.shape[1] // 2):
        words = tl.interleave(words, tl.zeros_like(words))
    return words


@triton.jit
def widened(values: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Put each single element in a word of its own."""
    bits = values.to(word_for(values.dtype, 1), bitcast=True)
    return opaque(bits.to(word_for(values.dtype, VECTOR)))


@triton.jit
def packed(words: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    BITS: tl.constexpr = ELEMENT.primitive_bitwidth
    for step in tl.static_range(words.dtype.primitive_bitwidth // BITS // 2):
        low, high = tl.split(tl.reshape(words, [words.shape[0], words.shape[1] // 2, 2]))
        words = low + (high << (BITS << step))
    return words


@triton.jit
def unpacked(words: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Return the elements that full words hold."""
    BITS: tl.constexpr = words.dtype.primitive_bitwidth
    words = opaque(words)
    for step in tl.static_range(BITS // ELEMENT.primitive_bitwidth // 2):
        words = tl.interleave(words, words >> (BITS >> step + 1))
    return words.to(word_for(ELEMENT, 1)).to(ELEMENT, bitcast=True)
