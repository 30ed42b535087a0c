"""ATen's rules for softmax and its kin, and for the negative log likelihood that follows one."""

import math
from typing import Any

import torch

from ....core.checks import require_elements, require_like
from ....core.integers import INT32_MAX
from ....core.operand import Operand
from ....core.output_strides import iterated_strides, preserved_strides
from ....core.plan import Decline, PlanBuilder, Results
from ....core.record import wrapped_dim
from ..building import axis_for, element_at, index_along, total_of, widened
from ..kernels import arithmetic, formulas, statistics
from ..nodes import (
    Apply,
    Axis,
    Constant,
    Expression,
    Load,
    Node,
    Reduce,
    Store,
    collapsed,
)
from ..plan import plan_expression
from .checks import placed
from .sums import reduction_of

_NO_REDUCTION, _MEAN, _SUM = range(3)

# ATen's gradient of a loss is a memset, and then one element for each target. With more classes
# than these those elements are too few to matter, and nothing beats the memset. Over a matrix, one
# warp writes them all if the loss was reduced, and otherwise they cost next to nothing.
_MOST_CLASSES_OF_PIXELS, _MOST_CLASSES_OF_ROWS = 64, 2048
_FEWEST_UNREDUCED = 2**17  # for fewer targets, ATen's kernel has more loads under way than ours


def lower_softmax(name: str, plan: PlanBuilder, x: Operand, dim: int, widens: bool) -> Operand:
    if widens and x.dtype is not torch.float16:
        raise Decline("only float16 may be widened")
    y = plan.output(x.sizes, torch.float32 if widens else x.dtype)
    return _plan_softmax(name, plan, y, x, _dim_of(x, dim))


def lower_safe_softmax(
    plan: PlanBuilder, x: Operand, dim: int, dtype: torch.dtype | None
) -> Operand:
    if dtype not in (None, x.dtype, torch.float32):
        raise Decline("the input would first be rounded")
    dim = _dim_of(x, dim)
    # ATen ends in a `where` of a mask for each row, a number, and the plain softmax.
    inputs = [x.dense_view(each) for each in (collapsed(x.sizes, [dim]), (), x.sizes)]
    y = plan.output(x.sizes, dtype or x.dtype, iterated_strides(x.sizes, inputs))
    return _plan_softmax("_safe_softmax", plan, y, x, dim)


def _plan_softmax(name: str, plan: PlanBuilder, y: Operand, x: Operand, dim: int) -> Operand:
    values, is_rough = widened(x), y.itemsize == 2
    statistic = statistics.ROUGH_EXPONENTIALS if is_rough else statistics.EXPONENTIALS
    totals = Reduce(statistic, [values], axis_for(y, [x], [dim])).totals
    shifted = values - Apply(statistics.finite_shift, totals[:1])
    if name == "_log_softmax":
        result = shifted - Apply(formulas.log_softmax_offset, totals)
    else:
        scale = formulas.softmax_scale if name == "_softmax" else formulas.safe_softmax_scale
        result = _exp(shifted, is_rough) * Apply(scale, totals)
    plan_expression(plan, Expression(name, [Store(y, result)]))
    return y


def lower_softmax_backward(
    is_log: bool, plan: PlanBuilder, gradient: Operand, y: Operand, dim: int, dtype: torch.dtype
) -> Operand:
    require_like(gradient, y.sizes, y.dtype, "gradient")
    if dtype is not y.dtype and (dtype, y.dtype) != (torch.float16, torch.float32):
        raise Decline("only float16 may be widened")
    dx, g, output = plan.output(y.sizes, dtype), widened(gradient), widened(y)
    axis = axis_for(dx, [gradient, y], [_dim_of(y, dim)])
    if is_log:
        result = g - _exp(output, dx.itemsize == 2) * total_of(g, axis)
    else:
        result = output * (g - total_of(g * output, axis))
    plan_expression(plan, Expression("softmax", [Store(dx, result)]))
    return dx


def lower_logsumexp(plan: PlanBuilder, x: Operand, dims: tuple[int, ...], keepdim: bool) -> Results:
    if not dims:
        raise Decline("no dim is named")
    reduction = reduction_of(plan, x, dims, keepdim)
    statistic = statistics.ROUGH_EXPONENTIALS if x.itemsize == 2 else statistics.EXPONENTIALS
    totals = Reduce(statistic, [widened(reduction.x)], reduction.axis).totals
    return reduction.results(Apply(formulas.log_sum_exp, totals, x.dtype))


