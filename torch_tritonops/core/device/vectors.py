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
