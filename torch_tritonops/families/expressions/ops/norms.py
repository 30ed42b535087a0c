"""Any norm as an expression, from the dims that it reduces and those of its parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ....core.operand import Operand
from ....core.plan import ZERO, PlanBuilder, Scalar
from ..building import axis_for, integer, stores_of, total_of, widened
from ..kernels import formulas
from ..kernels.statistics import MOMENTS
from ..nodes import (
    Apply,
    Axis,
    Constant,
    Dims,
    Expression,
    Node,
    Number,
    Reduce,
    Store,
    collapsed,
    first_along,
)
from ..plan import plan_expression
from ..schedule.stages import SHORTEST_HELD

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
    def plane(self) -> int:
        return math.prod([self.x.sizes[dim] for dim in self.plane_dims])

    @property
    def other_dims(self) -> Dims:
        """Return the dims that a parameter's gradient is summed over."""
        return [dim for dim in range(len(self.x.sizes)) if dim not in self.parameter_dims]

    def axis(self, result: Operand, *sources: Operand) -> Axis:
        """Return the axis that the norm reduces.

        A parameter changes from one plane to the next, so no vector spans two.
        """
        run = self.plane if self.plane_dims and self.plane < self.length else 0
        return axis_for(result, sources, self.dims, run)

    def normalized(self, x: Node, mean: Node, rstd: Node) -> Node:
        parameters = widened(self.weight, 1), widened(self.bias, _NO_BIAS)
        return Apply(formulas.normalized, (x, *parameters, mean, rstd))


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
    """Plan a norm that takes its statistics from the input. Only an RMS norm may lack `eps`."""
    x, axis = widened(norm.x), norm.axis(y, norm.x)
    if norm.is_centred:
        mean, variance, updates = _moments(x, axis, norm.length, running)
    else:
        mean, one, updates = widened(None), widened(None, 1), []
        variance = Apply(formulas.projection, (total_of(x * x, axis), one, integer(norm.length)))
    small = Number(eps) if eps else Constant(torch.finfo(torch.float32).eps)
    rstd = Apply(formulas.rstd_of, (variance, small))
    stores = stores_of((y, norm.normalized(x, mean, rstd)), (saved.mean, mean), (saved.rstd, rstd))
    plan_expression(plan, Expression("norm", stores + updates))


def plan_moments(
    plan: PlanBuilder,
    norm: Norm,
    like: Operand,
    results: Sequence[Operand | None],
    running: Running,
) -> None:
    """Plan the mean and the variance, with the bits that a norm into `like` gives them."""
    *moments, updates = _moments(widened(norm.x), norm.axis(like, norm.x), norm.length, running)
    stores = stores_of(*zip(results, moments, strict=True))
    plan_expression(plan, Expression("norm", stores + updates))


def _moments(x: Node, axis: Axis, count: int, running: Running) -> tuple[Node, Node, list[Store]]:
    """Return the mean, the variance, and the updates of any running statistics."""
    totals, length, updates = Reduce(MOMENTS, [x], axis).totals, integer(count), []
    mean = Apply(formulas.mean_of, (*totals, length))
    variance = Apply(formulas.variance_of, (*totals[2:], length, length))
    unbiased = Apply(formulas.variance_of, (*totals[2:], length, integer(count - 1)))
    for old, new in (running.mean, mean), (running.variance, unbiased):
        average = Apply(formulas.moving_average, (widened(old), new, Number(running.momentum)))
        updates += stores_of((old, average))
    return mean, variance, updates


def plan_frozen_forward(
    plan: PlanBuilder, norm: Norm, y: Operand, saved: Statistics, eps: Scalar, running: Running
) -> None:
    mean = widened(running.mean)
    rstd = Apply(formulas.rstd_of, (widened(running.variance), Number(eps)))
    result = norm.normalized(widened(norm.x), mean, rstd)
    stores = stores_of((y, result), (saved.mean, mean), (saved.rstd, rstd))
    plan_expression(plan, Expression("norm", stores))


def plan_running_rstd(plan: PlanBuilder, norm: Norm, eps: Scalar, running: Running) -> Operand:
    rstd = plan.allocate(collapsed(norm.x.sizes, norm.dims), torch.float32)
    value = Apply(formulas.exact_rstd_of, (widened(running.variance), Number(eps)))
    plan_expression(plan, Expression("norm", [Store(rstd, value)]))
    return rstd


def plan_backward(
    plan: PlanBuilder, norm: Norm, gradient: Operand, saved: Statistics, wanted: Gradients
) -> None:
    """Plan a norm's gradients.

    The input's gradient is the weighted one, less its projections on 1 and on the input.
    """
    g, weight, rstd, one = (
        widened(gradient),
        widened(norm.weight, 1),
        widened(saved.rstd),
        widened(None, 1),
    )
    centred, weighted = widened(norm.x) - widened(saved.mean), g * weight
    axis = norm.axis(wanted.x or norm.x, norm.x, gradient)
    others = Axis(axis.like, norm.other_dims, is_crossed=axis.is_crossed)
    if list(norm.dims) == norm.other_dims:  # so one pair of sums serves input and parameters alike
        plain, along = total_of(g, axis), total_of(g * centred, axis)
        of_bias, of_weight, scale = plain, along * rstd, weight
    elif (wanted.weight or wanted.bias) and norm.plane >= SHORTEST_HELD:
        # One read gives the sums of each plane, and all the others are small sums of those.
        planes = Axis(norm.x, norm.plane_dims, is_crossed=axis.is_crossed)
        plain, along = total_of(g, planes), total_of(g * centred, planes)
        like = first_along(norm.x, planes.dims)
        axis, others = Axis(like, norm.dims), Axis(like, norm.other_dims)
        of_bias, of_weight = total_of(plain, others), total_of(along * rstd, others)
        plain, along, scale = total_of(plain * weight, axis), total_of(along * weight, axis), one
    else:
        of_bias, of_weight = total_of(g, others), total_of(g * (centred * rstd), others)
        plain, along, scale = total_of(weighted, axis), total_of(weighted * centred, axis), one
    length = integer(norm.length)
    offset = (
        Apply(formulas.projection, (plain, scale, length)) if norm.is_centred else widened(None)
    )
    slope = Apply(formulas.projection, (along, scale * rstd * rstd, length))
    dx = Apply(formulas.input_gradient, (weighted, centred, offset, slope, rstd))
    stores = stores_of((wanted.bias, of_bias), (wanted.weight, of_weight), (wanted.x, dx))
    plan_expression(plan, Expression("norm", stores))


def plan_frozen_backward(
    plan: PlanBuilder, norm: Norm, gradient: Operand, saved: Statistics, wanted: Gradients
) -> None:
    if wanted.weight or wanted.bias:
        plan_backward(plan, norm, gradient, saved, wanted._replace(x=None))
    if wanted.x:
        dx = widened(gradient) * (widened(norm.weight, 1) * widened(saved.rstd))
        plan_expression(plan, Expression("norm", [Store(wanted.x, dx)]))
