"""A resizing by tables in one pass: a thread sweeps down a column of outputs, in a few planes.

It sums each row of the source across once, and keeps the latest of those sums in registers, from
which it sums each output down. So an output costs the sum of the two dims' taps, and nothing goes
through memory between the dims.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Array, Nest, advanced, offsets_at
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.numbers import to_accumulator
from ....core.device.overlap import Overlap, wait_for_previous
from ....core.device.patches import load_side_by_side, store_side_by_side
from ....core.device.vectors import prefetch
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
    last_source: Any  # the last row that may be prefetched


@triton.jit
def _across(
    starts: tl.tensor, count: tl.tensor, weights: tl.tuple, source: Array, tile: Tile
) -> tl.tensor:
    total = tl.zeros([tile.height, tile.width], tl.float32)
    is_dense: tl.constexpr = not isinstance(source.access.strides[1], tl.tensor)
    for tap in tl.static_range(len(weights)):
        own = starts + tap if is_dense else advanced(starts, source.access.strides[1] * tap)
        (value,) = load_side_by_side(own, count > tap, source, 1)
        weight = tl.broadcast_to(weights[tap], total.shape)
        total = tl.fma(weight, to_accumulator(value, True), total)
    return total


@triton.jit
def _prefetch_row(starts: tl.tensor, row: tl.tensor, source: Array, strips: Strips) -> None:
    prefetch(advanced(starts, tl.minimum(row, strips.last_source) * source.access.strides[0]))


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
    PLANES: tl.constexpr,
    overlap: Overlap,
) -> None:
    """Resize. `threads` gives a thread's first plane, its place among the others, and its column.

    The tile has a column for each thread. Its rows are the thread's PLANES, which share their
    weights. If there is one plane, they are further places in `threads`.
    """
    program = tl.program_id(0) + wait_for_previous(overlap)
    PLACES: tl.constexpr = tile.height // PLANES
    turn = program % strips.programs * PLACES + tl.arange(0, PLACES)[:, None]
    thread = turn * tile.width + tl.arange(0, tile.width)[None, :]
    _, _, plane, other, column = offsets_at(tl.minimum(thread, threads.length - 1), threads)
    starts, planes_exist = plane_starts((source, target), plane, other, planes, PLANES)
    span = span_in(column, across.table)
    weights: tl.tuple = ()
    for tap in tl.static_range(across.most):
        weights += (listed_weight(span, span[0] + tap, 0),)
    sources = starts[0] + span[0] * source.access.strides[1]
    targets = starts[1] + column * target.access.strides[1]
    exists = (thread < threads.length) & planes_exist[1]

    top = program // strips.programs * strips.rows
    spans, values, height = down.table
    row, count = tl.load(spans + top), tl.load(spans + height + top)
    stop = row + count
    _prefetch_row(sources, row + 1, source, strips)
    latest: tl.tuple = ()
    for _ in tl.static_range(down.most):
        latest += (tl.zeros([tile.height, tile.width], tl.float32),)
    for output in tl.range(top, tl.minimum(top + strips.rows, height), loop_unroll_factor=1):
        # These small loads come early, so that they wait beside those of the source.
        following = advanced(spans, tl.minimum(output + 1, height - 1))
        next_first, next_count = tl.load(following), tl.load(advanced(following, height))
        own: tl.tuple = ()
        for age in tl.static_range(down.most):
            own += (tl.load(advanced(values, tl.maximum(count - 1 - age, 0) * height + output)),)
        while row < stop:  # Triton 3.6 stops carrying a value that only bounds an inner `for`
            at_row = advanced(sources, row * source.access.strides[0])
            _prefetch_row(sources, row + 2, source, strips)
            latest = (_across(at_row, span[1], weights, source, tile),) + latest[:-1]
            row += 1
        total = tl.zeros_like(latest[0])
        for age in tl.static_range(down.most):
            total = tl.where(count > age, tl.fma(own[age], latest[age], total), total)
        result = (total.to(target.pointer.dtype.element_ty),)
        in_row = advanced(targets, output * target.access.strides[0])
        store_side_by_side(in_row, result, exists, target, 0, 1)
        row, stop, count = tl.maximum(row, next_first), next_first + next_count, next_count
