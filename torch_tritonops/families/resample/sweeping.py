"""The launch of a resizing that sweeps down its columns."""

from ...core.arguments import Arguments
from ...core.device.addressing import Bits
from ...core.integers import INT32_MAX, ceil_div, maximum, minimum, next_power_of_two
from ...core.loops import Loop, vector_along, volume
from ...core.operand import VECTOR_BYTES
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile
from .checks import check_reach
from .kernels.axes import Planes
from .kernels.sweep import Strips, Taps, sweep
from .launch import pixels_of
from .problem import BATCH, CHANNELS, SPATIAL, Resampling

_MOST_TAPS = 12  # with more, a pass down the columns first loads far less
_MOST_SUMS = 40  # that a thread keeps, of rows and planes
_SEPARATE_PLANES = 4
_WARPS = 2
_WARPS_OF_A_PROCESSOR = 32  # shorter strips would make more, but repeat more of each other's rows
_LEAST_ROWS = 4


def can_sweep(problem: Resampling) -> bool:
    """Return whether the taps are few, and a warp's loads lie close where its stores do."""
    (source,), (target,) = problem.sources, problem.targets
    is_close = source.strides[-1] * source.itemsize <= VECTOR_BYTES or target.strides[-1] != 1
    return is_close and all(each.terms <= _MOST_TAPS for each in problem.maps)


def plan_sweep(plan: PlanBuilder, problem: Resampling) -> None:
    """Add the launch. Each map's geometry is its table."""
    problem = problem.with_merged_planes()
    check_reach(*problem.operands)
    (target,), (down, across) = problem.targets, problem.maps
    batch, channels = target.sizes[:SPATIAL]
    shared = CHANNELS if channels >= minimum(batch, 2) else BATCH
    vector = minimum(*[vector_along(each, shared) for each in problem.operands])
    most = maximum(vector, _SEPARATE_PLANES)
    planes = int(minimum(next_power_of_two(target.sizes[shared]), most))
    planes //= 1 + (planes * int(maximum(down.terms, across.terms)) > _MOST_SUMS and planes > 4)
    along_planes = Loop(ceil_div(target.sizes[shared], planes), (0, 0, planes, 0, 0))
    along_row = Loop(across.target, (0, 0, 0, 0, 1))
    inner = (along_planes, along_row) if target.strides[shared] == 1 else (along_row, along_planes)
    threads = *inner, Loop(target.sizes[1 - shared], (0, 0, 0, 1, 0))
    tile = Tile(planes, _WARPS * WARP, _WARPS, registers=REGISTERS_FOR_GATHERS)
    tile = tile.scaled(plan.tile_scale, 1, volume(threads))
    if volume(threads) + tile.width > INT32_MAX:
        raise Decline(TOO_LARGE)
    programs = ceil_div(volume(threads), tile.width)
    wanted = _WARPS_OF_A_PROCESSOR * plan.device.processors // (_WARPS * plan.tile_scale)
    rows = maximum(ceil_div(down.target, maximum(wanted // programs, 1)), _LEAST_ROWS)
    arguments = Arguments(Bits(32, 32), programs * ceil_div(down.target, rows), tile)
    arguments.add_overlapping(
        plan,
        sweep,
        *[pixels_of(arguments, each, (shared, planes), 1) for each in problem.operands],
        arguments.specialised_nest(threads, 3),
        Planes(arguments.index(target.sizes[shared]), target.sizes[shared] % planes == 0),
        *[Taps(each.geometry(arguments), int(each.terms)) for each in problem.maps],
        Strips(arguments.index(programs), arguments.index(rows)),
        tile,
        has_next=False,
    )
