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
    starts: tl.tensor,
    mask: tl.tensor,
    VECTOR: tl.constexpr,
    STREAMS: tl.constexpr = False,
    OTHER: tl.constexpr = None,
) -> tl.tensor:
    return tl.load(
        _elements(starts, VECTOR),
        mask[:, None],
        OTHER,
        eviction_policy="evict_first" if STREAMS else "",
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


@triton.jit
def elements_of(vectors: tl.tensor, like: tl.tensor) -> tl.tuple:
    """A value for each element of the vectors, in the shape of `like`. It stays in its register."""
    if vectors.shape[1] == 1:
        values = (tl.reshape(vectors, like.shape),)
    else:
        pairs = tl.reshape(vectors, [vectors.shape[0], 2, vectors.shape[1] // 2])
        low, high = tl.split(tl.permute(pairs, 0, 2, 1))
        values = elements_of(low, like) + elements_of(high, like)
    return values


@triton.jit
def vectors_of(values: tl.tuple, FIRST: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """The inverse, for some of the values."""
    if COUNT == 1:
        vectors = tl.reshape(values[FIRST], [values[FIRST].numel, 1])
    else:
        low = vectors_of(values, FIRST, COUNT // 2)
        pairs = tl.join(low, vectors_of(values, FIRST + COUNT // 2, COUNT // 2))
        vectors = tl.reshape(tl.permute(pairs, 0, 2, 1), [low.shape[0], COUNT])
    return vectors
