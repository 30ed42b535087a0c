"""Plans for any norm, from the dims that its statistics reduce and the dims of its parameters."""

import math
from typing import NamedTuple

import torch

from ...core.operand import Operand
from ...core.plan import ZERO, PlanBuilder, Scalar
from .kernels import formulas
from .plan import (
    plan_fused,
    plan_fused_with_parameters,
    plan_partial_sums,
    plan_pass,
    plan_reduction,
)
from .problem import Dims, Elementwise, Source, Summary, collapsed, outputs_of

_SHORTEST_PLANE = 16
_NO_BIAS = -0.0  # adding it changes nothing


class Norm(NamedTuple):
    """Group norm has x as (samples, groups, channels of a group, pixels), `dims` (2, 3), and
    `parameter_dims` (1, 2). A *plane* runs along the dims that are only in the first: the pixels.
    """

    x: Operand
    dims: Dims
    parameter_dims: Dims
    weight: Operand | None
    bias: Operand | None = None
    is_centred: bool = True  # an RMS norm is not

    @property
    def length(self) -> int:
        return math.prod([self.x.sizes[dim] for dim in self.dims])

    @property
    def plane_dims(self) -> Dims:
        return [dim for dim in self.dims if dim not in self.parameter_dims]

    @property
    def has_planes(self) -> bool:
        """Whether they are worth a sum or a load of their own."""
        return math.prod([self.x.sizes[dim] for dim in self.plane_dims]) >= _SHORTEST_PLANE

    @property
    def pass_dims(self) -> Dims:
        return self.plane_dims if self.has_planes else self.dims

    @property
    def other_dims(self) -> Dims:
        """Those that a parameter's gradient is summed over."""
        return [dim for dim in range(len(self.x.sizes)) if dim not in self.parameter_dims]

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.x, self.weight or 1.0, self.bias or _NO_BIAS


class Statistics(NamedTuple):
    mean: Operand | None
    rstd: Operand | None


class Running(NamedTuple):
    mean: Operand | None = None
    variance: Operand | None = None
    momentum: Scalar = ZERO


class Gradients(NamedTuple):
    x: Operand | None
    weight: Operand | None
    bias: Operand | None


def plan_forward(
    plan: PlanBuilder,
    norm: Norm,
    y: Operand,
    saved: Statistics,
    eps: Scalar | None,
    running: Running,
) -> None:
    """Only an RMS norm may leave out `eps`."""
    scalars: tuple[int, ...] = (plan.read(eps, torch.float32),) if eps else ()
    if norm.is_centred:
        scalars += (plan.read(running.momentum, torch.float32),)
        inputs = running.mean or 0.0, running.variance or 0.0
        outputs = outputs_of(*saved, *running[:2])
        summary = Summary(formulas.moments, 4, formulas.mean_and_rstd, norm.length, scalars, inputs)
        summary = summary._replace(counts=formulas.counted)
    else:
        outputs = outputs_of(*saved)
        summary = Summary(formulas.squares_of, 1, formulas.zero_and_rms, norm.length, scalars)
        summary = summary._replace(inputs=() if eps else (torch.finfo(torch.float32).eps,))
    work = Elementwise(y, formulas.normalized, norm.sources)
    summary = summary._replace(outputs=outputs)
    if plan_fused(plan, norm.dims, work, summary):
        return
    mean, rstd = saved
    assert rstd is not None
    if rstd.dtype is not torch.float32:
        mean, rstd = _allocate_pair(plan, norm)
        summary = summary._replace(outputs=outputs + outputs_of(mean, rstd))
    plan_reduction(plan, norm.dims, (norm.x, 1.0, _NO_BIAS), summary, is_last=False)
    work = work._replace(sources=(*work.sources, mean or 0.0, rstd))
    plan_pass(plan, norm.pass_dims, work, Summary())


def plan_frozen_forward(
    plan: PlanBuilder, norm: Norm, y: Operand, saved: Statistics, eps: Scalar, running: Running
) -> None:
    work = Elementwise(y, formulas.normalized, norm.sources)
    plan_pass(plan, norm.dims, work, _from_running(plan, saved, eps, running))


