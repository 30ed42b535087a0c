"""Tile selection for reductions, and how a long one is split over programs."""

from typing import NamedTuple

from ...core.integers import ceil_div, maximum, minimum, next_power_of_two
from ...core.loops import volume
from ...core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import Tile
from .kernels.lanes import Layout
from .problem import Problem

WARP = 32
_REDUCE_THREADS, _PASS_THREADS, _MOST_THREADS = 256, 128, 512
_RESIDENT_THREADS = 1024  # on one processor, with 64 registers each
_STEP_BYTES = 64  # that a thread loads before it waits
_MOST_UNSPLIT_STEPS = 6  # a second launch takes as long
_SHARE_STEPS = 4
_MOST_SPLITS = 1024
_STRIP_BYTES = LINE_BYTES
_CROSSING_BYTES = 2 * SECTOR_BYTES
_SUMMING_ELEMENTS = 16
_SUMMING_THREADS = 512
_STAGES = 1
_ROW_BYTES = 64
_PASS_BYTES = 64
_REGISTERS = 128
_SMALL_DEPTH, _SMALL_THREADS = 8, 256


class Split(NamedTuple):
    """Share `n` takes `steps` steps, `stride` apart, from `n * spacing` along the reduced axis."""

    shares: int
    spacing: int
    steps: int
    stride: int


def sides_of(layout: Layout) -> tuple[int, int]:
    """What a step covers of the kept axis and of the reduced one."""
    tile = layout.tile
    kept, reduced = (tile.height, tile.width) if layout.is_inner else (tile.width, tile.height)
    return kept, reduced * tile.depth


def select_reduce(problem: Problem, device: Device) -> Layout:
    """Where narrow strips of the kept axis fill the GPU better, they may spare a split."""
    if problem.is_small:
        return _small(problem, device)
    depth, kept_lanes = _depth(problem, _STEP_BYTES), _fewest_kept_lanes(problem, _STRIP_BYTES)
    kept, reduced = _lanes_needed(problem)
    if not problem.is_inner and kept < device.processors * kept_lanes:
        narrow = _fewest_kept_lanes(problem, SECTOR_BYTES)
        if reduced * narrow <= _MOST_UNSPLIT_STEPS * depth * _REDUCE_THREADS:
            kept_lanes = narrow
    return _streaming(problem, depth, _REDUCE_THREADS, kept_lanes, device)


def select_pass(problem: Problem, device: Device) -> Layout:
    if problem.is_small:
        return _small(problem, device)
    kept_lanes = _fewest_kept_lanes(problem, _STRIP_BYTES)
    return _streaming(problem, _depth(problem, _PASS_BYTES), _PASS_THREADS, kept_lanes, device)


