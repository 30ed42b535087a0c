"""The launch of a resizing that sweeps down its columns."""

from ...core.arguments import Arguments
from ...core.device.addressing import Bits
from ...core.integers import INT32_MAX, ceil_div, gcd, maximum, minimum
from ...core.loops import Loop, vector_along, volume
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.tiles import REGISTERS_OF_A_PROCESSOR, WARP, Tile
from .checks import check_reach
from .kernels.axes import Planes
from .kernels.sweep import Strips, Taps, sweep
from .launch import pixels_of
from .problem import BATCH, CHANNELS, SPATIAL, Resampling

MOST_TAPS = 12
"""With more along a dim, a pass down the columns first loads far less."""

_HEIGHT, _WARPS = 4, 2
_FEW_TAPS = 3  # leave registers for twice the planes, which share the work of a row
_LEAST_ROWS = 4  # of a strip, since neighbouring strips load some of the same rows
_IDLE_SHARE = 7  # of the planes, for each spare one that a thread may have
_REGISTERS = REGISTERS_OF_A_PROCESSOR // WARP  # for each lane
_LEAST_REGISTERS = 17  # for what is not counted; fitted to the kernels for sm_90
_MOST_REGISTERS, _WORD_BYTES = 255, 4
_SCHEDULERS, _MOST_WARPS = 4, 36  # of a processor; each scheduler has its own registers


def plan_sweep(plan: PlanBuilder, problem: Resampling) -> None:
    """Add the launch. Each map's geometry is its table."""
    problem = problem.with_merged_planes()
    check_reach(*problem.operands)
    (target,), (down, across) = problem.targets, problem.maps
    batch, channels = target.sizes[:SPATIAL]
    shared = CHANNELS if channels >= minimum(batch, 2) else BATCH
    planes = _planes_of_a_thread(problem, shared)
    loops = [
        (target.steps[shared], Loop(ceil_div(target.sizes[shared], planes), (0, 0, planes, 0, 0))),
        (target.steps[-1], Loop(across.target, (0, 0, 0, 0, 1))),
        (target.steps[1 - shared], Loop(target.sizes[1 - shared], (0, 0, 0, 1, 0))),
    ]
    threads = [loop for _, loop in sorted(loops, key=lambda each: each[0])]
    width = Tile(1, _WARPS * WARP).scaled(plan.tile_scale, 1, volume(threads)).width
    tile = Tile(max(planes, _HEIGHT), width, _WARPS)
    resident = _resident_warps(problem, shared, planes, tile.height)
    tile = tile._replace(registers=min(_REGISTERS // resident // 8 * 8, _MOST_REGISTERS))
    each_program = tile.height // planes * tile.width
    if volume(threads) + each_program > INT32_MAX:
        raise Decline(TOO_LARGE)
    programs = ceil_div(volume(threads), each_program)
    # The strips fill the GPU once. A second round of a few would take as long as the first.
    room = resident * plan.device.processors // (_WARPS * plan.tile_scale)
    rows = maximum(ceil_div(down.target, maximum(room // programs, 1)), _LEAST_ROWS)
    arguments = Arguments(Bits(32, 32), programs * ceil_div(down.target, rows), tile)
    arguments.add_overlapping(
        plan,
        sweep,
        *[pixels_of(arguments, each, (shared, planes), 1) for each in problem.operands],
        arguments.specialised_nest(threads, 3),
        Planes(arguments.index(target.sizes[shared]), target.sizes[shared] % planes == 0),
        *[Taps(each.geometry(arguments), int(each.terms)) for each in problem.maps],
        Strips(*map(arguments.index, (programs, rows, down.source - 1))),
        tile,
        planes,
        has_next=False,
    )


def _planes_of_a_thread(problem: Resampling, shared: int) -> int:
    """Return how many planes share their weights: 1 if more would leave lanes or sectors idle."""
    (target,) = problem.targets
    vector = maximum(*[vector_along(each, shared) for each in problem.operands])
    if vector >= _HEIGHT:
        return int(vector)
    count = target.sizes[shared]
    has_few_taps = all(each.terms <= _FEW_TAPS for each in problem.maps)
    options = (2 * _HEIGHT,) * has_few_taps + (_HEIGHT,) if target.steps[shared] > 1 else ()
    return next((each for each in options if -count % each * _IDLE_SHARE <= count), 1)


def _resident_warps(problem: Resampling, shared: int, planes: int, height: int) -> int:
    """Return how many warps a processor holds, by a count of the registers that a thread needs."""
    down, across = (int(each.terms) for each in problem.maps)
    loads, stores = (height // int(gcd(vector_along(x, shared), planes)) for x in problem.operands)
    words = max(loads, height * problem.sources[0].itemsize // _WORD_BYTES)
    of_rows, of_columns = (height + 1) * down + words * across, height // planes * (across + 3)
    needed = _LEAST_REGISTERS + of_rows + of_columns + 2 * (loads + stores)
    return min(max(_REGISTERS // needed // _SCHEDULERS, 2) * _SCHEDULERS, _MOST_WARPS)
