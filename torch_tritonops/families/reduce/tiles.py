"""Tile selection for reductions and for a norm's pass.

A norm whose rows fit neither the registers nor L2 reads its input twice, which bounds it near 0.67
of the limit forward and 0.60 backward. Most group and batch norms are such.
"""

from ...core.integers import ceil_div, maximum, minimum, next_power_of_two, previous_power_of_two
from ...core.loops import volume
from ...core.operand import LINE_BYTES, SECTOR_BYTES, Operand
from ...core.plan import Device
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile
from .kernels.lanes import Layout
from .problem import Problem

MOST_UNSPLIT_STEPS = 6  # a second launch takes as long

_REDUCE_THREADS, _PASS_THREADS, _MOST_THREADS = 256, 128, 512
_BUSY_THREADS = 1024  # on each processor
_STEP_BYTES = 64  # that a thread loads before it waits
_LONGEST_CHAIN = 8  # of steps, where more threads could share them
_SUMMING_ELEMENTS = 24  # of a row, in a thread that keeps two totals for each

# Rows are read a second time from L2 if each processor's take up to so many times its part of it.
# Their reads are staggered, so few rows are there whole. On an H100 this makes 512 KB.
_CACHED_PARTS = 2


def sides_of(layout: Layout) -> tuple[int, int]:
    """What a step covers of the kept axis and of the reduced one."""
    tile = layout.tile
    kept, reduced = (tile.height, tile.width) if layout.is_inner else (tile.width, tile.height)
    return kept, reduced * tile.depth