def plan_running_rstd(plan: PlanBuilder, norm: Norm, eps: Scalar, running: Running) -> Operand:
    rstd = plan.allocate(collapsed(norm.x.sizes, norm.dims), torch.float32)
    summary = _from_running(plan, Statistics(None, rstd), eps, running)
    plan_pass(
        plan, norm.dims, Elementwise(), summary._replace(finish=formulas.from_running_exactly)
    )
    return rstd


def plan_backward(
    plan: PlanBuilder, norm: Norm, gradient: Operand, saved: Statistics, wanted: Gradients
) -> None:
    sources = _backward_sources(norm, gradient, saved)
    parameters = Summary(
        formulas.parameter_terms, 2, outputs=outputs_of(wanted.bias, wanted.weight)
    )
    if not wanted.x:
        return plan_reduction(plan, norm.other_dims, sources, parameters)
    work = Elementwise(wanted.x, formulas.input_gradient, sources)
    weight, rstd = sources[2], sources[4]
    inputs = 1.0, rstd, float(norm.is_centred)
    summary = Summary(formulas.weighted_terms, 2, formulas.projections, norm.length, (), inputs)
    if list(norm.dims) == norm.other_dims:  # so one sum serves the input and the parameters
        outputs = outputs_of(None, None, wanted.bias, wanted.weight)
        summary = summary._replace(terms=formulas.plain_terms, inputs=(weight, *inputs[1:]))
        summary, parameters = summary._replace(outputs=outputs), Summary()
    if not parameters.outputs and plan_fused(plan, norm.dims, work, summary):
        return None
    is_by_rows = parameters.outputs and norm.dims == norm.parameter_dims
    if is_by_rows and plan_fused_with_parameters(plan, norm.dims, work, summary, parameters):
        return None

    coefficients = _allocate_pair(plan, norm)
    summary = summary._replace(outputs=summary.outputs + outputs_of(*coefficients))
    if parameters.outputs and norm.has_planes:
        plain = Summary(formulas.plain_terms, 2)
        planes = plan_partial_sums(plan, norm.plane_dims, sources, plain, is_last_read=False)
        for dims, scales, each in (
            (norm.other_dims, (1.0, rstd), parameters),
            (norm.dims, (weight, weight), summary),
        ):
            each = each._replace(terms=formulas.scaled_pair)
            plan_reduction(plan, dims, (*planes, *scales), each, is_last=False)
    else:
        if parameters.outputs:
            plan_reduction(plan, norm.other_dims, sources, parameters, is_last=False)
        plan_reduction(plan, norm.dims, sources, summary, is_last=False)
    work = work._replace(sources=sources + coefficients)
    return plan_pass(plan, norm.pass_dims, work, Summary())


def plan_frozen_backward(
    plan: PlanBuilder, norm: Norm, gradient: Operand, saved: Statistics, wanted: Gradients
) -> None:
    _, _, weight, _, rstd = _backward_sources(norm, gradient, saved)
    if wanted.weight or wanted.bias:
        plan_backward(plan, norm, gradient, saved, wanted._replace(x=None))
    if wanted.x:
        work = Elementwise(wanted.x, formulas.frozen_input_gradient, (gradient, weight, rstd))
        plan_pass(plan, norm.dims, work, Summary())


def _backward_sources(norm: Norm, gradient: Operand, saved: Statistics) -> tuple[Source, ...]:
    return norm.x, gradient, norm.weight or 1.0, saved.mean or 0.0, saved.rstd or 1.0


def _from_running(plan: PlanBuilder, saved: Statistics, eps: Scalar, running: Running) -> Summary:
    assert running.mean
    assert running.variance
    scalars, inputs = (plan.read(eps, torch.float32),), (running.mean, running.variance)
    return Summary(None, 0, formulas.from_running, 1, scalars, inputs, outputs_of(*saved))


def _allocate_pair(plan: PlanBuilder, norm: Norm) -> tuple[Operand, Operand]:
    """Two numbers for each statistic."""
    both = plan.allocate((2, *collapsed(norm.x.sizes, norm.dims)), torch.float32)
    shape = both.sizes[1:], both.strides[1:]
    return both.view(*shape), both.view(*shape, both.strides[0])
