"""Tile selection for a reduction whose order is given, and for a pass that reduces nothing.

A norm whose rows fit neither the registers nor L2 reads its input twice, which bounds it near 0.67
of the limit forward and 0.60 backward. Most group and batch norms are such.
"""

from ....core.integers import ceil_div, gcd, maximum, minimum, next_power_of_two
from ....core.loops import volume
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Operand
from ....core.plan import Device
from ....core.tiles import REGISTERS_FOR_GATHERS, REGISTERS_OF_A_PROCESSOR, WARP, Tile
from ..kernels.lanes import Layout
from .order import MOST_THREADS, RESIDENT_THREADS, THREADS, Order, cached_bytes, fills
from .rows_problem import Problem

_PASS_THREADS = 128  # of a program that takes one step
_STEP_BYTES, _DEEPEST_PASS = 64, 8  # that a thread loads before it waits, and in how many loads
_LARGEST_TENSOR = 2**20  # Triton's limit. In the worst case each lane gathers every other's total.

# The elements that a thread can hold of each operand, and where it also sums them down columns.
_HELD_ELEMENTS, _SUMMED_ELEMENTS = 40, 24

# A large allowance would go on loading a norm's parameters early, at the cost of occupancy.
_REGISTERS_FOR_ONE_ROW, _ELEMENTS_FOR_AN_ALLOWANCE = 80, 16

_SUMMING_THREADS = 512  # on each processor, where each keeps totals for its columns
_ROWS_FOR_A_SHARE = 4  # each program writes partial sums, which should be few beside what it reads


def sides_of(layout: Layout) -> tuple[int, int]:
    """Return what a step covers of the kept axis, and of the reduced one."""
    tile = layout.tile
    kept, reduced = (tile.height, tile.width) if layout.is_inner else (tile.width, tile.height)
    return kept, reduced * tile.depth


