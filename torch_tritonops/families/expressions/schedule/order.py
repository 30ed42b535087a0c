"""The order in which a reduction combines its terms, and so the bits of a sum.

It follows from the `Axis` alone: the sizes, and the order of the dims in memory. No dtype, stride
or alignment has a say, nor does anything else that the kernel loads or stores. So every tile gives
the same bits, and a sum will have them too when it is fused with other ops.

1. Up to four neighbours in memory, a *quad*, are added by pairs.
2. A *step* has `depth` quads for each of some *lanes*. A lane adds its own in turn, and then adds
   that to the total of its earlier steps.
3. The lanes are added by pairs.
4. If rows are few and long, each is split into *shares*, whose totals are a further reduction.

The numbers are those that suit 16 bits. A thread then has two lanes, and in float32 it has one.
"""

import math
from typing import NamedTuple

from ....core.integers import (
    ceil_div,
    gcd,
    maximum,
    minimum,
    next_power_of_two,
    previous_power_of_two,
)
from ....core.plan import Device
from ....core.tiles import WARP
from ..nodes import Axis, memory_order
from .rows_problem import LONGEST_VECTOR, is_small

THREADS = 256  # of a program that steps
MOST_THREADS = 1024

QUAD = 4
_STEP_ELEMENTS = 16  # that a lane loads before it waits: 64 bytes for each thread
_SECTOR, _LINE = 16, 64  # in elements
_MOST_UNSPLIT_STEPS = 6  # a second launch takes as long
_LONGEST_CHAIN = 8  # of steps down a column, where more threads could share them
_LONGEST_OWN_COLUMN = 20  # up to which one thread holds two columns, and needs no other's terms
_COLUMN_DEPTH = 8  # of each thread that holds a part of a longer one

# On each processor. A thread that keeps more than so many totals leaves room for only half.
RESIDENT_THREADS, _MOST_LIGHT_TOTALS = 1024, 8
_SHARE_STEPS, _MOST_SHARES = 2, 1024

# Rows are read a second time from L2 if each processor's take up to so many times its part of it.
# Their reads are staggered, so few rows are there whole. On an H100 this makes 512 KB.
_CACHED_PARTS = 2
_ROWS_OF_SMALL_PROGRAMS = 16  # so many must fit there at once, or else programs are twice as large
_LEAST_BUSY_SHARE = 0.9  # of the processors, for rows that are not split
_FEW_RESULTS = 32


class Order(NamedTuple):
    """This is the order of a reduction's terms.

    Share `n` takes `steps` steps, `stride` terms apart, from term `n * spacing` of its rows.
    """

    vector: int  # the longest that the sizes allow, of which a lane has a quad
    quad: int
    lanes: int
    depth: int
    rows: int  # the fewest threads along the kept axis that use whole sectors
    shares: int = 1
    spacing: int = 0
    steps: int = 1
    stride: int = 1
    is_whole: bool = True  # one step covers a row, and the kernel may rely on that
    has_few_results: bool = False


class _Shape(NamedTuple):
    kept: int
    length: int
    run: int  # the elements from the fastest dim to the first that is of the other kind
    is_inner: bool
    is_kept_first: bool
    is_small: bool


def cached_bytes(device: Device) -> int:
    """Return how much a program may read, and still find in L2 when it reads it again."""
    return _CACHED_PARTS * device.cached_bytes // previous_power_of_two(device.processors)


def fills(programs: int, device: Device) -> bool:
    return programs >= _LEAST_BUSY_SHARE * device.processors


def select_order(axis: Axis, totals: int, device: Device) -> Order:
    """Return the order of an axis's terms. `totals` is the number that are kept for each row.

    Over many results, rounding errors in float32 are on the whole no worse than ATen's. In one of a
    few, chance may make them so, and those are summed in float64 where the GPU is quick at it.
    """
    shape = _shape_of(axis)
    if shape.is_small and not axis.rereads:
        order = None
    else:
        order = _whole_row(shape, axis) if shape.is_inner else _whole_column(shape, axis)
    order = order or _in_steps(shape, axis, totals, device)
    return order._replace(has_few_results=shape.kept < _FEW_RESULTS and device.has_fast_float64)


