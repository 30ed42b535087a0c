"""A thread's loads and stores. It makes a *block* of outputs from a *patch* of each source.

Both are nested tuples, with a level for each spatial dim, the slowest first. A value has a row for
each of the thread's planes and a column for each thread. Positions have one row.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import within
from ....core.device.language import tl, triton
from ....core.device.vectors import elements_of, load_vectors, store_vectors, vectors_of


class Functions(NamedTuple):
    """A map's, from `maps.py`. Each but `weight` also takes the geometry.

    One that it lacks is 0, since Triton 3.6 takes no None in a nested record.
    """

    source: Any
    source_tag: Any
    target_tag: Any
    confine: Any = 0  # to the source, so that no load needs a mask
    tally: Any = 0  # a position's terms, if most have far fewer than others
    weight: Any = 0  # from the two tags, and the block's own weight


class Block(NamedTuple):
    """One dim of a block and its patch.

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


class Lengths(NamedTuple):
    source: Any
    target: Any
    terms: Any


class Axis(NamedTuple):
    functions: Functions
    block: Block
    geometry: Any
    lengths: Lengths


class Planes(NamedTuple):
    length: Any  # of the dim along which a thread's planes run
    is_whole: bool  # no thread has a spare one


class Array(NamedTuple):
    pointer: Any
    plane_strides: tuple[Any, Any]  # a thread's planes run along the first
    strides: tuple[Any, ...]
    plane_vector: int
    row_vector: int  # the longest along the last dim
    absent: float = 0  # what stands in for a term that is masked


@triton.jit
def plane_starts(
    arrays: tl.tuple, first: tl.tensor, other: tl.tensor, planes: Planes, HEIGHT: tl.constexpr
) -> tl.tuple:
    """For each array a row of pointers for each vector of planes, and which of those exist.

    Spare rows repeat the last.
    """
    starts: tl.tuple = ()
    exist: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        vectors = tl.arange(0, HEIGHT // arrays[at].plane_vector)[:, None]
        plane = first + vectors * arrays[at].plane_vector
        exist += ((plane < planes.length) | planes.is_whole,)
        if not planes.is_whole:
            plane = tl.minimum(plane, planes.length - arrays[at].plane_vector)
        offsets = plane * arrays[at].plane_strides[0] + other * arrays[at].plane_strides[1]
        starts += (arrays[at].pointer + offsets,)
    return starts, exist


@triton.jit
def output_positions(number: tl.tensor, axis: Axis) -> tl.tuple:
    """Those of block `number`, and which exist. A spare output repeats the last."""
    positions: tl.tuple = ()
    exists: tl.tuple = ()
    for at in tl.static_range(len(axis.block.uses)):
        position = number * len(axis.block.uses) + at
        exists += (position < axis.lengths.target,)
        positions += (tl.minimum(position, axis.lengths.target - 1) if at > 0 else position,)
    return positions, exists


@triton.jit
def patch_positions(number: tl.tensor, first_term: tl.tensor, axis: Axis) -> tl.tuple:
    """For each place of block `number`'s patch: its position, whether it is there, and its tag."""
    outputs, _ = output_positions(number, axis)
    places: tl.tuple = ()
    for at in tl.static_range(len(axis.block.offsets)):
        if axis.block.advance:
            position = number * axis.block.advance + axis.block.offsets[at]
            present = tl.full(position.shape, True, tl.int1)
        else:
            position, present = axis.functions.source(
                outputs[at // len(axis.block.uses[0])],
                first_term + axis.block.offsets[at],
                axis.geometry,
            )
        tag = axis.functions.source_tag(position, axis.geometry)
        if axis.functions.confine == 0:
            present &= within(position, axis.lengths.source)
        else:
            position = axis.functions.confine(position, axis.geometry)
        places += ((position, present, tag),)
    return places


@triton.jit
def _moved(starts: tl.tuple, arrays: tl.tuple, position: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    moved: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        moved += (starts[at] + position * arrays[at].strides[DIM],)
    return moved


@triton.jit
def _load(starts: tl.tensor, mask: tl.tensor, array: Array, COUNT: tl.constexpr) -> tl.tuple:
    """The values at so many positions side by side."""
    ROWS: tl.constexpr = starts.shape[0]
    masks = tl.ravel(tl.broadcast_to(mask, starts.shape))
    if COUNT > array.row_vector:
        later = starts + COUNT // 2 * array.strides[len(array.strides) - 1]
        values = _load(starts, mask, array, COUNT // 2) + _load(later, mask, array, COUNT // 2)
    elif array.plane_vector > 1:
        vectors = load_vectors(tl.ravel(starts), masks, array.plane_vector, False, array.absent)
        vectors = tl.permute(
            tl.reshape(vectors, [ROWS, mask.shape[1], array.plane_vector]), 0, 2, 1
        )
        values = (tl.reshape(vectors, [ROWS * array.plane_vector, mask.shape[1]]),)
    else:
        vectors = load_vectors(tl.ravel(starts), masks, COUNT, False, array.absent)
        values = elements_of(vectors, starts)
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
    """A term is TERM of the sources' values and the tags. `tags` has those of the slower dims."""
    DIM: tl.constexpr = len(tags)
    patch: tl.tuple = ()
    for at in tl.static_range(len(places[DIM])):
        position, present, tag = places[DIM][at]
        if axes[DIM].block.advance and axes[DIM].functions.confine == 0:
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
                    _load(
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
def _store(
    starts: tl.tensor,
    values: tl.tuple,
    mask: tl.tensor,
    array: Array,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:
    """Some of the values of a row. `mask` has a row for each plane."""
    ROWS: tl.constexpr = starts.shape[0]
    if COUNT > array.row_vector:
        later = starts + COUNT // 2 * array.strides[len(array.strides) - 1]
        _store(starts, values, mask, array, FIRST, COUNT // 2)
        _store(later, values, mask, array, FIRST + COUNT // 2, COUNT // 2)
    else:
        if array.plane_vector > 1:
            vectors = tl.reshape(values[FIRST], [ROWS, array.plane_vector, starts.shape[1]])
            vectors = tl.reshape(tl.permute(vectors, 0, 2, 1), [starts.numel, array.plane_vector])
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
    """Each output has a value for each target. `outputs` has each dim's starts and masks."""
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
                _store(
                    moved[number], row, present & planes_exist[number], targets[number], 0, len(row)
                )