def layout_for(
    problem: Problem, order: Order, device: Device, stores: bool, sums_columns: bool = False
) -> Layout:
    """Return a layout that keeps the order. It `stores` if it writes whole rows."""
    vector, depth, lanes = min(int(problem.vector), order.vector), order.depth, order.lanes
    if problem.is_inner:
        # A lead with no vectors still gives a thread a quad, which it then loads in pieces.
        vector = max(
            vector,
            int(gcd(order.quad, problem.fast[0].size, VECTOR_BYTES // problem.lead.itemsize)),
        )
    while vector > 1 and vector * depth > (_SUMMED_ELEMENTS if sums_columns else _HELD_ELEMENTS):
        vector //= 2
    if problem.is_inner:
        lanes, depth = (
            lanes * order.quad // max(vector, order.quad),
            depth * max(order.quad // vector, 1),
        )
    threads = _PASS_THREADS if stores and order.is_whole else THREADS
    # Without the vectors that the sizes allow, it takes more threads to cover the same sectors.
    shortfall = 1 if problem.is_inner else 2 * order.vector // (vector * problem.lead.itemsize)
    kept = max(order.rows, min(order.rows * shortfall, WARP), threads // lanes)
    layout = _layout(
        problem._replace(vector=vector), min(kept, MOST_THREADS // lanes), lanes, depth
    )
    tile, rows = layout.tile, volume(problem.kept)
    if stores and order.is_whole and not sums_columns:
        is_long = depth * vector > _ELEMENTS_FOR_AN_ALLOWANCE and len(_large_sources(problem)) == 1
        tile = tile._replace(registers=min(_REGISTERS_FOR_ONE_ROW * is_long, tile.registers))
    if order.shares > 1 and problem.is_inner:  # the split counts on all being resident at once
        tile = tile._replace(registers=REGISTERS_OF_A_PROCESSOR // RESIDENT_THREADS)
    # The interpreter's larger tiles may not change the order.
    gathered = tile.height * tile.width * (1 if problem.is_inner and layout.run >= WARP else lanes)
    scale = min(device.tile_scale, _LARGEST_TENSOR // gathered or 1)
    tile = tile.scaled(scale, *((rows, 1) if problem.is_inner else (1, rows)))
    return layout._replace(tile=tile, quad=order.quad)


def can_reread(problem: Problem, layout: Layout, device: Device) -> bool:
    """Return whether programs that read their rows twice find them in L2, and fill the GPU."""
    if not problem.is_inner or _crossing_rows(problem) > 1:
        return False
    rows = layout.tile.warps * WARP * layout.tile.load_vector // layout.tile.width
    read = rows * volume(problem.reduced) * sum([x.itemsize for x in _large_sources(problem)])
    is_busy = problem.is_small or fills(ceil_div(volume(problem.kept), rows), device)
    return is_busy and read <= cached_bytes(device)


def select_row_steps(problem: Problem, layout: Layout, device: Device) -> tuple[int, int]:
    """Return the programs of `with_column_sums`, and the steps of each."""
    tile = layout.tile
    tiles = ceil_div(volume(problem.kept), tile.height)
    resident = device.processors * max(_SUMMING_THREADS // (WARP * tile.warps), 1)
    steps = maximum(ceil_div(tiles, resident), ceil_div(_ROWS_FOR_A_SHARE, tile.height))
    return ceil_div(tiles, steps), steps


def select_pass(problem: Problem, device: Device) -> Layout:
    kept, needed = volume(problem.kept), volume(problem.reduced)
    kept, needed = (
        (kept, needed // problem.vector) if problem.is_inner else (kept // problem.vector, needed)
    )
    if problem.is_small:  # one of a few tiles, since it does not matter enough to repay a compile
        threads, depth = THREADS, _DEEPEST_PASS
        *fewer, most = (1, 8, WARP, threads) if problem.is_inner else (1, 8, WARP)
        lanes = next((each for each in fewer if each * depth >= needed), most)
    else:
        deepest = minimum(_STEP_BYTES // (problem.vector * problem.lead.itemsize), _DEEPEST_PASS)
        threads, depth = _PASS_THREADS, minimum(deepest, next_power_of_two(needed))
        # A sector that two programs write in parts is slow, and wide strips have few of those.
        rows = minimum(kept, threads) if _strips_share_sectors(problem) else _fewest_rows(problem)
        lanes = next_power_of_two(
            minimum(ceil_div(needed, depth), threads // next_power_of_two(rows))
        )
    layout = _layout(problem, threads // lanes, lanes, depth)
    lengths = volume(problem.kept), ceil_div(volume(problem.reduced), depth)
    tile = layout.tile.scaled(device.tile_scale, *lengths[:: 1 if problem.is_inner else -1])
    return layout._replace(tile=tile)


def _large_sources(problem: Problem) -> list[Operand]:
    """Return the sources that have all the sizes, in a problem whose lead is a target."""
    return [each for each in problem.operands[1:] if each.sizes == problem.lead.sizes]


def _crossing_rows(problem: Problem) -> int:
    """Return the rows that hold a sector of each operand that lies down them, or else 1."""
    large = [each for each in problem.operands if problem.varies(each, problem.reduced)]
    return max([1, *[SECTOR_BYTES // each.itemsize for each in large if problem.crosses(each)]])


def _strips_share_sectors(problem: Problem) -> bool:
    """Return whether all operands lie along one kept loop, whose rows are not whole sectors."""
    if problem.is_inner or len(problem.kept) > 1 or _crossing_rows(problem) > 1:
        return False
    return bool(problem.kept[0].size * problem.lead.itemsize % SECTOR_BYTES)


def _threads_over_a_line(problem: Problem) -> tuple[int, int]:
    """Return the threads that take a cache line, up to a warp, and those that one run needs."""
    line = minimum(LINE_BYTES // (problem.vector * problem.lead.itemsize), WARP)
    return line, next_power_of_two(minimum(problem.fast[0].size // problem.vector, line))


def _fewest_rows(problem: Problem) -> int:
    """Return the threads along the kept axis with which a tile has whole cache lines."""
    (line, run), rows = _threads_over_a_line(problem), _crossing_rows(problem)
    if not problem.is_inner:
        return run
    rows = 2 * rows if rows > 1 else line // run if len(problem.reduced) > 1 else 1
    return minimum(rows, volume(problem.kept))


def _longest_run(problem: Problem) -> int:
    """Return how many threads may lie side by side along a row.

    A warp is to read whole sectors of each operand, and to keep to a short fastest loop.
    """
    if problem.is_small:
        return MOST_THREADS
    (line, run), rows = _threads_over_a_line(problem), _crossing_rows(problem)
    longest = run if len(problem.fast) > 1 and run < line else MOST_THREADS
    return minimum(longest, WARP // rows) if rows > 1 else longest


def _layout(problem: Problem, kept: int, reduced: int, depth: int) -> Layout:
    """Return the layout that has so many threads along each axis."""
    # What is compiled in is read here once, so that one guard covers each number.
    kept, reduced, depth, vector = map(int, (kept, reduced, depth, problem.vector))
    rows, across = (kept, reduced) if problem.is_inner else (reduced, kept)
    registers = min(REGISTERS_FOR_GATHERS, REGISTERS_OF_A_PROCESSOR // (rows * across))
    shape = rows, across * vector, rows * across // WARP
    tile = Tile(*shape, False, vector, vector, registers=registers, depth=depth)
    return Layout(tile, int(minimum(across, _longest_run(problem))), problem.is_inner)
