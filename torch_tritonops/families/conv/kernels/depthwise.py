"""A depthwise convolution and its gradients. A thread works on a block of a plane, in registers.

The last two dims are *strips*: their taps are unrolled, and the block's outputs share each row of
the patch. Any other dim with a window is a *walk*, whose taps are the steps of a loop. A value has
a row for each of the thread's channels, and a column for each thread.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import (
    Array,
    Divisor,
    Nest,
    divided,
    integer,
    offsets_at,
    unravel,
    within,
)
from ....core.device.language import tl, triton
from ....core.device.numbers import to_accumulator
from ....core.device.padding import original
from ....core.device.patches import Block, load_patch, load_side_by_side, store_block, widened
from ....core.device.tiling import last_first
from ....core.device.vectors import vectors_of
from ....core.tiles import Tile
from ....core.window import PADDING_MODES

_MODES = tl.constexpr(PADDING_MODES)  # Triton 3.6 takes no string inside a nested tuple

NO_TAP = tl.constexpr(-1)

# A thread's offsets in the block's tensor and in the patch's, and then its coordinates.
_OWN, _OTHER, _CHANNEL, _DOWN, _ACROSS, _WALKED = map(tl.constexpr, range(6))


class Run(NamedTuple):
    """A run's positions lie along one dim of a tensor, and are loaded or stored together."""

    block: Block
    size: Any
    mode: int = 0  # among `PADDING_MODES`


class Strip(NamedTuple):
    """This is an unrolled dim. `taps[place][output]` joins a place of the patch to an output."""

    patch: Run
    outputs: Run
    window: Run
    taps: tuple[tuple[int, ...], ...]


class Walk(NamedTuple):
    """This is a looped dim.

    A tap of a position reads (position * step + start + tap * rise) / divisor.
    """

    step: Any
    start: Any
    rise: Any
    divisor: Divisor
    size: Any
    source_stride: Any
    weight_stride: Any
    mode: int


class Stencil(NamedTuple):
    """A stencil says how a block's positions find their terms in the source."""

    source: Array  # its last two strides are the strips'
    multiplier: Divisor  # so many neighbouring channels of the block read one of the source
    rows: Strip
    columns: Strip
    walks: tuple[Walk, ...]
    taps: Nest  # of the walks