def select_whole(problem: Problem, device: Device, sums_parameters: bool = False) -> Layout | None:
    """One whose step covers the reduced axis, if the registers can hold that."""
    vector, needed = problem.vector, _lanes_needed(problem)[1]
    bytes_each = _ROW_BYTES // problem.lead.itemsize
    most = _SUMMING_ELEMENTS if sums_parameters else bytes_each
    deepest = minimum(most // vector, 16) if problem.is_inner else 4
    kept_lanes = _fewest_kept_lanes(problem, 2 * SECTOR_BYTES)
    lanes = next_power_of_two(ceil_div(needed, deepest))
    if problem.is_inner:
        lanes = maximum(lanes, minimum(_lanes_over(problem, 2 * SECTOR_BYTES), needed))
        lanes = next_power_of_two(lanes)
        kept_lanes = minimum(kept_lanes, maximum(_MOST_THREADS // lanes, 1))
    if lanes * kept_lanes > _MOST_THREADS:
        return None
    # Depths come in quarters, so that widths share variants.
    quarter = ceil_div(deepest, 4)
    depth = ceil_div(needed, lanes * quarter) * quarter
    threads = maximum(lanes * kept_lanes, _PASS_THREADS)
    layout = _layout(problem, threads // lanes, lanes, minimum(depth, needed), device)
    return layout._replace(tile=layout.tile._replace(stages=_STAGES))


def select_split(problem: Problem, layout: Layout, device: Device) -> Split:
    kept_side, side = sides_of(layout)
    tiles, steps = (
        ceil_div(volume(problem.kept), kept_side),
        ceil_div(volume(problem.reduced), side),
    )
    resident = device.processors * _RESIDENT_THREADS // (WARP * layout.tile.warps)
    if steps <= _MOST_UNSPLIT_STEPS or 2 * tiles > resident:
        return Split(1, 0, steps, side)
    if problem.is_inner and not problem.is_kept_first and _SHARE_STEPS:
        # Many short shares run through memory in order, which a norm's next pass relies on.
        each = maximum(_SHARE_STEPS, ceil_div(steps, _MOST_SPLITS))
        if tiles * ceil_div(steps, each) > 2 * resident:
            return Split(ceil_div(steps, each), each * side, each, side)
    # All programs are resident at once, and take turns so as to run through memory together.
    each = ceil_div(steps, resident // tiles)
    shares = ceil_div(steps, each)
    return Split(shares, side, each, shares * side)


def select_row_steps(problem: Problem, layout: Layout, device: Device) -> tuple[int, int]:
    """The programs of `normalize_and_sum`, and the steps of each."""
    tile = layout.tile
    tiles = ceil_div(volume(problem.kept), tile.height)
    resident = device.processors * maximum(_SUMMING_THREADS // (WARP * tile.warps), 1)
    # Each program writes two rows of partial sums, which should be few beside those it reads.
    steps = maximum(ceil_div(tiles, resident), ceil_div(4, tile.height))
    return ceil_div(tiles, steps), steps


def _lanes_needed(problem: Problem) -> tuple[int, int]:
    """To cover the kept axis, and the reduced one."""
    kept, reduced, vector = volume(problem.kept), volume(problem.reduced), problem.vector
    return (kept, reduced // vector) if problem.is_inner else (kept // vector, reduced)


def _lanes_over(problem: Problem, count: int) -> int:
    """Those that take so many bytes of a row, up to a warp."""
    return minimum(count // (problem.vector * problem.lead.itemsize), WARP)


def _depth(problem: Problem, step_bytes: int) -> int:
    deepest = minimum(
        step_bytes // minimum(problem.vector * problem.lead.itemsize, VECTOR_BYTES), 8
    )
    return minimum(deepest, next_power_of_two(_lanes_needed(problem)[1]))


def _crossing_rows(problem: Problem) -> int:
    """The rows that hold a sector of each operand that lies down them, or else 1."""
    large = [each for each in problem.operands if problem.varies(each, problem.reduced)]
    return max([1, *[SECTOR_BYTES // each.itemsize for each in large if problem.crosses(each)]])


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
        rows = rows * _CROSSING_BYTES // SECTOR_BYTES
    elif len(problem.reduced) > 1:
        rows = _lanes_over(problem, count) // _run_lanes(problem, count)
    return next_power_of_two(minimum(rows, volume(problem.kept)))


def _small(problem: Problem, device: Device) -> Layout:
    """One of a few, since it does not matter enough to repay a compile."""
    needed = ceil_div(volume(problem.reduced), _SMALL_DEPTH)
    *fewer, most = (1, 8, 32, _SMALL_THREADS) if problem.is_inner else (1, 8, _SMALL_THREADS // 8)
    lanes = next((each for each in fewer if each >= needed), most)
    return _layout(problem, _SMALL_THREADS // lanes, lanes, _SMALL_DEPTH, device)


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
    run = min(across, WARP // _crossing_rows(problem)) if _crossing_rows(problem) > 1 else across
    if problem.is_small:
        run = across
    elif len(problem.fast) > 1 and _run_lanes(problem, LINE_BYTES) < _lanes_over(problem, LINE_BYTES):
        run = min(run, int(_run_lanes(problem, LINE_BYTES)))
    warps = rows * across // WARP
    tile = Tile(
        rows, across * vector, warps, False, vector, vector, registers=_REGISTERS, depth=depth
    )
    lengths = volume(problem.kept), ceil_div(volume(problem.reduced), depth)
    scaled = tile.scaled(device.tile_scale, *lengths[:: 1 if problem.is_inner else -1])
    return Layout(scaled, run, problem.is_inner)
