"""ATen's rules for the ops that reduce some dims to a small result: sums, moments and extrema."""

import math
from typing import NamedTuple

import torch

from ....core.checks import require_elements
from ....core.dtypes import SHORT_FLOATS
from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results
from ....core.record import wrapped_dim
from ..building import element_at, integer, length_of, place_of_extremum, total_of, widened
from ..kernels import arithmetic, formulas
from ..kernels.statistics import EXACT_SUM, MAXIMUM, MOMENTS, SUM
from ..nodes import (
    Apply,
    Axis,
    Expression,
    Load,
    Node,
    Reduce,
    Store,
    collapsed,
    first_along,
)
from ..plan import plan_copy, plan_expression

Given = tuple[int, ...] | int | None
"""The dims that a call names. None, or an empty list, stands for all."""

_ELEMENTS_FOR_A_COPY = 2**22  # from which reducing a repeated row again costs more than a launch


class Reduction(NamedTuple):
    plan: PlanBuilder
    axis: Axis
    sizes: tuple[int, ...]  # of its results
    kept: tuple[int, ...]  # the same, with a 1 for each reduced dim

    @property
    def x(self) -> Operand:
        """Return the input, less any rows that only repeat others."""
        return self.axis.like

    def results(self, *values: Node) -> Results:
        """Add the launches that give these values, and return the tensors that hold them."""
        results = [self.plan.output(self.sizes, each.dtype) for each in values]
        targets = [each.dense_view(self.kept) for each in results]
        distinct = collapsed(self.x.sizes, self.axis.dims)
        repeats = distinct != self.kept
        stored = [self.plan.allocate(distinct, x.dtype) if repeats else x for x in targets]
        plan_expression(self.plan, Expression("reduce", list(map(Store, stored, values))))
        for target, source in zip(targets, stored, strict=True) if repeats else ():
            plan_copy(self.plan, target, source.expanded(self.kept))
        return results


def reduction_of(plan: PlanBuilder, x: Operand, given: Given, keepdim: bool) -> Reduction:
    require_elements(x)
    if not (rank := len(x.sizes)):
        raise Decline("the tensor has no dims")
    named = (given,) if isinstance(given, int) else given or range(rank)
    dims = [int(wrapped_dim(each, rank)) for each in named]
    if len(set(dims)) < len(dims):
        raise Decline("a dim is named twice")
    kept = collapsed(x.sizes, dims)
    sizes = kept if keepdim else tuple([n for dim, n in enumerate(kept) if dim not in dims])
    if math.prod(x.sizes) >= _ELEMENTS_FOR_A_COPY:
        x = first_along(x, [dim for dim in range(rank) if dim not in dims and not x.strides[dim]])
    return Reduction(plan, Axis(x, dims), sizes, kept)


def lower_sum(
    is_mean: bool,
    plan: PlanBuilder,
    x: Operand,
    dims: Given,
    keepdim: bool,
    dtype: torch.dtype | None,
) -> Results:
    reduction, dtype = reduction_of(plan, x, dims, keepdim), _checked(dtype or x.dtype)
    x = reduction.x
    # ATen converts the terms to `dtype` first.
    terms = widened(x) if dtype in (x.dtype, torch.float32) else Load(x).to(dtype).to(torch.float32)
    # A sum divides by 1, so that it shares the mean's kernel.
    divisor = integer(length_of(reduction.axis) if is_mean else 1)
    total = total_of(terms, reduction.axis, EXACT_SUM if dtype is torch.float32 else SUM)
    return reduction.results(Apply(formulas.quotient, (total, divisor), dtype))