def lower_nll_loss(
    rank: int, plan: PlanBuilder, x: Operand, target: Operand, *rest: Any
) -> Results:
    loss = _Loss(rank, plan, x, target, *rest)
    count = math.prod(target.sizes)
    if loss.reduction == _NO_REDUCTION and count < _FEWEST_UNREDUCED and not plan.force:
        raise Decline("ATen is as fast for few losses that are not summed")
    plan.visits_only(x, count)
    log_likelihood = element_at(x, [1], loss.classes, x.steps[1]).to(torch.float32)
    terms = Constant(0, is_compiled_in=True) - log_likelihood * loss.weight
    output = plan.output(target.sizes if loss.reduction == _NO_REDUCTION else (), x.dtype)
    total_weight = plan.output((), x.dtype)
    weights: Node = Constant(0, is_compiled_in=True)
    if loss.reduction != _NO_REDUCTION:
        axis = Axis(loss.targets, range(rank))
        terms, weights = (
            total_of(each, axis, statistics.EXACT_SUM) for each in (terms, loss.weight)
        )
        terms = Apply(formulas.quotient, (terms, weights)) if loss.reduction == _MEAN else terms
    stores = [Store(loss.aligned(output), terms), Store(loss.aligned(total_weight), weights)]
    plan_expression(plan, Expression("nll_loss", stores))
    return output, total_weight


def lower_nll_loss_backward(
    rank: int, plan: PlanBuilder, gradient: Operand, x: Operand, target: Operand, *rest: Any
) -> Operand:
    *options, total_weight = rest
    loss = _Loss(rank, plan, x, target, *options)
    require_like(
        gradient, target.sizes if loss.reduction == _NO_REDUCTION else (), x.dtype, "gradient"
    )
    require_like(total_weight, (), x.dtype, "total weight")
    if rank > 2 and not x.view(x.sizes, preserved_strides(x)).is_contiguous:
        raise Decline("ATen refuses scores whose dims are permuted")
    most = _MOST_CLASSES_OF_PIXELS if rank > 2 else _MOST_CLASSES_OF_ROWS
    if (x.sizes[1] > most or (rank, loss.reduction) == (2, _NO_REDUCTION)) and not plan.force:
        raise Decline("ATen is as fast where nearly all of the gradient is zeros")
    plan.visits_only(x, 0)
    scale = widened(loss.aligned(gradient))
    if loss.reduction == _MEAN:
        scale = Apply(formulas.quotient, (scale, widened(loss.aligned(total_weight))))
    dx = plan.output(x.sizes, x.dtype)
    arguments = index_along(x, [1]), loss.classes.to(torch.int32), loss.weight * scale
    plan_expression(
        plan, Expression("nll_loss", [Store(dx, Apply(formulas.one_hot_loss, arguments))])
    )
    return dx


class _Loss:
    """This has each target's class and weight, which are -1 and 0 for one that is ignored."""

    def __init__(
        self,
        rank: int,
        plan: PlanBuilder,
        x: Operand,
        target: Operand,
        weight: Operand | None,
        *options: int,
    ) -> None:
        self._rank, (self.reduction, ignored) = rank, options
        if (
            len(x.sizes) != rank
            or not _NO_REDUCTION <= self.reduction <= _SUM
            or x.sizes[1] > INT32_MAX
        ):
            raise Decline("the input has no batch, or is otherwise not as expected")
        if rank > 2 and plan.deterministic and self.reduction != _NO_REDUCTION:
            raise Decline("ATen has only atomics for this loss, which deterministic mode reports")
        require_elements(x)
        require_like(target, (x.sizes[0], *x.sizes[2:]), torch.int64, "target")
        self.targets = self.aligned(target)
        bounds = Constant(ignored, torch.int64), Constant(x.sizes[1], torch.int64)
        self.classes: Node = Apply(
            formulas.checked_class, (Load(self.targets), *bounds), torch.int64
        )
        self.weight: Node = Apply(arithmetic.ge, (self.classes, Constant(0, torch.int64, True)))
        if weight:
            require_like(weight, x.sizes[1:2], x.dtype, "weight")
            weights = placed(weight, 1, rank)
            assert weights
            self.weight = element_at(weights, [1], self.classes, weight.steps[0]).to(torch.float32)

    def aligned(self, each: Operand) -> Operand:
        """Return a tensor that is like the targets, or has no dims, with the input's rank."""
        return each.unsqueezed(1) if each.sizes else each.dense_view((1,) * self._rank)


def _exp(x: Node, is_rough: bool) -> Node:
    return Apply(statistics.rough_exp if is_rough else arithmetic.exp, [x])


def _dim_of(x: Operand, dim: int) -> int:
    require_elements(x)
    return int(wrapped_dim(dim, len(x.sizes)))
