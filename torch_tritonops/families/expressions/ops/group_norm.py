"""ATen's rules for group norm."""

import math

import torch

from ....core.checks import require_elements, require_like
from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results, Scalar
from ..nodes import collapsed
from .checks import placed, require_gradients, saved_view
from .norms import Gradients, Norm, Running, Statistics, plan_backward, plan_forward

TAKES_ANY_STRIDES = torch.__version__ >= "2.14.0.dev0"  # compared as a version


def lower_group_norm(
    plan: PlanBuilder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    samples: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: Scalar,
) -> Results:
    norm = _norm(x, weight, bias, samples, channels, pixels, groups)
    y = _output_like(plan, x)
    saved = [plan.output((samples, groups), x.dtype) for _ in range(2)]
    views = Statistics(*[each.dense_view(collapsed(norm.x.sizes, norm.dims)) for each in saved])
    plan_forward(plan, norm, _grouped(y, 1, groups), views, eps, Running())
    return y, *saved


def lower_group_norm_backward(
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    mean: Operand,
    rstd: Operand,
    weight: Operand | None,
    samples: int,
    channels: int,
    pixels: int,
    groups: int,
    wanted: tuple[bool, ...],
) -> Results:
    norm = _norm(x, weight, None, samples, channels, pixels, groups)
    require_like(gradient, x.sizes, x.dtype, "gradient")
    _require_strides(gradient)
    require_gradients(wanted, weight, weight)  # ATen makes the bias's gradient like the weight
    sizes = collapsed(norm.x.sizes, norm.dims)
    saved = Statistics(*[saved_view(each, sizes, x.dtype) for each in (mean, rstd)])
    dx = _output_like(plan, x) if wanted[0] else None
    parameters = [plan.output((channels,), x.dtype) if each else None for each in wanted[1:]]
    views = [_parameter(each, groups, len(sizes)) for each in parameters]
    gradients = Gradients(dx and _grouped(dx, 1, groups), *views)
    plan_backward(plan, norm, _grouped(gradient, 1, groups), saved, gradients)
    return dx, *parameters


def _norm(
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    samples: int,
    channels: int,
    pixels: int,
    groups: int,
) -> Norm:
    if x.sizes[:2] != (samples, channels) or math.prod(x.sizes[2:]) != pixels:
        raise Decline("the sizes are not the input's")
    require_elements(x)
    if groups < 1 or channels % groups:
        raise Decline("the groups do not divide the channels")
    _require_strides(x)
    for each in filter(None, (weight, bias)):
        require_like(each, (channels,), x.dtype, "weight or bias")
        _require_strides(each)
    rank = len(x.sizes) + 1
    weight, bias = (_parameter(each, groups, rank) for each in (weight, bias))
    return Norm(_grouped(x, 1, groups), range(2, rank), range(1, 3), weight, bias)


def _require_strides(x: Operand) -> None:
    if not TAKES_ANY_STRIDES and not x.is_contiguous:
        raise Decline("a tensor is not contiguous")


def _output_like(plan: PlanBuilder, x: Operand) -> Operand:
    """Return a new tensor like `x`. From torch 2.14 a dim of size 1 keeps its stride."""
    return plan.output(
        x.sizes, x.dtype, x.strides if TAKES_ANY_STRIDES and x.is_contiguous else None
    )


def _grouped(x: Operand, dim: int, groups: int) -> Operand:
    size, stride = x.sizes[dim] // groups, x.strides[dim]
    return x.view(
        (*x.sizes[:dim], groups, size, *x.sizes[dim + 1 :]),
        (*x.strides[:dim], size * stride, stride, *x.strides[dim + 1 :]),
    )


def _parameter(x: Operand | None, groups: int, rank: int) -> Operand | None:
    return placed(x and _grouped(x, 0, groups), 1, rank)