def lower_moments(
    name: str, plan: PlanBuilder, x: Operand, dims: Given, correction: float | None, keepdim: bool
) -> Results:
    """Plan a variance or a standard deviation.

    `name` is "var" or "std", and ends in "_mean" if the mean is a result too.
    """
    reduction, correction = (
        reduction_of(plan, x, dims, keepdim),
        1 if correction is None else correction,
    )
    count = length_of(reduction.axis)
    if isinstance(correction, complex) or not -count <= correction < count or correction % 1:
        raise Decline("the correction is not whole, or leaves no degree of freedom")
    totals, length = Reduce(MOMENTS, [widened(reduction.x)], reduction.axis).totals, integer(count)
    spread: Node = Apply(
        formulas.variance_of, (*totals[2:], length, integer(count - int(correction)))
    )
    spread = Apply(formulas.root_of, [spread]) if name.startswith("std") else spread
    values = [spread, *[Apply(formulas.mean_of, (*totals, length))] * name.endswith("_mean")]
    return reduction.results(*[each.to(x.dtype) for each in values])


def lower_vector_norm(
    plan: PlanBuilder,
    x: Operand,
    order: float,
    dims: Given,
    keepdim: bool,
    dtype: torch.dtype | None,
) -> Results:
    if dtype not in (None, x.dtype, torch.float32) or isinstance(order, complex):
        raise Decline("the dtype or the order is not supported")
    reduction, dtype = reduction_of(plan, x, dims, keepdim), dtype or x.dtype
    terms = widened(reduction.x)
    axis, statistic = reduction.axis, EXACT_SUM if dtype is torch.float32 else SUM
    if order == 2:
        norm: Node = Apply(formulas.root_of, [total_of(terms * terms, axis, statistic)])
    elif order == 0 or order == 1:
        function = arithmetic.absolute if order else arithmetic.is_not_zero
        norm = Apply(
            formulas.quotient, (total_of(Apply(function, [terms]), axis, statistic), integer(1))
        )
    elif abs(order) == math.inf:
        norm = _extremum(Apply(arithmetic.absolute, [terms]), axis, order < 0)
    else:
        raise Decline("the dtype or the order is not supported")
    return reduction.results(norm.to(dtype))


def lower_extremum(
    is_least: bool, plan: PlanBuilder, x: Operand, dims: Given = None, keepdim: bool = False
) -> Results:
    reduction = reduction_of(plan, x, dims, keepdim)
    if x.dtype.is_floating_point:
        plan.reorder()  # between -0 and +0, or among NaNs, ATen chooses as its launch has it
    return reduction.results(_extremum(Load(reduction.x).to(x.dtype), reduction.axis, is_least))


def lower_max_or_min(
    is_least: bool, plan: PlanBuilder, x: Operand, dim: int | None = None, keepdim: bool = False
) -> Results:
    if dim is None:
        return lower_extremum(is_least, plan, x)
    reduction = reduction_of(plan, x, dim, keepdim)
    x, index = reduction.x, place_of_extremum(reduction.x, reduction.axis, is_least)
    return reduction.results(element_at(x, reduction.axis.dims, index, x.steps[dim]), index)


def lower_place(
    is_least: bool, plan: PlanBuilder, x: Operand, dim: int | None, keepdim: bool
) -> Results:
    reduction = reduction_of(plan, x, dim, keepdim)
    return reduction.results(place_of_extremum(reduction.x, reduction.axis, is_least))


def lower_any_or_all(
    is_all: bool, plan: PlanBuilder, x: Operand, dims: Given = None, keepdim: bool = False
) -> Results:
    if dims == ():
        raise Decline("no dim is reduced")
    reduction = reduction_of(plan, x, dims, keepdim)
    result = _extremum(Load(reduction.x).to(torch.bool), reduction.axis, is_all)
    return reduction.results(result.to(torch.uint8 if x.dtype is torch.uint8 else torch.bool))


def _extremum(values: Node, axis: Axis, is_least: bool) -> Node:
    """Return the extremum of the values along an axis.

    A minimum is the maximum of values that are flipped, so that both share their kernels.
    """
    flip, dtype = integer(-is_least), values.dtype
    wide = torch.float32 if dtype.is_floating_point else torch.promote_types(dtype, torch.int32)
    top = total_of(Apply(formulas.flipped, (values.to(wide), flip), wide), axis, MAXIMUM)
    return Apply(formulas.flipped, (top, flip), wide).to(dtype)


def _checked(dtype: torch.dtype) -> torch.dtype:
    if dtype not in SHORT_FLOATS:
        raise Decline(f"{dtype} is not supported")
    return dtype
