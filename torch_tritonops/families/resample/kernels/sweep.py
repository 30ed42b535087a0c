"""A resizing by tables in one pass: a thread sweeps down a column of outputs, in a few planes.

It sums each row of the source across once, and keeps the latest of those sums in registers, from
which it sums each output down. So an output costs the sum of the two dims' taps, and nothing goes
through memory between the dims.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Array, Nest, advanced, offsets_at
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.overlap import Overlap, wait_for_previous
from ....core.device.patches import load_side_by_side, store_side_by_side
from ....core.tiles import Tile
from .axes import Planes, plane_starts
from .weights import Table, listed_weight, span_in


class Taps(NamedTuple):
    table: Table
    most: int  # that a position has


class Strips(NamedTuple):
    """Programs run across a strip of the target's rows, and then across the next."""

    programs: Any  # of one strip
    rows: Any


@triton.jit
def _across(
    starts: tl.tensor, count: tl.tensor, weights: tl.tuple, source: Array, tile: Tile
) -> tl.tensor:
    total = tl.zeros([tile.height, tile.width], tl.float32)
    is_dense: tl.constexpr = not isinstance(source.access.strides[1], tl.tensor)
    for tap in tl.static_range(len(weights)):
        own = starts + tap if is_dense else advanced(starts, source.access.strides[1] * tap)
        (value,) = load_side_by_side(own, count > tap, source, 1)
        total = tl.fma(tl.broadcast_to(weights[tap], total.shape), value.to(tl.float32), total)
    return total


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_resize")
def sweep(
    source: Array,
    target: Array,
    threads: Nest,
    planes: Planes,
    down: Taps,
    across: Taps,
    strips: Strips,
    tile: Tile,
    overlap: Overlap,
) -> None:
    """`threads` gives a thread's first plane, its place among the others, and its column.

    The tile has a row for each of a thread's planes, and a column for each thread.
    """
    program = tl.program_id(0) + wait_for_previous(overlap)
    thread = program % strips.programs * tile.width + tl.arange(0, tile.width)[None, :]
    _, _, plane, other, column = offsets_at(tl.minimum(thread, threads.length - 1), threads)
    starts, planes_exist = plane_starts((source, target), plane, other, planes, tile.height)
    span = span_in(column, across.table)
    weights: tl.tuple = ()
    for tap in tl.static_range(across.most):
        weights += (listed_weight(span, span[0] + tap, 0),)
    sources = starts[0] + span[0] * source.access.strides[1]
    targets = starts[1] + column * target.access.strides[1]
    exists = (thread < threads.length) & planes_exist[1]

    top = program // strips.programs * strips.rows
    spans, values, height, strides = down.table
    first, count = tl.load(spans + top), tl.load(spans + height + top)
    unread = first
    latest: tl.tuple = ()
    for _ in tl.static_range(down.most):
        latest += (tl.zeros([tile.height, tile.width], tl.float32),)
    for output in tl.range(top, tl.minimum(top + strips.rows, height), loop_unroll_factor=1):
        # These small loads come early, so that they wait beside those of the source.
        following = spans + tl.minimum(output + 1, height - 1)
        next_first, next_count = tl.load(following), tl.load(following + height)
        own: tl.tuple = ()
        newest = values + (output * strides[0] + count - 1)
        for age in tl.static_range(down.most):
            own += (tl.load(newest - age * strides[1], count > age),)
        for row in tl.range(tl.maximum(unread, first), first + count, loop_unroll_factor=1):
            at_row = advanced(sources, row * source.access.strides[0])
            latest = (_across(at_row, span[1], weights, source, tile),) + latest[:-1]
        total = tl.zeros_like(latest[0])
        for age in tl.static_range(down.most):
            total = tl.where(count > age, tl.fma(own[age], latest[age], total), total)
        result = (total.to(target.pointer.dtype.element_ty),)
        store_side_by_side(
            advanced(targets, output * target.access.strides[0]), result, exists, target, 0, 1
        )
        unread, first, count = first + count, next_first, next_count
