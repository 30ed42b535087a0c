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


@triton.constexpr_function
def _load_text(registers: int, bits: int) -> str:
    """Return the PTX that loads so many bits into each register, or else sets them to a word."""
    outputs = [f"${at}" for at in range(registers)]
    address, mask, absent = (f"${registers + at}" for at in range(3))
    fills = "".join([f"mov.b{max(bits, 32)} {each}, {absent}; " for each in outputs])
    vector = f".v{registers}" * (registers > 1)
    return f"{fills}@{mask} ld.global{vector}.b{bits} {{ {', '.join(outputs)} }}, [{address}];"


@triton.constexpr_function
def _load_constraints(registers: int, bits: int) -> str:
    kind = "l" if bits == 64 else "r"
    return f"={kind}," * registers + f"l,b,{kind}"


@triton.constexpr_function
def _repeated(dtype: tl.dtype, count: int) -> tuple[tl.dtype, ...]:
    return (dtype,) * count


@triton.jit
def load_elements(
    starts: tl.tensor, mask: tl.tensor, COUNT: tl.constexpr, ABSENT: tl.constexpr
) -> tl.tuple:
    """Load one vector for each start, and return a value like `starts` for each of its elements.

    This is for kernels with dozens of loads. For each `tl.load` Triton's compiler takes a time that
    grows with the square of the kernel's length: 20 s in all for a window of 7x7.
    """
    DTYPE: tl.constexpr = starts.dtype.element_ty
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    ELEMENT: tl.constexpr = tl.core.get_int_dtype(BITS, False)
    WORD: tl.constexpr = tl.uint64 if BITS == 64 else tl.uint32
    PACKED: tl.constexpr = min(max(32 // BITS, 1), COUNT)
    WORDS: tl.constexpr = COUNT // PACKED
    absent = tl.full((), ABSENT, tl.float32).to(DTYPE).to(ELEMENT, bitcast=True).to(WORD)
    for _ in tl.static_range(PACKED - 1):
        absent |= absent << BITS
    TEXT: tl.constexpr = _load_text(WORDS, BITS * PACKED)
    words = tl.inline_asm_elementwise(
        TEXT,
        _load_constraints(WORDS, BITS),
        [starts, mask, absent],
        _repeated(WORD, WORDS),
        True,
        1,
    )
    values: tl.tuple = ()
    for word in tl.static_range(WORDS):
        for at in tl.static_range(PACKED):
            values += ((words[word] >> BITS * at).to(ELEMENT).to(DTYPE, bitcast=True),)
    return values


@triton.jit
def prefetch(starts: tl.tensor) -> None:
    """Have the sectors at these addresses brought into L2. It takes no register and no wait."""
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; // $0", "=r,l", [starts], tl.int32, False, 1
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
    """Return a value for each element of the vectors, in the shape of `like`.

    It stays in its register.
    """
    if vectors.shape[1] == 1:
        values = (tl.reshape(vectors, like.shape),)
    else:
        pairs = tl.reshape(vectors, [vectors.shape[0], 2, vectors.shape[1] // 2])
        low, high = tl.split(tl.permute(pairs, 0, 2, 1))
        values = elements_of(low, like) + elements_of(high, like)
    return values


@triton.jit
def vectors_of(values: tl.tuple, FIRST: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """Join `COUNT` of the values, from `FIRST` on, into vectors. This undoes `elements_of`."""
    if COUNT == 1:
        vectors = tl.reshape(values[FIRST], [values[FIRST].numel, 1])
    else:
        low = vectors_of(values, FIRST, COUNT // 2)
        pairs = tl.join(low, vectors_of(values, FIRST + COUNT // 2, COUNT // 2))
        vectors = tl.reshape(tl.permute(pairs, 0, 2, 1), [low.shape[0], COUNT])
    return vectors
