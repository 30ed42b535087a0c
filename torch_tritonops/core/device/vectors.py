"""Accesses to vectors: the elements that one instruction of one thread moves together.

Addresses and masks are worked out once a vector, as a line, and values have a row for each.
Both give a vector to the same thread, so nothing passes between threads. What STREAMS is the
first to leave L2.
"""

from .language import tl, triton


@triton.jit
def _elements(starts: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    ITEMSIZE: tl.constexpr = starts.dtype.element_ty.primitive_bitwidth // 8
    pointers = starts[:, None] + tl.arange(0, VECTOR)[None, :]
    return tl.max_contiguous(tl.multiple_of(pointers, [ITEMSIZE, VECTOR * ITEMSIZE]), [1, VECTOR])


@triton.jit
def load_vectors(
    starts: tl.tensor, mask: tl.tensor, VECTOR: tl.constexpr, STREAMS: tl.constexpr = False
) -> tl.tensor:
    return tl.load(
        _elements(starts, VECTOR), mask[:, None], eviction_policy="evict_first" if STREAMS else ""
    )


@triton.jit
def store_vectors(
    starts: tl.tensor, values: tl.tensor, mask: tl.tensor, STREAMS: tl.constexpr = False
) -> None:
    tl.store(
        _elements(starts, values.shape[1]),
        values,
        mask[:, None],
        eviction_policy="evict_first" if STREAMS else "",
    )


@triton.jit
def add_vectors(starts: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.atomic_add(_elements(starts, values.shape[1]), values, mask[:, None], sem="relaxed")


@triton.constexpr_function
def word_for(element: tl.dtype, vector: int) -> tl.dtype:
    """The widest unsigned integer that a register holds and a vector fills."""
    bits = element.primitive_bitwidth
    return tl.core.get_int_dtype(max(bits, min(32, bits * vector)), False)


@triton.jit
def packed(values: tl.tensor, WORD: tl.constexpr) -> tl.tensor:
    """Each row's bits, in words."""
    BITS: tl.constexpr = values.dtype.primitive_bitwidth
    words = values.to(tl.core.get_int_dtype(BITS, False), bitcast=True).to(WORD)
    for step in tl.static_range(WORD.primitive_bitwidth // BITS // 2):
        low, high = tl.split(tl.reshape(words, [words.shape[0], words.shape[1] // 2, 2]))
        words = low | high << (BITS << step)
    return words


@triton.jit
def unpacked(words: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    BITS: tl.constexpr = words.dtype.primitive_bitwidth
    for step in tl.static_range(BITS // ELEMENT.primitive_bitwidth // 2):
        words = tl.interleave(words, words >> (BITS >> step + 1))
    narrow = words.to(tl.core.get_int_dtype(ELEMENT.primitive_bitwidth, False))
    return narrow.to(ELEMENT, bitcast=True)
