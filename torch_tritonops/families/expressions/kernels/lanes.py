"""Which elements each thread has, and its loads and stores.

A tile's columns run along memory, and either they or its rows are reduced. Values have a row for
each thread and a column for each element of its vector, or one column if those are all the same.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Array, Nest, advanced, integer, offsets_at
from ....core.device.indices import Lookup, index_at
from ....core.device.language import tl, triton
from ....core.device.vectors import add_vectors, load_vectors, store_vectors
from ....core.tiles import Tile
from .random import Generator, drawn


class Layout(NamedTuple):
    """A step is `tile.depth` tiles, one after another along the reduced axis.

    Threads take `run` vectors of a row, then the same of each other row, and then the next `run`.
    With a short run a warp reads whole sectors of an operand that lies down the rows, too.
    """

    tile: Tile
    run: int
    is_inner: bool  # the columns are reduced
    quad: int = 1  # so many neighbours are one thread's, in several tiles if a vector is shorter


class Chosen(NamedTuple):
    """This is the index that chooses an array's rows. It is the same throughout a vector."""

    lookup: Lookup
    number: int
    origin: Any


class Pieces(NamedTuple):
    """This is the access of an `Array` in a kernel that works along rows."""

    piece: int = 0  # how many of a vector's elements one access moves; 0 if they are all one
    is_held: bool = True  # it is the same all along the reduced axis
    streams: bool = False
    is_position: bool = False  # it has no memory, and its values are its offsets
    generator: tuple[Generator, ...] = ()  # with one, its values are drawn for those offsets
    chosen: tuple[Chosen, ...] = ()  # it has one at most. A store then adds, by atomics.


class Axes(NamedTuple):
    kept: Nest
    reduced: Nest
    layout: Layout


class Place(NamedTuple):
    """This is the place of each thread's vector along one axis.

    A spare lane has the last, so no load is masked.
    """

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
        index += (runs * layout.run + thread % layout.run) * max(VECTOR, layout.quad)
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
    """Return a step's places along the reduced axis.

    Each field has an entry for each tile of a step. One that IS_FULL has no spare lanes.
    """
    SIDE: tl.constexpr = axes.layout.tile.width if axes.layout.is_inner else axes.layout.tile.height
    VECTOR: tl.constexpr = axes.layout.tile.load_vector
    GROUP: tl.constexpr = max(axes.layout.quad // VECTOR, 1)
    is_first: tl.tuple = ()
    exists: tl.tuple = ()
    offsets: tl.tuple = ()
    for at in tl.static_range(axes.layout.tile.depth):
        first = start + at // GROUP * GROUP * (SIDE - VECTOR) + at * VECTOR
        place = _place(first, axes.reduced, axes.layout, axes.layout.is_inner, IS_FULL)
        is_first += (place.is_first,)
        exists += (place.exists,)
        offsets += (place.offsets,)
    return Place(is_first, exists, offsets)


@triton.jit
def _starts(array: Array, kept: tl.tuple, reduced: tl.tuple) -> tl.tuple:
    """Return each vector's address, from its offsets along each axis, and whether it has one.

    A vector whose index is out of bounds has the address of the first row.
    """
    starts = advanced(array.pointer + array.origin, kept[array.number])
    starts = starts if array.access.is_held else advanced(starts, reduced[array.number])
    is_valid = tl.full(starts.shape, True, tl.int1)
    for at in tl.static_range(len(array.access.chosen)):
        places = array.access.chosen[at].origin + kept[array.access.chosen[at].number]
        if not array.access.is_held:
            places += reduced[array.access.chosen[at].number]
        index, is_valid = index_at(array.access.chosen[at].lookup, places, is_valid)
        starts = advanced(
            starts, tl.where(is_valid, index, 0) * array.access.chosen[at].lookup.stride
        )
    return starts, is_valid


@triton.jit
def _later(starts: tl.tensor, array: Array, axes: Axes, ELEMENTS: tl.constexpr) -> tl.tensor:
    """Return the addresses so many elements further along each vector."""
    if array.access.piece > 1:
        later = starts + ELEMENTS
    elif axes.layout.is_inner:
        later = advanced(starts, axes.reduced.strides[array.number][0] * ELEMENTS)
    else:
        later = advanced(starts, axes.kept.strides[array.number][0] * ELEMENTS)
    return later


@triton.jit
def _load(starts: tl.tensor, array: Array, axes: Axes, COUNT: tl.constexpr) -> tl.tensor:
    """Load vectors by halves, since Triton would spread the pieces of one load over several
    threads.
    """
    if max(array.access.piece, 1) == COUNT:
        values = load_vectors(
            starts, tl.full(starts.shape, True, tl.int1), COUNT, array.access.streams
        )
    else:
        low = _load(starts, array, axes, COUNT // 2)
        high = _load(_later(starts, array, axes, COUNT // 2), array, axes, COUNT // 2)
        values = tl.reshape(tl.permute(tl.join(low, high), 0, 2, 1), [starts.shape[0], COUNT])
    return values


@triton.jit
def _store(starts: tl.tensor, values: tl.tensor, mask: tl.tensor, array: Array, axes: Axes) -> None:
    if max(array.access.piece, 1) == values.shape[1] and len(array.access.chosen) > 0:
        add_vectors(starts, values, mask)
    elif max(array.access.piece, 1) == values.shape[1]:
        store_vectors(starts, values, mask)
    else:
        HALF: tl.constexpr = values.shape[1] // 2
        low, high = tl.split(tl.permute(tl.reshape(values, [starts.shape[0], 2, HALF]), 0, 2, 1))
        _store(starts, low, mask, array, axes)
        _store(_later(starts, array, axes, HALF), high, mask, array, axes)


@triton.jit
def load(array: Array, kept: tl.tuple, reduced: tl.tuple, axes: Axes) -> tl.tensor:
    COUNT: tl.constexpr = axes.layout.tile.load_vector if array.access.piece else 1
    if array.access.is_position:
        starts = kept[array.number] + (0 if array.access.is_held else reduced[array.number])
        fast = axes.reduced.strides if axes.layout.is_inner else axes.kept.strides
        if len(array.access.generator) > 0:
            values = drawn(starts, array.access.generator[0], COUNT)
        else:
            values = starts[:, None] + tl.arange(0, COUNT)[None, :] * fast[array.number][0]
    else:
        values = _load(_starts(array, kept, reduced)[0], array, axes, COUNT)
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
    COUNT: tl.constexpr = axes.layout.tile.load_vector if array.access.piece else 1
    values = tl.broadcast_to(values, [mask.shape[0], COUNT]).to(array.pointer.dtype.element_ty)
    starts, is_valid = _starts(array, kept, reduced)
    _store(starts + displacement, values, mask & is_valid, array, axes)


@triton.jit
def load_all(arrays: tl.tuple, kept: Place, reduced: tl.tuple, axes: Axes) -> tl.tuple:
    """Return each array's values at one place along the reduced axis. Held ones need no place."""
    values: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        values += (load(arrays[at], kept.offsets, reduced, axes),)
    return values


@triton.jit
def load_step(arrays: tl.tuple, kept: Place, places: Place, axes: Axes) -> tl.tuple:
    """Return the values of each array, for each tile of a step."""
    tiles: tl.tuple = ()
    for number in tl.static_range(axes.layout.tile.depth):
        tiles += (load_all(arrays, kept, places.offsets[number], axes),)
    return tiles
