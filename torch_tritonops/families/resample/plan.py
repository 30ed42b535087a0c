"""The plan of a resampling: one launch."""

from ...core.dtypes import WORDS
from ...core.operand import Operand
from ...core.plan import PlanBuilder
from ..copy.plan import plan_copy
from .checks import check_reach
from .kernels.reducers import COPY
from .launch import launch_resample
from .problem import Resampling
from .tiles import BlockSelector


def plan_resampling(plan: PlanBuilder, problem: Resampling) -> None:
    """The operands may lack a batch dim. None is empty."""
    check_reach(*problem.operands)
    problem = problem.with_merged_planes()
    if problem.reducer is COPY:
        source, target = [each._replace(dtype=WORDS[each.itemsize]) for each in problem.operands]
        problem = problem._replace(sources=(source,), targets=(target,))
    blocking = BlockSelector(problem, plan.device).best()
    plan.add(launch_resample(problem, blocking, plan.tile_scale))


def plan_same_size(plan: PlanBuilder, target: Operand, source: Operand) -> None:
    check_reach(target, source)
    plan_copy(plan, target, source)