def _shape_of(axis: Axis) -> _Shape:
    sizes, order = axis.like.sizes, memory_order(axis.like)
    is_inner, is_kept_first = axis.is_inner, axis.is_kept_first
    end = next((at for at, dim in enumerate(order) if (dim in axis.dims) != is_inner), len(order))
    run = math.prod([sizes[dim] for dim in order[:end]])
    run = gcd(run, axis.run) if is_inner else run
    length = math.prod([sizes[dim] for dim in order if dim in axis.dims])
    kept = math.prod([sizes[dim] for dim in order if dim not in axis.dims])
    return _Shape(kept, length, run, is_inner, is_kept_first, is_small(kept * length, is_inner))


def _vector_of(shape: _Shape) -> tuple[int, int]:
    """Return the longest vector, and the longest in float32."""
    vector = 1 if shape.is_small else int(gcd(shape.run, LONGEST_VECTOR))
    return vector, min(vector, QUAD)


def _rows_for(shape: _Shape, axis: Axis, elements: int) -> int:
    """Return the threads along the kept axis with which a tile has so many side by side."""
    if not shape.is_inner:
        threads = minimum(minimum(shape.run, elements) // _vector_of(shape)[0], WARP)
    elif axis.is_crossed:
        threads = minimum(_SECTOR, shape.kept)
    elif shape.run < shape.length:
        threads = minimum(elements // next_power_of_two(minimum(shape.run, elements)), shape.kept)
    else:
        threads = 1
    return int(next_power_of_two(minimum(threads, WARP)))


def _whole_row(shape: _Shape, axis: Axis) -> Order | None:
    vector, quad = _vector_of(shape)
    quads, deepest = shape.length // quad, _STEP_ELEMENTS // quad
    # Where a row is stored too, its threads must write whole sectors between them.
    width = minimum(2 * _SECTOR if quads >= _STEP_ELEMENTS else _SECTOR, shape.length)
    least = (width if axis.rereads else vector) // quad
    if quad < QUAD:  # one short load for each thread would leave the memory idle
        least = minimum(least, ceil_div(shape.length, QUAD))
    lanes = int(next_power_of_two(maximum(ceil_div(quads, deepest), least)))
    # With an address for each element, a program that has a processor to itself is slow.
    most_rows, rows = MOST_THREADS * quad // QUAD // lanes, _rows_for(shape, axis, 2 * _SECTOR)
    # A tile that is half as high as a sector is long still beats a second read.
    if not most_rows or (axis.is_crossed and 2 * most_rows < rows):
        return None
    quarter = ceil_div(deepest, 4)  # depths come in these, so that lengths share variants
    depth = minimum(ceil_div(quads, lanes * quarter) * quarter, quads)
    return Order(vector, quad, lanes, int(depth), min(rows, most_rows), stride=shape.length)


def _whole_column(shape: _Shape, axis: Axis) -> Order | None:
    """Return the order in which one step covers a column, if it can.

    Only a column that is needed again is worth the registers.
    """
    rows = _rows_for(shape, axis, 2 * _SECTOR)
    if not axis.rereads or shape.length * rows > _COLUMN_DEPTH * MOST_THREADS // 2:
        return None
    is_own = shape.length <= _LONGEST_OWN_COLUMN and not axis.is_crossed
    lanes = 1 if is_own else int(next_power_of_two(ceil_div(shape.length, _COLUMN_DEPTH)))
    depth = minimum(ceil_div(shape.length, 4 * lanes) * 4, shape.length)
    return Order(_vector_of(shape)[0], 1, lanes, int(depth), rows, stride=shape.length)


def _in_steps(shape: _Shape, axis: Axis, totals: int, device: Device) -> Order:
    if shape.is_small:
        order = _small(shape)
    elif shape.is_inner:
        vector, quad = _vector_of(shape)
        rows = _rows_for(shape, axis, _LINE)
        order = Order(vector, quad, THREADS // rows * vector // quad, _STEP_ELEMENTS // quad, rows)
    else:
        order = _down_columns(shape, axis, device)
    tiles = ceil_div(shape.kept, order.rows * (1 if shape.is_inner else order.vector))
    reread = 2 * order.rows * shape.length * axis.rereads  # bytes, in 16 bits
    is_cached = shape.is_inner and not axis.is_crossed and 0 < reread <= cached_bytes(device)
    if is_cached := is_cached and not shape.is_small and fills(tiles, device):
        # The larger a program, the fewer run at once, and the fewer rows L2 has to hold.
        order = order._replace(
            lanes=order.lanes
            * (2 if reread > cached_bytes(device) // _ROWS_OF_SMALL_PROGRAMS else 1)
        )
    side = order.lanes * order.quad * order.depth
    order = order._replace(steps=ceil_div(shape.length, side), stride=side, is_whole=False)
    is_light = shape.is_inner or totals * order.vector <= _MOST_LIGHT_TOTALS
    resident = device.processors * RESIDENT_THREADS // THREADS // (1 if is_light else 2)
    if is_cached or order.steps <= _MOST_UNSPLIT_STEPS or 2 * tiles > resident:
        return order
    return _split(order, shape, tiles, resident)


def _split(order: Order, shape: _Shape, tiles: int, resident: int) -> Order:
    steps, side = order.steps, order.stride
    if shape.is_inner and not shape.is_kept_first:
        # Many short shares run through memory in order, which a norm's next pass relies on.
        each = maximum(_SHARE_STEPS, ceil_div(steps, _MOST_SHARES))
        if tiles * ceil_div(steps, each) > 2 * resident:
            return order._replace(shares=ceil_div(steps, each), spacing=each * side, steps=each)
    # All programs are resident at once, and take turns so as to run through memory together.
    each = ceil_div(steps, resident // tiles)
    shares = ceil_div(steps, each)
    return order._replace(shares=shares, spacing=side, steps=each, stride=shares * side)


def _down_columns(shape: _Shape, axis: Axis, device: Device) -> Order:
    vector, in_float32 = _vector_of(shape)
    depth = minimum(_STEP_ELEMENTS // in_float32, next_power_of_two(shape.length))
    across, columns = _rows_for(shape, axis, _LINE), shape.kept // vector
    if columns < device.processors * across:
        # Narrow strips of the kept axis make more programs, which may spare a split.
        narrow = _rows_for(shape, axis, _SECTOR)
        across = (
            narrow if shape.length * narrow <= _MOST_UNSPLIT_STEPS * depth * THREADS else across
        )
    elif not axis.is_crossed:
        # A sum across threads is dear, so no more share a column than are needed to fill the GPU.
        busy = ceil_div(device.processors * RESIDENT_THREADS, columns)
        lanes = next_power_of_two(maximum(busy, ceil_div(shape.length, depth * _LONGEST_CHAIN)))
        across = maximum(across, THREADS // lanes)
    lanes = int(next_power_of_two(minimum(ceil_div(shape.length, depth), THREADS // across)))
    return Order(vector, 1, lanes, int(depth), THREADS // lanes)


def _small(shape: _Shape) -> Order:
    """Return one of a few orders, since a small call's matters too little to repay a compile."""
    depth = _STEP_ELEMENTS // 2
    *fewer, most = (1, 8, WARP, THREADS) if shape.is_inner else (1, 8, WARP)
    lanes = next((each for each in fewer if each * depth >= shape.length), most)
    unsplit = _MOST_UNSPLIT_STEPS * depth * lanes
    if not shape.is_inner and unsplit < shape.length <= 4 * unsplit:
        lanes *= 4  # the host sets the pace, so a launch costs more than partly used sectors
    return Order(1, 1, lanes, depth, THREADS // lanes)
