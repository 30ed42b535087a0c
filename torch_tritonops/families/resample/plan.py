"""The plan of a resampling: one launch."""

from ...core.dtypes import WORDS
from ...core.operand import SECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder
from ..copy.plan import plan_copy
from .checks import check_reach
from .kernels.reducers import COPY
from .launch import launch_resample
from .problem import SPATIAL, Resampling
from .tiles import Blocking, BlockSelector


def plan_resampling(plan: PlanBuilder, problem: Resampling) -> None:
    """The operands may lack a batch dim. None is empty."""
    check_reach(*problem.operands)
    problem = problem.with_merged_planes()
    if problem.reducer is COPY:
        source, target = [each._replace(dtype=WORDS[each.itemsize]) for each in problem.operands]
        problem = problem._replace(sources=(source,), targets=(target,))
    blocking = BlockSelector(problem, plan.device).best()
    if not plan.force and _strides_across_memory(problem, blocking):
        raise Decline("ATen is as fast where long windows run across the input's memory")
    plan.add(launch_resample(problem, blocking, plan.tile_scale))


def _strides_across_memory(problem: Resampling, blocking: Blocking) -> bool:
    """Each load would take a sector, where ATen first makes the input contiguous."""
    source = problem.sources[0]
    is_long = blocking.blocks[-1].loops and not problem.maps[-1].functions.tally
    return (
        is_long
        and source.strides[-1] * source.itemsize >= SECTOR_BYTES
        and 1 not in source.strides[:SPATIAL]
    )


def plan_same_size(plan: PlanBuilder, target: Operand, source: Operand) -> None:
    check_reach(target, source)
    plan_copy(plan, target, source)
