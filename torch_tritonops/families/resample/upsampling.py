"""Nearest and linear upsampling, which also scale down."""

import torch

from ...core.operand import Operand
from ...core.output_strides import looks_channels_last, suggested_strides
from ...core.plan import Decline, PlanBuilder
from ..expressions.plan import plan_copy
from . import scales
from .checks import OUT_OF_RANGE, WRONG_LENGTH, check_may_race, spatial_sizes
from .kernels.interpolation import INTERPOLATION, UNEVEN_INTERPOLATION
from .kernels.recipes import COPY, SUM
from .plan import plan_resampling
from .problem import Resampling

Sizes = tuple[int, ...]
Factor = float | None

# From so many channels, ATen has a bilinear kernel of its own for channels last.
_MANY_CHANNELS = 16


def lower_nearest(
    is_exact: bool, plan: PlanBuilder, x: Operand, outputs: Sizes, *factors: Factor
) -> Operand:
    size = spatial_sizes(x, len(factors), needs_batch=True)
    y = resized_output(plan, x, size, outputs)
    factors = _nearest_factors(size, outputs, factors)
    found = tuple(map(scales.nearest, size, outputs, factors, [is_exact] * len(size)))
    plan_resampling(plan, Resampling((x,), (y,), found, COPY))
    return y


def lower_nearest_backward(
    is_exact: bool,
    plan: PlanBuilder,
    gradient: Operand,
    outputs: Sizes,
    sizes: Sizes,
    *factors: Factor,
) -> Operand:
    size = input_size(gradient, outputs, sizes, len(factors))
    result = resized_output(plan, gradient, outputs, size, keeps_format=len(size) == 2)
    # ATen's backward rounds a scale of its own, and so may not find the outputs that it copied to.
    plan.correct_if(not all(map(scales.copies_of_each, size, outputs, factors)))
    factors = _nearest_factors(size, outputs, factors)
    if len(size) == 2 and size == outputs:
        plan_copy(plan, result, gradient)
    else:
        found = tuple(map(scales.nearest_inverse, size, outputs, factors, [is_exact] * len(size)))
        plan_resampling(plan, Resampling((gradient,), (result,), found, SUM))
    return result


def lower_linear(
    plan: PlanBuilder, x: Operand, outputs: Sizes, corners: bool, *factors: Factor
) -> Operand:
    size = spatial_sizes(x, len(factors), needs_batch=True)
    y = resized_output(plan, x, size, outputs)
    if size == outputs:
        plan_copy(plan, y, x)
        return y
    found = tuple(map(scales.linear, size, outputs, factors, [corners] * len(size)))
    has_own_kernel = len(size) == 2 and looks_channels_last(x) and x.sizes[1] >= _MANY_CHANNELS
    recipe = UNEVEN_INTERPOLATION if has_own_kernel and x.dtype is torch.float32 else INTERPOLATION
    plan_resampling(plan, Resampling((x,), (y,), found, recipe))
    return y


def lower_linear_backward(
    plan: PlanBuilder,
    gradient: Operand,
    outputs: Sizes,
    sizes: Sizes,
    corners: bool,
    *factors: Factor,
) -> Operand:
    size = input_size(gradient, outputs, sizes, len(factors))
    check_may_race(plan)
    result = resized_output(plan, gradient, outputs, size)
    if size == outputs:
        plan_copy(plan, result, gradient)
    else:
        found = tuple(map(scales.linear_inverse, size, outputs, factors, [corners] * len(size)))
        plan_resampling(plan, Resampling((gradient,), (result,), found, INTERPOLATION))
    return result


def _nearest_factors(size: Sizes, outputs: Sizes, given: tuple[Factor, ...]) -> tuple[Factor, ...]:
    """Return the factors that nearest upsampling goes by.

    Only ATen's kernels for images ignore the factor of a dim that keeps its size.
    """
    if len(size) != 2:
        return given
    return tuple([None if a == b else x for a, b, x in zip(size, outputs, given, strict=True)])


def input_size(gradient: Operand, outputs: Sizes, sizes: Sizes, rank: int) -> Sizes:
    if len(sizes) != rank + 2:
        raise Decline(WRONG_LENGTH)
    if (
        spatial_sizes(gradient, rank, needs_batch=True) != outputs
        or gradient.sizes[:2] != sizes[:2]
    ):
        raise Decline("the gradient does not match the output")
    return sizes[2:]


def resized_output(
    plan: PlanBuilder, source: Operand, given: Sizes, wanted: Sizes, keeps_format: bool = True
) -> Operand:
    if len(wanted) != len(given):
        raise Decline(WRONG_LENGTH)
    if not all(each > 0 for each in given + wanted):
        raise Decline(OUT_OF_RANGE)
    sizes = *source.sizes[:2], *wanted
    strides = suggested_strides(sizes, [source]) if keeps_format else None
    return plan.output(sizes, source.dtype, strides)
