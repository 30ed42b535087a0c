"""A thread's loads and stores. It makes a *block* of outputs from a *patch* of each source.

Both are nested tuples, with a level for each spatial dim, the slowest first. A value has a row for
each of the thread's planes and a column for each thread. Positions have one row. An *axis* is any
record with the `block` of one dim.
"""

from typing import Any, NamedTuple

from .addressing import Array
from .language import tl, triton
from .numbers import to_accumulator
from .vectors import load_elements, store_vectors, vectors_of


class Block(NamedTuple):
    """This is one dim of a block and its patch.

    Windows of 3 with a stride of 2 and a padding of 1, in blocks of two, have an `advance` of 4,
    `offsets` (-1, 0, 1, 2, 3) and `uses` ((0, 1, 2), (2, 3, 4)). A map that is not periodic has an
    advance of 0. Its outputs share nothing, and the offsets number each one's terms.
    """

    advance: int
    offsets: tuple[int, ...]
    uses: tuple[tuple[int, ...], ...]  # for each output, its places in the patch
    weights: tuple[tuple[float, ...], ...]  # of those, away from the edges; or else 0s
    loads: tuple[int, ...]  # for each place, the length of the vector that starts there, or 0
    stores: int  # the length of each vector
    loops: bool  # there are more terms than these
    is_rigid: bool = False  # each place lies at its offset, and none is moved inside the source


class Pixels(NamedTuple):
    """This is the access of an `Array` that is read or written a patch at a time."""

    plane_strides: tuple[Any, Any]  # a thread's planes run along the first
    strides: tuple[Any, ...]
    plane_vector: int
    row_vector: int  # the longest along the last dim
    absent: float = 0  # what stands in for a term that is masked


@triton.jit
def _moved(starts: tl.tuple, arrays: tl.tuple, position: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    moved: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        moved += (starts[at] + position * arrays[at].access.strides[DIM],)
    return moved


@triton.jit
def load_side_by_side(
    starts: tl.tensor, mask: tl.tensor, array: Array, COUNT: tl.constexpr
) -> tl.tuple:
    """Return the values at so many positions side by side."""
    ROWS: tl.constexpr = starts.shape[0]
    if COUNT > array.access.row_vector:
        later = starts + COUNT // 2 * array.access.strides[len(array.access.strides) - 1]
        values = load_side_by_side(starts, mask, array, COUNT // 2) + load_side_by_side(
            later, mask, array, COUNT // 2
        )
    elif array.access.plane_vector > 1:
        vectors = vectors_of(
            load_elements(starts, mask, array.access.plane_vector, array.access.absent),
            0,
            array.access.plane_vector,
        )
        vectors = tl.permute(
            tl.reshape(vectors, [ROWS, mask.shape[1], array.access.plane_vector]), 0, 2, 1
        )
        values = (tl.reshape(vectors, [ROWS * array.access.plane_vector, mask.shape[1]]),)
    else:
        values = load_elements(starts, mask, COUNT, array.access.absent)
    return values


@triton.jit
def load_patch(
    starts: tl.tuple,
    mask: tl.tensor,
    places: tl.tuple,
    tags: tl.tuple,
    sources: tl.tuple,
    axes: tl.tuple,
    TERM: tl.constexpr,
) -> tl.tuple:
    """Load a patch of terms.

    A term is TERM of the sources' values and the tags. `tags` has those of the slower dims.
    """
    DIM: tl.constexpr = len(tags)
    patch: tl.tuple = ()
    for at in tl.static_range(len(places[DIM])):
        position, present, tag = places[DIM][at]
        if axes[DIM].block.is_rigid:
            # In two steps, so that a constant becomes the instruction's immediate offset.
            moved = _moved(starts, sources, places[DIM][0][0], DIM)
            moved = _moved(
                moved, sources, axes[DIM].block.offsets[at] - axes[DIM].block.offsets[0], DIM
            )
        else:
            moved = _moved(starts, sources, position, DIM)
        if DIM + 1 < len(axes):
            patch += (
                load_patch(moved, mask & present, places, tags + (tag,), sources, axes, TERM),
            )
        elif axes[DIM].block.loads[at]:
            loaded: tl.tuple = ()
            for number in tl.static_range(len(sources)):
                loaded += (
                    load_side_by_side(
                        moved[number], mask & present, sources[number], axes[DIM].block.loads[at]
                    ),
                )
            for later in tl.static_range(axes[DIM].block.loads[at]):
                values: tl.tuple = ()
                for number in tl.static_range(len(sources)):
                    values += (loaded[number][later],)
                patch += (TERM(values, tags + (places[DIM][at + later][2],)),)
    return patch


@triton.jit
def store_side_by_side(
    starts: tl.tensor,
    values: tl.tuple,
    mask: tl.tensor,
    array: Array,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:
    """Store some of the values of a row. `mask` has a row for each plane."""
    ROWS: tl.constexpr = starts.shape[0]
    if COUNT > array.access.row_vector:
        later = starts + COUNT // 2 * array.access.strides[len(array.access.strides) - 1]
        store_side_by_side(starts, values, mask, array, FIRST, COUNT // 2)
        store_side_by_side(later, values, mask, array, FIRST + COUNT // 2, COUNT // 2)
    else:
        if array.access.plane_vector > 1:
            vectors = tl.reshape(values[FIRST], [ROWS, array.access.plane_vector, starts.shape[1]])
            vectors = tl.reshape(
                tl.permute(vectors, 0, 2, 1), [starts.numel, array.access.plane_vector]
            )
        else:
            vectors = vectors_of(values, FIRST, COUNT)
        store_vectors(tl.ravel(starts), vectors, tl.ravel(tl.broadcast_to(mask, starts.shape)))


@triton.jit
def store_block(
    starts: tl.tuple,
    block: tl.tuple,
    mask: tl.tensor,
    planes_exist: tl.tuple,
    outputs: tl.tuple,
    targets: tl.tuple,
    axes: tl.tuple,
    DIM: tl.constexpr,
) -> None:
    """Store a block of outputs.

    Each output has a value for each target. `outputs` has each dim's starts and masks.
    """
    first, exists = outputs[DIM]
    for at in tl.static_range(0, len(block), axes[DIM].block.stores):
        moved = _moved(_moved(starts, targets, first, DIM), targets, at, DIM)
        present = mask & exists[at] if at > 0 else mask
        if DIM + 1 < len(axes):
            store_block(moved, block[at], present, planes_exist, outputs, targets, axes, DIM + 1)
        else:
            for number in tl.static_range(len(targets)):
                row: tl.tuple = ()
                for later in tl.static_range(axes[DIM].block.stores):
                    row += (block[at + later][number].to(moved[number].dtype.element_ty),)
                store_side_by_side(
                    moved[number], row, present & planes_exist[number], targets[number], 0, len(row)
                )


@triton.jit
def widened(values: tl.tuple, tags: tl.tuple) -> tl.tensor:
    """Return the term of a patch that has one source: its element, as an accumulator's."""
    return to_accumulator(values[0], True)
