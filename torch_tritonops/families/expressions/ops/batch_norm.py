"""ATen's rules for batch norm, and for the form that it passes to cuDNN."""

import math

import torch

from ....core.checks import require_elements, require_like
from ....core.integers import INT32_MAX
from ....core.operand import Operand
from ....core.output_strides import is_channels_last, preserved_strides, suggested_strides
from ....core.plan import Decline, PlanBuilder, Results, Scalar
from ..nodes import collapsed
from .checks import placed, require_gradients, saved_view
from .norms import (
    Gradients,
    Norm,
    Running,
    Statistics,
    plan_backward,
    plan_forward,
    plan_frozen_backward,
    plan_frozen_forward,
    plan_moments,
    plan_running_rstd,
)

Vector = Operand | None

# cuDNN's backward is faster in float32 with more channels than this, each of so few elements.
_MANY_CHANNELS, _FEW_PIXELS = 512, 8192


def lower_batch_norm(
    plan: PlanBuilder,
    x: Operand,
    weight: Vector,
    bias: Vector,
    running_mean: Vector,
    running_variance: Vector,
    is_training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Results:
    norm = _norm(x, weight, bias, running_mean, running_variance)
    y = plan.output(x.sizes, x.dtype, preserved_strides(x))
    saved = [plan.output((x.sizes[1],), torch.float32) for _ in range(2)]
    running = Running(*_views(x, running_mean, running_variance), momentum)
    _lower_forward(plan, norm, y, Statistics(*_views(x, *saved)), running, is_training, eps)
    return y, *saved


def lower_update_stats(
    plan: PlanBuilder, x: Operand, running_mean: Vector, running_variance: Vector, momentum: Scalar
) -> Results:
    """Plan the first pass of a batch norm that trains, as which the gate also calls this op."""
    norm = _norm(x, None, None, running_mean, running_variance)
    mean, variance = (plan.output((x.sizes[1],), torch.float32) for _ in range(2))
    running = _updated(plan, Running(*_views(x, running_mean, running_variance), momentum))
    like = x.view(x.sizes, preserved_strides(x))
    plan_moments(plan, norm, like, _views(x, mean, variance), running)
    return mean, variance


def lower_cudnn_batch_norm(
    plan: PlanBuilder,
    x: Operand,
    weight: Operand,
    bias: Vector,
    running_mean: Vector,
    running_variance: Vector,
    is_training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> Results:
    """Plan cuDNN's batch norm.

    The last result is cuDNN's reserve, which it leaves empty for a plain batch norm.
    """
    norm = _norm(x, weight, bias, running_mean, running_variance)
    _require_what_cudnn_takes(
        norm, weight, bias, running_mean or weight, running_variance or weight
    )
    y = plan.output(x.sizes, x.dtype, suggested_strides(x.sizes, [x]))
    saved = [plan.output((x.sizes[1] if is_training else 0,), torch.float32) for _ in range(2)]
    views = Statistics(*_views(x, *saved)) if is_training else Statistics(None, None)
    running = Running(*_views(x, running_mean, running_variance), momentum)
    _lower_forward(plan, norm, y, views, running, is_training, eps)
    return y, *saved, plan.output((0,), torch.uint8)


def lower_batch_norm_backward(
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    weight: Vector,
    running_mean: Vector,
    running_variance: Vector,
    mean: Vector,
    rstd: Vector,
    is_training: bool,
    eps: Scalar,
    wanted: tuple[bool, ...],
) -> Results:
    norm = _norm(x, weight, None, running_mean, running_variance)
    require_like(gradient, x.sizes, x.dtype, "gradient")
    require_gradients(wanted, weight, weight)  # ATen makes the bias's gradient like the weight
    # ATen has one kernel for these calls, and several steps for the others.
    is_one_kernel = wanted[0] and (is_training or any(wanted[1:])) and not _has_fast_channels(x)
    is_one_kernel = is_one_kernel and _fits_32_bits(x) and _fits_32_bits(gradient)
    if not mean or not rstd:
        raise Decline("a saved statistic is not as the forward op leaves it")
    if not is_training and (is_one_kernel or 0 in mean.sizes):
        if not running_mean:
            raise Decline("there are no running statistics")
        running = Running(*_views(x, running_mean, running_variance))
        saved = Statistics(running.mean, plan_running_rstd(plan, norm, eps, running))
    else:
        saved = _saved(norm, mean, rstd)
    strides = None if is_one_kernel or not is_training else _gradient_strides(x, gradient)
    dx = plan.output(x.sizes, x.dtype, strides) if wanted[0] else None
    parameters = [
        plan.output(weight.sizes, weight.dtype) if weight and each else None for each in wanted[1:]
    ]
    backward = plan_backward if is_training else plan_frozen_backward
    backward(plan, norm, gradient, saved, Gradients(dx, *_views(x, *parameters)))
    return dx, *parameters


def lower_cudnn_batch_norm_backward(
    plan: PlanBuilder,
    x: Operand,
    gradient: Operand,
    weight: Operand,
    running_mean: Vector,
    running_variance: Vector,
    mean: Vector,
    rstd: Vector,
    eps: Scalar,
    reserve: Operand,
) -> Results:
    norm = _norm(x, weight, None, None, None)
    _require_what_cudnn_takes(norm, weight)
    require_like(gradient, x.sizes, x.dtype, "gradient")
    is_wide = (
        x.dtype is torch.float32 and x.sizes[1] > _MANY_CHANNELS and norm.length <= _FEW_PIXELS
    )
    if not plan.force and is_wide and _has_fast_channels(x):
        raise Decline("ATen is faster for a few pixels of many channels")
    dx = plan.output(x.sizes, x.dtype, suggested_strides(x.sizes, [x]))
    parameters = [plan.output(weight.sizes, weight.dtype) for _ in range(2)]
    gradients = Gradients(dx, *_views(x, *parameters))
    plan_backward(plan, norm, gradient, _saved(norm, mean, rstd), gradients)
    return dx, *parameters


def _norm(x: Operand, weight: Vector, bias: Vector, mean: Vector, variance: Vector) -> Norm:
    if len(x.sizes) < 2:
        raise Decline("the input has no channels")
    require_elements(x)
    vectors = [each for each in (weight, bias, mean, variance) if each]
    for each in vectors:
        dtype = torch.float32 if vectors[0].dtype is torch.float32 else x.dtype
        require_like(each, (x.sizes[1],), dtype, "weight, bias or running statistic")
    if bool(mean) != bool(variance):
        raise Decline("there is only one running statistic")
    return Norm(x, [0, *range(2, len(x.sizes))], [1], *_views(x, weight, bias))


def _lower_forward(
    plan: PlanBuilder,
    norm: Norm,
    y: Operand,
    saved: Statistics,
    running: Running,
    is_training: bool,
    eps: Scalar,
) -> None:
    if is_training:
        plan_forward(plan, norm, y, saved, eps, _updated(plan, running))
    elif running.mean:
        plan_frozen_forward(plan, norm, y, saved, eps, running)
    else:
        raise Decline("there are no running statistics")


def _updated(plan: PlanBuilder, running: Running) -> Running:
    for each in filter(None, (running.mean, running.variance)):
        plan.update(each, "running statistic")
    return running


def _require_what_cudnn_takes(norm: Norm, *vectors: Vector) -> None:
    x = norm.x
    is_dense = x.steps == x.view(x.sizes, suggested_strides(x.sizes, [x])).steps
    are_plain = all(each and each.dtype is torch.float32 and each.is_contiguous for each in vectors)
    if not (
        is_dense and are_plain and 3 <= len(x.sizes) <= 5 and _fits_32_bits(x) and norm.length > 1
    ):
        raise Decline("cuDNN may refuse these tensors")


def _views(x: Operand, first: Vector, second: Vector) -> tuple[Vector, Vector]:
    return placed(first, 1, len(x.sizes)), placed(second, 1, len(x.sizes))


def _saved(norm: Norm, mean: Vector, rstd: Vector) -> Statistics:
    sizes = collapsed(norm.x.sizes, norm.dims)
    return Statistics(*[saved_view(each, sizes, torch.float32) for each in (mean, rstd)])


def _has_fast_channels(x: Operand) -> bool:
    return is_channels_last(x) or (x.is_contiguous and x.strides[1] == 1)


def _fits_32_bits(x: Operand) -> bool:
    return math.prod(x.sizes) < INT32_MAX and x.span <= INT32_MAX * x.itemsize


def _gradient_strides(x: Operand, gradient: Operand) -> tuple[int, ...]:
    """Return the strides that ATen's kernels for channels last give, or else those of its general
    steps.
    """

    def is_last(each: Operand) -> bool:
        if each.is_contiguous:
            return each.strides[1] == 1
        return len(each.sizes) == 4 and is_channels_last(each)

    if is_last(x) and is_last(gradient) and _fits_32_bits(x):
        return x.strides
    return suggested_strides(x.sizes, [x])
