"""The schedules of a reduction: in one program, split over several, or inside a norm's pass."""

import math
from collections.abc import Sequence

import torch

from ...core.operand import Operand
from ...core.plan import PlanBuilder
from ...core.strides import ordered_stride
from .kernels import formulas
from .launch import (
    launch_normalize,
    launch_normalize_and_sum,
    launch_reduce,
    launch_reduce_and_normalize,
)
from .problem import (
    Dims,
    Elementwise,
    Problem,
    Source,
    Summary,
    collapsed,
    fastest_dims,
    memory_order,
    problem_of,
)
from .schedule import precision_of, select_row_steps, select_split
from .tiles import select_cached, select_pass, select_reduce, select_whole

_COMBINING = {1: formulas.values_of, 2: formulas.two_values, 4: formulas.partial_moments}


def plan_reduction(
    plan: PlanBuilder,
    dims: Dims,
    sources: Sequence[Source],
    summary: Summary,
    is_last: bool = True,
) -> None:
    """The first source has the problem's sizes. `is_last` if the plan has nothing after this."""
    problem = _problem(dims, sources, summary)
    layout = select_reduce(problem, plan.device)
    split = select_split(problem, layout, summary.totals, plan.device)
    if split.shares == 1:
        launch_reduce(plan, problem, layout, split, sources, summary, is_last, not is_last)
    else:
        partials = plan_partial_sums(plan, dims, sources, summary, is_last)
        _plan_combining(plan, dims, partials, summary, is_last)


def plan_sum(
    plan: PlanBuilder, target: Operand, terms: Operand, addend: Operand | None = None
) -> None:
    """Sum along each dim in which the target has size 1, and add `addend`, which has its shape."""
    dims = [dim for dim, size in enumerate(target.sizes) if size == 1]
    summary = Summary(formulas.values_of, 1, formulas.with_addend, inputs=(addend or -0.0,))
    plan_reduction(plan, dims, (terms,), summary._replace(outputs=((0, target),)))


def plan_partial_sums(
    plan: PlanBuilder, dims: Dims, sources: Sequence[Source], summary: Summary, is_last_read: bool
) -> list[Operand]:
    """An operand for each total, with a share at each place along the first of `dims`."""
    totals = Summary(summary.terms, summary.totals, counts=summary.counts)
    problem = _problem(dims, sources, totals)
    layout = select_reduce(problem, plan.device)
    split = select_split(problem, layout, summary.totals, plan.device)
    dtype = torch.float64 if precision_of(problem, summary, plan.device)[1] == 64 else torch.float32
    partials = _allocate_partials(plan, problem.lead, dims, split.shares, summary.totals, dtype)
    totals = totals._replace(outputs=(*enumerate(_first_shares(partials, dims)),))
    problem = _problem(dims, sources, totals)
    launch_reduce(plan, problem, layout, split, sources, totals, is_last_read, True)
    return partials


def plan_pass(plan: PlanBuilder, dims: Dims, work: Elementwise, summary: Summary) -> None:
    """`summary` sums nothing. What is the same all along `dims` is loaded once for a tile."""
    problem = _problem(dims, (work.target, *work.sources), summary)
    if problem.is_inner and not summary.outputs:
        # A source that lies along another of them needs that dim on the tile's other axis.
        others = fastest_dims(problem.lead.sizes, problem.operands)
        fewer = [dim for dim in dims if dim in others[:1] or dim not in others]
        if len(fewer) < len(dims):
            problem = _problem(fewer, (work.target, *work.sources), summary)
    launch_normalize(plan, problem, select_pass(problem, plan.device), work, summary)


def plan_fused(plan: PlanBuilder, dims: Dims, work: Elementwise, summary: Summary) -> bool:
    """The sums and the pass from one read of memory, if registers or L2 can hold what they sum."""
    problem = _problem(dims, (work.target, *work.sources), summary)
    if layout := select_whole(problem, plan.device):
        launch_normalize(plan, problem, layout, work, summary)
    elif layout := select_cached(problem, plan.device):
        launch_reduce_and_normalize(plan, problem, layout, work, summary)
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
    split = select_row_steps(problem, layout, plan.device)
    results, targets = zip(*gradients.outputs, strict=True)
    partials = _allocate_partials(plan, problem.lead, kept, split[0], len(results), torch.float32)
    firsts = _first_shares(partials, kept)
    problem = _problem(dims, (work.target, *work.sources, *firsts), summary)
    shares = list(zip(results, firsts, strict=True))
    launch_normalize_and_sum(plan, problem, layout, work, summary, shares, split)
    _plan_combining(plan, kept, partials, Summary(outputs=(*enumerate(targets),)), True)
    return True


def _problem(dims: Dims, sources: Sequence[Source | None], summary: Summary) -> Problem:
    operands = [each for each in (*sources, *summary.operands) if isinstance(each, Operand)]
    return problem_of(dims, operands)


def _plan_combining(
    plan: PlanBuilder, dims: Dims, partials: Sequence[Operand], summary: Summary, is_last: bool
) -> None:
    combining = summary._replace(terms=_COMBINING[len(partials)], totals=len(partials))
    if summary.counts:
        combining = combining._replace(counts=formulas.partial_counts)
    plan_reduction(plan, dims, partials, combining, is_last)


def _first_shares(partials: Sequence[Operand], dims: Dims) -> list[Operand]:
    return [each.view(collapsed(each.sizes, dims), each.strides) for each in partials]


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