@triton.jit
def _channels(array: Array, first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Return a row for each vector of a thread's channels."""
    return (
        first
        + tl.arange(0, COUNT // array.access.plane_vector)[:, None] * array.access.plane_vector
    )


@triton.jit
def _starts(array: Array, channels: tl.tensor, offset: tl.tensor) -> tl.tensor:
    return array.pointer + (channels * array.access.plane_strides[0] + offset)


@triton.jit
def _confined(position: tl.tensor, size: tl.tensor, MODE: tl.constexpr) -> tl.tuple:
    """Return a position in the tensor, and whether that exists."""
    if MODE > 0:
        NAME: tl.constexpr = _MODES[MODE]
        position = original(position, size, NAME)
    return position, within(position, size)


@triton.jit
def _places(run: Run, number: tl.tensor) -> tl.tuple:
    """Return the places of block `number`, as `load_patch` takes them."""
    places: tl.tuple = ()
    for at in tl.static_range(len(run.block.offsets)):
        position = number * run.block.advance + run.block.offsets[at]
        position, exists = _confined(position, run.size, run.mode)
        places += ((position, exists, position),)
    return places


@triton.jit
def _stored(run: Run, number: tl.tensor) -> tl.tuple:
    """Return where block `number` starts and which of its outputs exist, for `store_block`."""
    exists: tl.tuple = ()
    for at in tl.static_range(run.block.advance):
        exists += (number * run.block.advance + at < run.size,)
    return number * run.block.advance, exists


@triton.jit
def _load_row(
    array: Array, starts: tl.tensor, mask: tl.tensor, row: tl.tuple, places: tl.tuple, run: Run
) -> tl.tuple:
    """Load one row of a patch.

    `row` is a place along the slower strip, and `places` are those of the faster.
    """
    starts += row[0] * array.access.strides[0]
    return load_patch(
        (starts,), mask & row[1], ((), places), (row[2],), (array,), (run, run), widened
    )


@triton.jit
def _read_at(walk: Walk, own: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """Return the position in the source that a tap reads, and whether there is one."""
    scaled = own * walk.step + walk.start + tap * walk.rise
    if walk.divisor.constant:
        return _confined(scaled, walk.size, walk.mode)
    else:
        position = divided(tl.maximum(scaled, 0), walk.divisor)
        return position, (position * walk.divisor.size == scaled) & (position < walk.size)


@triton.jit
def _walked(stencil: Stencil, number: tl.tensor, place: tl.tuple) -> tl.tuple:
    """Return a step of the walks as offsets in the source and the weight, and where it exists."""
    to_source, to_weight = place[_OTHER], 0
    exists = tl.full(to_source.shape, True, tl.int1)
    taps = unravel(integer(number, 32), stencil.taps.divisors)
    for at in tl.static_range(len(stencil.walks)):
        position, is_inside = _read_at(stencil.walks[at], place[_WALKED + at], taps[at])
        exists &= is_inside
        to_source += position * stencil.walks[at].source_stride
        to_weight += taps[at] * stencil.walks[at].weight_stride
    return to_source, to_weight, exists


@triton.jit
def _weighed(totals: tl.tuple, values: tl.tuple, weights: tl.tuple, strip: Strip) -> tl.tuple:
    """Add the terms that one row of the patch gives one row of the block."""
    results: tl.tuple = ()
    for output in tl.static_range(len(totals)):
        total = totals[output]
        for at in tl.static_range(len(values)):
            if strip.taps[at][output] != NO_TAP:
                total = tl.fma(values[at], weights[strip.taps[at][output]], total)
        results += (total,)
    return results


@triton.jit
def _correlated(
    totals: tl.tuple, values: tl.tuple, gradients: tl.tuple, exist: tl.tuple, strip: Strip
) -> tl.tuple:
    """Add the terms that one row of the patch and one of the block give one row of the window.

    An output past the end has no terms. A product with its 0 would turn an infinity into a NaN.
    """
    results: tl.tuple = ()
    for tap in tl.static_range(len(totals)):
        total = totals[tap]
        for output in tl.static_range(len(gradients)):
            added = tl.fma(values[strip.patch.block.uses[output][tap]], gradients[output], total)
            total = tl.where(exist[0] & exist[1][output], added, total)
        results += (total,)
    return results


@triton.jit
def _filled(value: tl.tensor, rows: Run, columns: Run) -> tl.tuple:
    return ((value,) * len(columns.block.offsets),) * len(rows.block.offsets)


@triton.jit
def _add_patch(
    totals: tl.tuple,
    stencil: Stencil,
    weights: Array,
    place: tl.tuple,
    number: tl.tensor,
    tile: Tile,
) -> tl.tuple:
    """Add a patch's terms to the totals.

    A row of weights is loaded where it is used, and the compiler keeps only the first load.
    """
    to_source, to_weight, exists = _walked(stencil, number, place)
    channels = divided(_channels(stencil.source, place[_CHANNEL], tile.height), stencil.multiplier)
    starts = _starts(stencil.source, channels, to_source)
    filters = _starts(weights, _channels(weights, place[_CHANNEL], tile.height), to_weight)
    rows = _places(stencil.rows.patch, place[_DOWN])
    columns = _places(stencil.columns.patch, place[_ACROSS])
    zero, always = tl.zeros(exists.shape, tl.int32), tl.full(exists.shape, True, tl.int1)
    tap_rows, tap_columns = (
        _places(stencil.rows.window, zero),
        _places(stencil.columns.window, zero),
    )
    for at in tl.static_range(len(rows)):
        values = _load_row(stencil.source, starts, exists, rows[at], columns, stencil.columns.patch)
        results: tl.tuple = ()
        for output in tl.static_range(len(totals)):
            if stencil.rows.taps[at][output] == NO_TAP:
                results += (totals[output],)
            else:
                tap = tap_rows[stencil.rows.taps[at][output]]
                own = _load_row(weights, filters, always, tap, tap_columns, stencil.columns.window)
                results += (_weighed(totals[output], values, own, stencil.columns),)
        totals = results
    return totals


@triton.jit(repr=lambda _: "tritonops_depthwise")
def depthwise(
    target: Array, stencil: Stencil, weights: Array, bias: Array, threads: Nest, tile: Tile
) -> None:
    """Compute the convolution, or with the inverse taps the gradient of its input.

    `bias` may be None.
    """
    thread = last_first() * tile.width + tl.arange(0, tile.width)[None, :]
    place = offsets_at(tl.minimum(thread, threads.length - 1), threads)
    start = to_accumulator(tl.zeros([tile.height, tile.width], target.pointer.dtype.element_ty))
    if bias is not None:
        biases = _starts(bias, _channels(bias, place[_CHANNEL], tile.height), 0)
        start += to_accumulator(load_side_by_side(biases, thread >= 0, bias, 1)[0], True)
    totals = _filled(start, stencil.rows.outputs, stencil.columns.outputs)
    if len(stencil.walks) == 0:
        totals = _add_patch(totals, stencil, weights, place, 0, tile)
    else:
        for number in tl.range(stencil.taps.length, loop_unroll_factor=1):
            totals = _add_patch(totals, stencil, weights, place, number, tile)

    block: tl.tuple = ()
    for down in tl.static_range(len(totals)):
        row: tl.tuple = ()
        for across in tl.static_range(len(totals[down])):
            row += ((totals[down][across],),)
        block += (row,)
    outputs = (
        _stored(stencil.rows.outputs, place[_DOWN]),
        _stored(stencil.columns.outputs, place[_ACROSS]),
    )
    starts = _starts(target, _channels(target, place[_CHANNEL], tile.height), place[_OWN])
    is_own = thread < threads.length
    store_block(
        (starts,),
        block,
        is_own,
        (is_own,),
        outputs,
        (target,),
        (stencil.rows.outputs, stencil.columns.outputs),
        0,
    )


class Totals(NamedTuple):
    """This says where the sums of one split go: a row of channels for each tap, and then one for
    the bias.
    """

    pointer: Any
    channels: Any
    split_stride: Any
    sums_gradient: bool


@triton.jit
def _store_totals(
    pointers: tl.tensor, mask: tl.tensor, stride: tl.tensor, sums: tl.tuple, FIRST: tl.constexpr
) -> None:
    """Add up the threads that have the same channels, and store each sum a `stride` further on.

    Many sums pass between the threads together, which spares most of the barriers.
    """
    COUNT: tl.constexpr = triton.next_power_of_2(len(sums) - FIRST + 1) // 2
    CHANNELS: tl.constexpr = pointers.shape[0]
    LANES: tl.constexpr = pointers.shape[1]
    SHAPE: tl.constexpr = CHANNELS, sums[0].shape[1] // LANES, LANES, COUNT
    totals = tl.sum(tl.reshape(vectors_of(sums, FIRST, COUNT), SHAPE), 1)
    rows = (FIRST + tl.arange(0, COUNT)) * stride
    tl.store(pointers[:, :, None] + rows, totals, mask[:, :, None])
    if FIRST + COUNT < len(sums):
        _store_totals(pointers, mask, stride, sums, FIRST + COUNT)


@triton.jit(repr=lambda _: "tritonops_depthwise_weights")
def depthwise_weights(
    totals: Totals,
    stencil: Stencil,
    gradient: Array,
    blocks: Nest,
    grid: Nest,
    steps: tl.tensor,
    tile: Tile,
) -> None:
    """Sum the gradient of some channels' weights, at one step of the walks, over many blocks.

    `tile.depth` neighbouring threads have neighbouring channels, and the others other blocks.
    """
    LANES: tl.constexpr = tile.depth
    number, first_channel, split = offsets_at(tl.program_id(0), grid)
    thread = tl.arange(0, tile.width)[None, :]
    channel = tl.minimum(
        first_channel + thread % LANES * tile.height, totals.channels - tile.height
    )
    of_source = divided(_channels(stencil.source, channel, tile.height), stencil.multiplier)
    zero = to_accumulator(tl.zeros([tile.height, tile.width], gradient.pointer.dtype.element_ty))
    sums, plain = _filled(zero, stencil.rows.window, stencil.columns.window), zero
    for step in tl.range(steps, loop_unroll_factor=1):
        block = (split * steps + step) * (tile.width // LANES) + thread // LANES
        place = offsets_at(tl.minimum(block, blocks.length - 1), blocks)
        is_own = block < blocks.length
        starts = _starts(gradient, _channels(gradient, channel, tile.height), place[_OWN])
        rows = _places(stencil.rows.outputs, place[_DOWN])
        columns = _places(stencil.columns.outputs, place[_ACROSS])
        gradients: tl.tuple = ()
        for at in tl.static_range(len(rows)):
            row = _load_row(gradient, starts, is_own, rows[at], columns, stencil.columns.outputs)
            gradients += (row,)
            if totals.sums_gradient:
                for output in tl.static_range(len(row)):
                    plain += row[output]

        down = _stored(stencil.rows.outputs, place[_DOWN])[1]
        across = _stored(stencil.columns.outputs, place[_ACROSS])[1]
        to_source, _, exists = _walked(stencil, number, place)
        starts, exists = _starts(stencil.source, of_source, to_source), exists & is_own
        rows = _places(stencil.rows.patch, place[_DOWN])
        columns = _places(stencil.columns.patch, place[_ACROSS])
        for at in tl.static_range(len(rows)):
            values = _load_row(
                stencil.source, starts, exists, rows[at], columns, stencil.columns.patch
            )
            results: tl.tuple = ()
            for tap in tl.static_range(len(sums)):
                own = sums[tap]
                for output in tl.static_range(len(gradients)):
                    if stencil.rows.taps[at][output] == tap:
                        exist = down[output], across
                        own = _correlated(own, values, gradients[output], exist, stencil.columns)
                results += (own,)
            sums = results

    channels = first_channel + tl.arange(0, LANES)[None, :] * tile.height
    channels += tl.arange(0, tile.height)[:, None]
    pointers, mask = (
        totals.pointer + (split * totals.split_stride + channels),
        channels < totals.channels,
    )
    taps: tl.tuple = ()
    for tap in tl.static_range(len(sums)):
        taps += sums[tap]
    _store_totals(pointers + number * len(taps) * totals.channels, mask, totals.channels, taps, 0)
    if totals.sums_gradient:
        pointers += totals.split_stride - totals.channels
        _store_totals(pointers, mask & (number == 0), 0, (plain,), 0)
