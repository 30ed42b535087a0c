"""Which elements each thread has, and its loads and stores.

A tile's columns run along memory, and either they or its rows are reduced. Values have a row for
each thread and a column for each element of its vector, or one column if those are all the same.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, advanced, integer, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import to_accumulator
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile


class Layout(NamedTuple):
    """A step is `tile.depth` tiles, one after another along the reduced axis.

    Threads take `run` vectors of a row, then the same of each other row, and then the next `run`.
    With a short run a warp reads whole sectors of an operand that lies down the rows, too.
    """

    tile: Tile
    run: int
    is_inner: bool  # the columns are reduced


class Array(NamedTuple):
    pointer: Any
    origin: Any  # or a constant's value
    number: int = 0  # of its strides in each nest
    piece: int = 0  # how many of a vector's elements one access moves; 0 if they are all one
    is_held: bool = True  # it is the same all along the reduced axis
    streams: bool = False
    is_constant: bool = False


class Axes(NamedTuple):
    kept: Nest
    reduced: Nest
    layout: Layout


class Place(NamedTuple):
    """Of each thread's vector along one axis. A spare lane has the last, so no load is masked."""

    is_first: Any
    exists: Any
    offsets: Any


@triton.jit
def _place(
    start: tl.tensor, nest: Nest, layout: Layout, ACROSS: tl.constexpr, IS_FULL: tl.constexpr
) -> Place:
    VECTOR: tl.constexpr = layout.tile.load_vector
    thread = tl.arange(0, layout.tile.height * layout.tile.width // VECTOR)
    index = integer(start, nest.bits.indices)
    if ACROSS:
        runs = thread // (layout.run * layout.tile.height)
        index += (runs * layout.run + thread % layout.run) * VECTOR
    else:
        index += thread // layout.run % layout.tile.height
    last = nest.length - (VECTOR if ACROSS else 1)
    return Place(
        index == 0, index <= last, offsets_at(index if IS_FULL else tl.minimum(index, last), nest)
    )


@triton.jit
def kept_place(start: tl.tensor, axes: Axes) -> Place:
    place: Place = _place(start, axes.kept, axes.layout, not axes.layout.is_inner, False)
    return place


@triton.jit
def reduced_places(start: tl.tensor, axes: Axes, IS_FULL: tl.constexpr = False) -> Place:
    """Each field has an entry for each tile of a step. One that IS_FULL has no spare lanes."""
    SIDE: tl.constexpr = axes.layout.tile.width if axes.layout.is_inner else axes.layout.tile.height
    is_first: tl.tuple = ()
    exists: tl.tuple = ()
    offsets: tl.tuple = ()
    for at in tl.static_range(axes.layout.tile.depth):
        place = _place(start + at * SIDE, axes.reduced, axes.layout, axes.layout.is_inner, IS_FULL)
        is_first += (place.is_first,)
        exists += (place.exists,)
        offsets += (place.offsets,)
    return Place(is_first, exists, offsets)


@triton.jit
def _starts(array: Array, kept: tl.tuple, reduced: tl.tuple) -> tl.tensor:
    """From the offsets along each axis."""
    starts = advanced(array.pointer + array.origin, kept[array.number])
    return starts if array.is_held else advanced(starts, reduced[array.number])


@triton.jit
def _later(starts: tl.tensor, array: Array, axes: Axes, ELEMENTS: tl.constexpr) -> tl.tensor:
    """So many elements further along each vector."""
    if array.piece > 1:
        later = starts + ELEMENTS
    elif axes.layout.is_inner:
        later = advanced(starts, axes.reduced.strides[array.number][0] * ELEMENTS)
    else:
        later = advanced(starts, axes.kept.strides[array.number][0] * ELEMENTS)
    return later


@triton.jit
def _load(starts: tl.tensor, array: Array, axes: Axes, COUNT: tl.constexpr) -> tl.tensor:
    """By halves. Triton would spread the pieces of one load over several threads."""
    if max(array.piece, 1) == COUNT:
        values = load_vectors(starts, tl.full(starts.shape, True, tl.int1), COUNT, array.streams)
    else:
        low = _load(starts, array, axes, COUNT // 2)
        high = _load(_later(starts, array, axes, COUNT // 2), array, axes, COUNT // 2)
        values = tl.reshape(tl.permute(tl.join(low, high), 0, 2, 1), [starts.shape[0], COUNT])
    return values


@triton.jit
def _store(starts: tl.tensor, values: tl.tensor, mask: tl.tensor, array: Array, axes: Axes) -> None:
    if max(array.piece, 1) == values.shape[1]:
        store_vectors(starts, values, mask)
    else:
        HALF: tl.constexpr = values.shape[1] // 2
        low, high = tl.split(tl.permute(tl.reshape(values, [starts.shape[0], 2, HALF]), 0, 2, 1))
        _store(starts, low, mask, array, axes)
        _store(_later(starts, array, axes, HALF), high, mask, array, axes)


@triton.jit
def load(array: Array, kept: tl.tuple, reduced: tl.tuple, axes: Axes) -> tl.tensor:
    """In float32 or wider."""
    if array.is_constant:
        values = tl.full([1, 1], array.origin, tl.float32)
    else:
        COUNT: tl.constexpr = axes.layout.tile.load_vector if array.piece else 1
        values = _load(_starts(array, kept, reduced), array, axes, COUNT)
        values = to_accumulator(values, array.piece > 1)
    return values


@triton.jit
def store(
    array: Array,
    values: tl.tensor,
    mask: tl.tensor,
    kept: tl.tuple,
    reduced: tl.tuple,
    axes: Axes,
    displacement: tl.tensor = 0,
) -> None:
    COUNT: tl.constexpr = axes.layout.tile.load_vector if array.piece else 1
    values = tl.broadcast_to(values, [mask.shape[0], COUNT]).to(array.pointer.dtype.element_ty)
    _store(_starts(array, kept, reduced) + displacement, values, mask, array, axes)


@triton.jit
def load_held(arrays: tl.tuple, kept: Place, axes: Axes) -> tl.tuple:
    """Any other array has a 0 in its place."""
    values: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        if arrays[at].is_held:
            values += (load(arrays[at], kept.offsets, (), axes),)
        else:
            values += (tl.zeros([1, 1], tl.float32),)
    return values


@triton.jit
def load_step(arrays: tl.tuple, kept: Place, places: Place, axes: Axes) -> tl.tuple:
    """For each tile, the values of each array. One that is held has a 0 in its place."""
    tiles: tl.tuple = ()
    for number in tl.static_range(axes.layout.tile.depth):
        values: tl.tuple = ()
        for at in tl.static_range(len(arrays)):
            if arrays[at].is_held:
                values += (tl.zeros([1, 1], tl.float32),)
            else:
                values += (load(arrays[at], kept.offsets, places.offsets[number], axes),)
        tiles += (values,)
    return tiles


@triton.jit
def with_held(arrays: tl.tuple, loaded: tl.tuple, held: tl.tuple) -> tl.tuple:
    """The tiles of `load_step`, filled in from `load_held`."""
    tiles: tl.tuple = ()
    for number in tl.static_range(len(loaded)):
        values: tl.tuple = ()
        for at in tl.static_range(len(arrays)):
            values += (held[at] if arrays[at].is_held else loaded[number][at],)
        tiles += (values,)
    return tiles
