"""The elementwise kernel for inputs that can be read in the target's order.

A tile's rows are steps of one loop, so a thread unravels its columns once and then only adds a
stride. Which operands move in vectors is passed at run time, so that layouts share a binary. The
others hold one element for each vector, or in a kernel that `SCATTERS` hold them anywhere.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, dot, integer, quotients
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .evaluate import Formula, evaluate


class Strided(NamedTuple):
    pointer: Any
    origin: Any
    row_stride: Any
    end: Any
    has_vectors: Any


class Rows(NamedTuple):
    """The loop that they step along may end first. The nest's last coordinate tracks it."""

    stride: Any
    size: Any
    ragged_tile: Any  # if one has a partial vector, and so must move single elements


@triton.jit
def _offsets(index: tl.tensor, nest: Nest, NUMBER: tl.constexpr) -> tl.tensor:
    return dot(quotients(index, nest.divisors), nest.strides[NUMBER], nest.bits.offsets)


@triton.jit
def _load_vectors(
    source: Strided, is_wanted: tl.tensor, firsts: tl.tensor, row: tl.tensor, VECTOR: tl.constexpr
) -> tl.tensor:
    values = tl.zeros([row.shape[0], VECTOR], source.pointer.dtype.element_ty)
    if is_wanted:
        offsets = firsts + (source.origin + row * source.row_stride)
        starts = source.pointer + tl.minimum(offsets, (source.end & -VECTOR) - VECTOR)
        values = load_vectors(starts, tl.full(row.shape, True, tl.int1), VECTOR)
    return values


@triton.jit
def _load_singles(source: Strided, columns: tl.tensor, row: tl.tensor) -> tl.tensor:
    offsets = columns + (source.origin + row * source.row_stride)
    return tl.load(source.pointer + tl.minimum(offsets, source.end - 1))


@triton.jit
def _load(
    sources: tl.tuple,
    is_single: tl.tensor,
    columns: tl.tuple,
    row: tl.tensor,
    VECTOR: tl.constexpr,
    SCATTERS: tl.constexpr,
) -> tl.tuple:
    """Spare lanes read the last elements again.

    Vectors go first. Single elements are packed as they arrive, and any later load waits for that.
    """
    vectors: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        is_wanted = (sources[at].has_vectors != 0) & ~is_single
        vectors += (_load_vectors(sources[at], is_wanted, columns[at + 1][0], row, VECTOR),)
    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        loaded += (_completed(vectors[at], sources[at], is_single, columns[at + 1], row, SCATTERS),)
    return loaded


@triton.jit
def _completed(
    values: tl.tensor,
    source: Strided,
    is_single: tl.tensor,
    columns: tl.tuple,
    row: tl.tensor,
    SCATTERS: tl.constexpr,
) -> tl.tensor:
    if (source.has_vectors == 0) | is_single:
        if SCATTERS:
            values = _load_singles(source, columns[1], row[:, None])
        else:
            values = tl.broadcast_to(_load_singles(source, columns[0], row)[:, None], values.shape)
    return values


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_elementwise")
def elementwise_in_order(
    target: Strided,
    sources: tl.tuple,
    formula: Formula,
    rows: Rows,
    nest: Nest,
    tile: Tile,
    SCATTERS: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = tile.store_vector
    LANES: tl.constexpr = tile.width // VECTOR
    start, lane = last_first() * tile.width, tl.arange(0, tile.height * LANES).to(tl.uint32)
    row, lane = integer(lane // LANES, nest.bits.offsets), (lane % LANES).to(tl.int32)
    is_single = tl.full((), False, tl.int1)
    if SCATTERS and VECTOR > 1:
        is_single = (target.has_vectors == 0) | (last_first() == rows.ragged_tile)
    # With no vectors to store, neighbouring threads take neighbouring columns.
    firsts = start + lane * tl.where(is_single, 1, VECTOR)
    each = firsts[:, None] + tl.arange(0, VECTOR)[None, :] * tl.where(is_single, LANES, 1)
    last = nest.length - 1
    inside = (
        tl.minimum(firsts, tl.where(is_single, last, nest.length - VECTOR)),
        tl.minimum(each, last),
    )
    columns: tl.tuple = ()
    for at in tl.static_range(len(nest.strides)):
        columns += ((_offsets(inside[0], nest, at), _offsets(inside[1], nest, at)),)
    positions = columns[len(sources) + 1]
    positions = (
        tl.where(firsts <= last, positions[0], rows.size),
        tl.where(each <= last, positions[1], rows.size),
    )

    loaded = _load(sources, is_single, columns, row, VECTOR, SCATTERS)
    values = evaluate(loaded, formula, target.pointer.dtype.element_ty)
    down, left = target.origin + row * target.row_stride, rows.size - row * rows.stride
    if is_single:
        pointers = target.pointer + (columns[0][1] + down[:, None])
        tl.store(pointers, values, positions[1] < left[:, None])
    else:
        store_vectors(target.pointer + (columns[0][0] + down), values, positions[0] < left)
