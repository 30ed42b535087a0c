"""Plans for fold."""

from ..integers import next_power_of_two, power_of_two_factor, previous_power_of_two
from ..kernels.fold import Loops, Overlap, fold
from ..layout import HALVES, Dim, Dims, Layout, Window, coalesce, in_halves, volume
from ..shapes import c_contiguous_stride
from .arguments import TiledArguments
from .cover import Block, Cover, block_loop, describe_covers, unrolled_block
from .plan import Launch, Plan, Request, Summand
from .tiling import REGISTERS_FOR_GATHERS, Tiling

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT = 32
_LOADS_IN_A_LOOP = 16


def plan_fold(
    columns: Layout, size: tuple[int, ...], window: Window, summand: Summand, request: Request
) -> Plan:
    """From (batch, channels * taps, windows) to (batch, channels, *size)."""
    sizes = (columns.sizes[0], columns.sizes[1] // window.taps, *size)
    strides = c_contiguous_stride(sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())

    parts = columns.itemsize // summand.itemsize
    covers = describe_covers(columns, size, strides[2:], window, parts)
    batch_stride, row_stride, _ = columns.steps
    planes: Dims = (
        Dim(sizes[1], row_stride * window.taps, strides[1]),
        Dim(sizes[0], batch_stride, strides[0]),
    )
    block = unrolled_block(tuple([cover.pattern.terms for cover in covers]))
    if parts == 2:
        positions = (cover.whole for cover in covers)
        tiling = tile_in_order((HALVES, *positions, *coalesce(in_halves(planes))), block)
    else:
        tiling = _choose_tiling(covers, coalesce(planes), block)
    return Plan(sizes, strides, (launch_fold(tiling, covers, block, summand, request),))


def _choose_tiling(covers: list[Cover], planes: Dims, block: Block) -> Tiling:
    positions = tuple([cover.whole for cover in covers])
    stride = covers[0].slide.stride
    if 0 < covers[0].tap_stride < covers[0].window_stride:
        # The columns are stored window by window, so a plane's few taps are all that is contiguous.
        if stride < 8 and volume(planes[:1]) >= 16:
            width = 4 * outputs_per_thread(block, 8)
            return Tiling(positions, width, planes, 32, transposed=True, store_vectors=())
    elif 1 < stride <= covers[0].size:
        return _tile_by_phase(covers, planes, block)
    return tile_in_order(positions + planes, block)


def tile_in_order(dims: Dims, block: Block) -> Tiling:
    """Neighbouring outputs read neighbouring windows. Stores are too few to be worth vectors."""
    return Tiling(dims, 128 * outputs_per_thread(block, 8), store_vectors=())


def _tile_by_phase(covers: list[Cover], planes: Dims, block: Block) -> Tiling:
    """With a stride, neighbouring windows are a period apart in the output: a transpose.

    The phase is a constant of each column, so the compiler drops the terms that it cannot have.
    """
    phases, periods = zip(*map(Cover.phases_and_periods, covers), strict=True)
    outputs = max(outputs_per_thread(block, min(4 * next_power_of_two(phases[0].size), 16)), 2)
    width = min(next_power_of_two(phases[0].size), 8 * outputs, 64)
    warps = 8 if width > 4 * outputs else 4
    rows, inner = periods + planes, coalesce(phases[1:])
    if width <= 4 and all(cover.pattern.terms == 1 for cover in covers):
        # Stores are half the traffic here, so keep the output's rows in order, and sectors whole.
        rows, inner = (periods[0], *(cover.whole for cover in covers[1:]), *planes), ()
    return Tiling(
        phases[:1],
        width,
        rows,
        32 * warps * outputs // width,
        warps=warps,
        transposed=True,
        inner=inner,
        store_vectors=(min(power_of_two_factor(phases[0].size), width),),
    )


def outputs_per_thread(block: Block, most: int) -> int:
    loads = _LOADS_IN_A_LOOP if block.looped else _LOADS_IN_FLIGHT
    return min(previous_power_of_two(loads // block.loops.length), most)


def launch_fold(
    tiling: Tiling,
    covers: list[Cover],
    block: Block,
    summand: Summand,
    request: Request,
    rounds_each: bool = False,
) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    blocks = tuple(map(block_loop, covers, block.dims))
    arguments = TiledArguments(
        tiling,
        max(volume(blocks), *map(Cover.largest_position, covers)),
        sum(map(Cover.largest_offset, covers)),
    )
    overlaps = [
        Overlap(
            cover.slide.kernel,
            cover.slide.padding,
            *cover.pattern,
            unrolled.size,
            arguments.index(cover.size),
            arguments.index(cover.windows),
            # As along an axis, a stride that comes from the layout is compiled in.
            cover.window_stride
            if cover.window_stride == 0 or (cover.window_stride == 1 and cover is covers[0])
            else arguments.offset(cover.window_stride),
            arguments.offset(cover.tap_stride),
        )
        for cover, unrolled in zip(covers, block.dims, strict=True)
    ]
    # The last period may pass the end of a row, and a vector may not straddle that end.
    ends = () if covers[0].whole in tiling.columns else (covers[0].size,)
    store_vector = tiling.store_vector(summand.itemsize, request.output_alignment, *ends)
    return arguments.launch(
        fold,
        REGISTERS_FOR_GATHERS,
        arguments.pointer(0, summand.name),
        arguments.pointer(1, summand.name),
        tuple(overlaps),
        arguments.walk(2 * len(covers), 1, store_vector),
        block.loops,
        Loops(*arguments.axis(blocks, 0)[:2]),
        rounds_each,
    )
