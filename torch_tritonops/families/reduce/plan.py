"""The schedules of a reduction: in one program, split over several, or inside a norm's pass."""

import math
from collections.abc import Sequence

import torch

from ...core.loops import volume
from ...core.operand import Operand
from ...core.plan import PlanBuilder
from ...core.strides import ordered_stride
from .kernels import formulas
from .launch import Elementwise, launch_normalize, launch_normalize_and_sum, launch_reduce
from .problem import Dims, Problem, Source, Summary, collapsed, memory_order, problem_of
from .tiles import select_pass, select_reduce, select_row_steps, select_split, select_whole

_FEW_RESULTS = 32
_COMBINING = {1: formulas.values_of, 2: formulas.two_values, 3: formulas.three_values}


def plan_reduction(
    plan: PlanBuilder,
    dims: Dims,
    sources: Sequence[Source],
    summary: Summary,
    is_last_read: bool = True,
) -> None:
    """The first source has the problem's sizes."""
    problem = _problem(dims, sources, summary)
    layout = select_reduce(problem, plan.device)
    split = select_split(problem, layout, plan.device)
    if split.shares == 1:
        bits = _bits(plan, problem, summary)
        plan.add(launch_reduce(problem, layout, split, sources, summary, bits, is_last_read))
    else:
        partials = plan_partial_sums(plan, dims, sources, summary, is_last_read)
        _plan_combining(plan, dims, partials, summary)


def plan_partial_sums(
    plan: PlanBuilder, dims: Dims, sources: Sequence[Source], summary: Summary, is_last_read: bool
) -> list[Operand]:
    """An operand for each total, with a share at each place along the first of `dims`."""
    problem = _problem(dims, sources, Summary(samples=summary.samples))
    layout = select_reduce(problem, plan.device)
    split = select_split(problem, layout, plan.device)
    bits = _bits(plan, problem, summary)
    dtype = torch.float64 if bits[1] == 64 else torch.float32
    partials = _allocate_partials(plan, problem.lead, dims, split.shares, summary.totals, dtype)
    firsts = [each.view(collapsed(each.sizes, dims), each.strides) for each in partials]
    totals = Summary(summary.terms, summary.totals, outputs=(*enumerate(firsts),))
    totals = totals._replace(samples=summary.samples)
    problem = _problem(dims, sources, totals)
    plan.add(launch_reduce(problem, layout, split, sources, totals, bits, is_last_read))
    return partials


def plan_pass(plan: PlanBuilder, dims: Dims, work: Elementwise, summary: Summary) -> None:
    """`summary` sums nothing. What is the same all along `dims` is loaded once for a tile."""
    problem = _problem(dims, (work.target, *work.sources), summary)
    plan.add(launch_normalize(problem, select_pass(problem, plan.device), work, summary))


def plan_fused(plan: PlanBuilder, dims: Dims, work: Elementwise, summary: Summary) -> bool:
    """The sums and the pass from one read. Returns whether the registers can hold that."""
    problem = _problem(dims, (work.target, *work.sources), summary)
    if layout := select_whole(problem, plan.device):
        plan.add(launch_normalize(problem, layout, work, summary))
    return layout is not None


def plan_fused_with_parameters(
    plan: PlanBuilder, dims: Dims, work: Elementwise, summary: Summary, gradients: Summary
) -> bool:
    """Likewise, and the `gradients` of parameters that run along `dims`, which come last."""
    problem = _problem(dims, (work.target, *work.sources), summary)
    layout = problem.is_inner and select_whole(problem, plan.device, sums_parameters=True)
    kept = [dim for dim in range(len(problem.lead.sizes)) if dim not in dims]
    if not layout or not kept:
        return False
    programs, steps = select_row_steps(problem, layout, plan.device)
    results, targets = zip(*gradients.outputs, strict=True)
    partials = _allocate_partials(plan, problem.lead, kept, programs, len(results), torch.float32)
    firsts = [each.view(collapsed(each.sizes, kept), each.strides) for each in partials]
    problem = _problem(dims, (work.target, *work.sources, *firsts), summary)
    shares = list(zip(results, firsts, strict=True))
    plan.add(launch_normalize_and_sum(problem, layout, work, summary, shares, programs, steps))
    _plan_combining(plan, kept, partials, Summary(outputs=(*enumerate(targets),)))
    return True


def _problem(dims: Dims, sources: Sequence[Source | None], summary: Summary) -> Problem:
    operands = [each for each in (*sources, *summary.operands) if isinstance(each, Operand)]
    return problem_of(operands[0].sizes, dims, operands)


def _plan_combining(
    plan: PlanBuilder, dims: Dims, partials: Sequence[Operand], summary: Summary
) -> None:
    combining = summary._replace(terms=_COMBINING[len(partials)], totals=len(partials))
    plan_reduction(plan, dims, partials, combining)


def _allocate_partials(
    plan: PlanBuilder, lead: Operand, dims: Dims, shares: int, count: int, dtype: torch.dtype
) -> list[Operand]:
    """The kept dims lie as the lead's do, and the shares outside them."""
    sizes = list(collapsed(lead.sizes, dims))
    order = memory_order(sizes, lead)
    sizes[min(dims)] = shares
    strides = ordered_stride(sizes, order + [dim for dim in range(len(sizes)) if dim not in order])
    length = math.prod(sizes)
    workspace = plan.allocate((count * length,), dtype)
    return [workspace.view(tuple(sizes), strides, at * length) for at in range(count)]


def _bits(plan: PlanBuilder, problem: Problem, summary: Summary) -> tuple[int, int]:
    """Those of a step's sum and of the totals.

    Over many results, rounding errors in float32 are on the whole no worse than ATen's. In one of a
    few, chance may make them so, and those are summed in float64 where the GPU is quick at it.
    """
    if problem.lead.dtype is torch.float64:
        return 64, 64
    has_single = any(each.dtype is torch.float32 for _, each in summary.outputs)
    is_few = has_single and volume(problem.kept) < _FEW_RESULTS
    if not (is_few and plan.device.has_fast_float64):
        return 32, 32
    return 64 if summary.totals == 1 and problem.lead.dtype is torch.float32 else 32, 64
