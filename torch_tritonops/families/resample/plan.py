"""The plans of resamplings."""

from collections.abc import Sequence

from ...core.dtypes import WORDS
from ...core.operand import SECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder
from .checks import check_reach
from .kernels.recipes import COPY, SUM
from .launch import launch_resample
from .padding_maps import Edges, aliases
from .problem import SPATIAL, Resampling
from .tiles import Blocking, BlockSelector

_MOST_ROWS = 16


def plan_resampling(plan: PlanBuilder, problem: Resampling) -> None:
    """Add a resampling's launch. The operands may lack a batch dim. None is empty."""
    problem = problem.with_merged_planes()
    check_reach(*problem.operands)
    if problem.recipe is COPY:
        source, target = [each._replace(dtype=WORDS[each.itemsize]) for each in problem.operands]
        problem = problem._replace(sources=(source,), targets=(target,))
    blocking = BlockSelector(problem, plan.device).best()
    if not plan.force and _strides_across_memory(problem, blocking):
        raise Decline("ATen is as fast where long windows run across the input's memory")
    plan.add(launch_resample(problem, blocking, plan.tile_scale))


def _strides_across_memory(problem: Resampling, blocking: Blocking) -> bool:
    """Return whether neighbouring threads would read far apart.

    Each load would take a sector, where ATen first makes the input contiguous.
    """
    source = problem.sources[0]
    is_long = blocking.blocks[-1].loops and not problem.maps[-1].functions.tally
    return (
        is_long
        and source.strides[-1] * source.itemsize >= SECTOR_BYTES
        and 1 not in source.strides[:SPATIAL]
    )


def plan_unpad(
    plan: PlanBuilder, image: Operand, padded: Operand, before: Sequence[int], mode: str
) -> None:
    """Give each position the sum of its places in `padded`, which may be of a wider type."""
    rank = len(before)
    dims = zip(before, image.sizes[-rank:], padded.sizes[-rank:], strict=True)
    edges = [Edges(width, size, whole - size - width) for width, size, whole in dims]
    maps = [aliases(mode, each) for each in edges]
    # A thread would wait for each of a corner's rows in turn, so the slowest dim goes first.
    if rank == 3 and maps[0].terms * maps[1].terms > _MOST_ROWS:
        sizes = *padded.sizes[:-3], edges[0].size, *padded.sizes[-2:]
        thinner = plan.allocate(sizes, padded.dtype)
        same = [aliases(mode, Edges(0, size, 0)) for size in sizes[-3:]]
        plan_resampling(plan, Resampling((padded,), (thinner,), (maps[0], *same[1:]), SUM))
        padded, maps[0] = thinner, same[0]
    plan_resampling(plan, Resampling((padded,), (image,), tuple(maps), SUM))