def select_reduce(problem: Problem, device: Device) -> Layout:
    if problem.is_small:
        return _small(problem, device, spares_split=not problem.is_inner)
    depth, kept_lanes = _depth(problem, 16), _fewest_kept_lanes(problem, LINE_BYTES)
    kept, reduced = _lanes_needed(problem)
    if not problem.is_inner and kept < device.processors * kept_lanes:
        # Narrow strips of the kept axis make more programs, which may spare a split.
        narrow = _fewest_kept_lanes(problem, SECTOR_BYTES)
        if reduced * narrow <= MOST_UNSPLIT_STEPS * depth * _REDUCE_THREADS:
            kept_lanes = narrow
    elif not problem.is_inner and _crossing_rows(problem) == 1:
        # A sum across threads is dear, so no more share a column than are needed to fill the GPU.
        busy = ceil_div(device.processors * _BUSY_THREADS, kept)
        lanes = next_power_of_two(maximum(busy, ceil_div(reduced, depth * _LONGEST_CHAIN)))
        kept_lanes = maximum(kept_lanes, _REDUCE_THREADS // lanes)
    return _streaming(problem, depth, _REDUCE_THREADS, kept_lanes, device)


def select_pass(problem: Problem, device: Device) -> Layout:
    if problem.is_small:
        return _small(problem, device)
    kept_lanes = _fewest_kept_lanes(problem, LINE_BYTES)
    if _strips_share_sectors(problem):
        # A sector that two programs write in parts is slow, and wide strips have few of those.
        kept_lanes = next_power_of_two(minimum(_lanes_needed(problem)[0], _PASS_THREADS))
    return _streaming(problem, _depth(problem, 8), _PASS_THREADS, kept_lanes, device)


def select_cached(problem: Problem, device: Device) -> Layout | None:
    """One with which a program reads its rows twice, if they stay in L2 and fill the GPU."""
    if not problem.is_inner or _crossing_rows(problem) > 1:
        return None
    kept_lanes = _fewest_kept_lanes(problem, 2 * SECTOR_BYTES)
    read = kept_lanes * volume(problem.reduced) * sum([x.itemsize for x in _large_sources(problem)])
    tiles = ceil_div(volume(problem.kept), kept_lanes)
    cached = _CACHED_PARTS * device.cached_bytes // previous_power_of_two(device.processors)
    if read > cached or 10 * tiles < 9 * device.processors:
        return None
    # The larger a program, the fewer run at once, and the fewer rows L2 has to hold.
    threads = minimum(maximum(ceil_div(read, 2 * _STEP_BYTES), _REDUCE_THREADS), 1024)
    return _streaming(problem, _depth(problem, 8), next_power_of_two(threads), kept_lanes, device)


def select_whole(problem: Problem, device: Device, sums_parameters: bool = False) -> Layout | None:
    """One whose step covers the reduced axis, if the registers can hold that."""
    vector, needed = problem.vector, _lanes_needed(problem)[1]
    elements = _STEP_BYTES // problem.lead.itemsize
    elements = min(elements, _SUMMING_ELEMENTS) if sums_parameters else elements
    deepest = minimum(elements // vector, 16) if problem.is_inner else 4
    kept_lanes = _fewest_kept_lanes(problem, 2 * SECTOR_BYTES)
    lanes = next_power_of_two(ceil_div(needed, deepest))
    # With an address for each element, a program that has a processor to itself is slow.
    most = _MOST_THREADS if vector > 1 or sums_parameters else _REDUCE_THREADS
    if problem.is_inner:
        lanes = maximum(lanes, minimum(_lanes_over(problem, 2 * SECTOR_BYTES), needed))
        lanes = next_power_of_two(lanes)
        # A tile that is half as high as a sector is long still beats a second read.
        fewest = ceil_div(minimum(kept_lanes, _crossing_rows(problem)), 2)
        kept_lanes = minimum(kept_lanes, maximum(most // lanes, fewest))
    if lanes * kept_lanes > most:
        return None
    # Depths come in quarters, so that widths share variants.
    quarter = ceil_div(deepest, 4)
    depth = minimum(ceil_div(needed, lanes * quarter) * quarter, needed)
    layout = _layout(problem, maximum(kept_lanes, _PASS_THREADS // lanes), lanes, depth, device)
    if sums_parameters:
        return layout
    # A large allowance would go on loading the parameters early, at the cost of occupancy.
    registers = 80 if depth * vector > 16 and len(_large_sources(problem)) == 1 else 0
    return layout._replace(tile=layout.tile._replace(registers=registers))


def _large_sources(problem: Problem) -> list[Operand]:
    """Of a pass, whose lead is its target."""
    return [each for each in problem.operands[1:] if each.sizes == problem.lead.sizes]


def _lanes_needed(problem: Problem) -> tuple[int, int]:
    """To cover the kept axis, and the reduced one."""
    kept, reduced, vector = volume(problem.kept), volume(problem.reduced), problem.vector
    return (kept, reduced // vector) if problem.is_inner else (kept // vector, reduced)


def _lanes_over(problem: Problem, count: int) -> int:
    """Those that take so many bytes of a row, up to a warp."""
    return minimum(count // (problem.vector * problem.lead.itemsize), WARP)


def _depth(problem: Problem, most: int) -> int:
    deepest = minimum(_STEP_BYTES // (problem.vector * problem.lead.itemsize), most)
    return minimum(deepest, next_power_of_two(_lanes_needed(problem)[1]))


def _crossing_rows(problem: Problem) -> int:
    """The rows that hold a sector of each operand that lies down them, or else 1."""
    large = [each for each in problem.operands if problem.varies(each, problem.reduced)]
    return max([1, *[SECTOR_BYTES // each.itemsize for each in large if problem.crosses(each)]])


def _strips_share_sectors(problem: Problem) -> bool:
    """Whether all operands lie along one kept loop, whose rows are not whole sectors."""
    if problem.is_inner or len(problem.kept) > 1 or _crossing_rows(problem) > 1:
        return False
    return bool(problem.kept[0].size * problem.lead.itemsize % SECTOR_BYTES)


def _run_lanes(problem: Problem, count: int) -> int:
    """As `_lanes_over`, but no more than cover the fastest loop."""
    run = problem.fast[0].size // problem.vector
    return next_power_of_two(minimum(run, _lanes_over(problem, count)))


def _fewest_kept_lanes(problem: Problem, count: int) -> int:
    """With which a tile has so many bytes side by side."""
    if not problem.is_inner:
        return _run_lanes(problem, count)
    rows = _crossing_rows(problem)
    if rows > 1:
        rows *= 2
    elif len(problem.reduced) > 1:
        rows = _lanes_over(problem, count) // _run_lanes(problem, count)
    return next_power_of_two(minimum(rows, volume(problem.kept)))


def _longest_run(problem: Problem) -> int:
    """So that a warp reads whole sectors of each operand, and keeps to a short fastest loop."""
    longest, run = 1024, _run_lanes(problem, LINE_BYTES)
    if problem.is_small:
        return longest
    if len(problem.fast) > 1 and run < _lanes_over(problem, LINE_BYTES):
        longest = run
    rows = _crossing_rows(problem)
    return minimum(longest, WARP // rows) if rows > 1 else longest


def _small(problem: Problem, device: Device, spares_split: bool = False) -> Layout:
    """One of a few, since it does not matter enough to repay a compile."""
    depth, threads = 8, _REDUCE_THREADS
    *fewer, most = (1, 8, 32, threads) if problem.is_inner else (1, 8, 32)
    lanes = next((each for each in fewer if each * depth >= volume(problem.reduced)), most)
    unsplit = MOST_UNSPLIT_STEPS * depth * lanes
    if spares_split and unsplit < volume(problem.reduced) <= 4 * unsplit:
        lanes *= 4  # the host sets the pace, so a launch costs more than partly used sectors
    return _layout(problem, threads // lanes, lanes, depth, device)


def _streaming(
    problem: Problem, depth: int, threads: int, kept_lanes: int, device: Device
) -> Layout:
    """As many threads lie along the reduced axis as it can use."""
    needed = ceil_div(_lanes_needed(problem)[1], depth)
    lanes = next_power_of_two(minimum(needed, threads // kept_lanes))
    return _layout(problem, threads // lanes, lanes, depth, device)


def _layout(problem: Problem, kept: int, reduced: int, depth: int, device: Device) -> Layout:
    """From the threads along each axis."""
    # What is compiled in is read here once, so that one guard covers each number.
    kept, reduced, depth, vector = map(int, (kept, reduced, depth, problem.vector))
    rows, across = (kept, reduced) if problem.is_inner else (reduced, kept)
    registers = min(REGISTERS_FOR_GATHERS, 2**16 // (rows * across))
    shape = rows, across * vector, rows * across // WARP
    tile = Tile(*shape, False, vector, vector, registers=registers, depth=depth)
    lengths = volume(problem.kept), ceil_div(volume(problem.reduced), depth)
    scaled = tile.scaled(device.tile_scale, *lengths[:: 1 if problem.is_inner else -1])
    return Layout(scaled, int(minimum(across, _longest_run(problem))), problem.is_inner)
