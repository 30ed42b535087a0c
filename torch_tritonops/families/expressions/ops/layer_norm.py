"""ATen's rules for layer norm and RMS norm, which reduce the last dims."""

import math

import torch

from ....core.checks import require_elements, require_like
from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results, Scalar
from ....core.tiles import WARP
from ..nodes import collapsed
from .checks import placed, require_gradients, saved_view
from .norms import Gradients, Norm, Running, Statistics, plan_backward, plan_forward

Shape = tuple[int, ...]

OVERFLOWS_32_BITS = torch.__version__ < "2.13.0.dev0"  # compared as a version
"""ATen's layer norm finds a row by an offset of 32 bits."""

MOST_ADDRESSED = 2**32  # elements, by such an offset

_MANY_ROWS = 2**16


def lower_layer_norm(
    plan: PlanBuilder,
    x: Operand,
    shape: Shape,
    weight: Operand | None,
    bias: Operand | None,
    eps: Scalar,
) -> Results:
    norm = _norm(x, shape, weight, bias)
    plan.correct_if(OVERFLOWS_32_BITS and math.prod(x.sizes) > MOST_ADDRESSED)
    y = plan.output(x.sizes, x.dtype)
    saved = [plan.output(collapsed(x.sizes, norm.dims), torch.float32) for _ in range(2)]
    plan_forward(plan, norm, y, Statistics(*saved), eps, Running())
    return y, *saved


def lower_rms_norm(
    plan: PlanBuilder, x: Operand, shape: Shape, weight: Operand | None, eps: Scalar | None
) -> Results:
    norm = _norm(x, shape, weight, None)._replace(is_centred=False)
    y = plan.output(x.sizes, x.dtype)
    rstd = plan.output(collapsed(x.sizes, norm.dims), torch.float32)
    plan_forward(plan, norm, y, Statistics(None, rstd), eps, Running())
    return y, rstd


def lower_layer_norm_backward(
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    shape: Shape,
    mean: Operand,
    rstd: Operand,
    weight: Operand | None,
    bias: Operand | None,
    wanted: tuple[bool, ...],
) -> Results:
    norm = _norm(x, shape, weight, bias)
    saved = Statistics(_saved(norm, mean), _saved(norm, rstd))
    return _lower_backward(plan, norm, gradient, saved, wanted)


def lower_rms_norm_backward(
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    shape: Shape,
    rstd: Operand,
    weight: Operand | None,
    wanted: tuple[bool, ...],
) -> Results:
    norm = _norm(x, shape, weight, None)._replace(is_centred=False)
    saved = Statistics(None, _saved(norm, rstd))
    return _lower_backward(plan, norm, gradient, saved, (*wanted, False))[:2]


def _lower_backward(
    plan: PlanBuilder, norm: Norm, gradient: Operand, saved: Statistics, wanted: tuple[bool, ...]
) -> list[Operand | None]:
    x, first = norm.x, min(norm.dims)
    require_like(gradient, x.sizes, x.dtype, "gradient")
    require_gradients(wanted, norm.weight, norm.bias)
    plan.correct_if(_overruns_partial_sums(plan, norm, wanted))
    shapes = x.sizes, x.sizes[first:], x.sizes[first:]
    results = [
        plan.output(n, x.dtype) if on else None for n, on in zip(shapes, wanted, strict=True)
    ]
    parameters = [placed(each, first, len(x.sizes)) for each in results[1:]]
    plan_backward(plan, norm, gradient, saved, Gradients(results[0], *parameters))
    return results


def _overruns_partial_sums(plan: PlanBuilder, norm: Norm, wanted: tuple[bool, ...]) -> bool:
    """Return whether ATen writes out of bounds, and gives gradients of the wrong shape.

    For many short rows it sums the parameters' gradients in two passes. It takes the width of the
    partial sums from the weight's last dim, which may be only a part of a row, or absent.
    """
    has_too_narrow_sums = norm.x.sizes[-1] < norm.length or not wanted[1]
    if not (any(wanted[1:]) and has_too_narrow_sums):
        return False
    is_short = norm.length // WARP < plan.device.processors // 2
    return is_short and math.prod(norm.x.sizes) > _MANY_ROWS * norm.length


def _norm(x: Operand, shape: Shape, weight: Operand | None, bias: Operand | None) -> Norm:
    rank, first = len(x.sizes), len(x.sizes) - len(shape)
    if not shape or first < 0 or x.sizes[first:] != shape:
        raise Decline("the input does not end in the normalized shape")
    require_elements(x)
    for each in filter(None, (weight, bias)):
        require_like(each, shape, x.dtype, "weight or bias")
    dims = range(first, rank)
    return Norm(x, dims, dims, placed(weight, first, rank), placed(bias, first, rank))


def _saved(norm: Norm, statistic: Operand) -> Operand:
    return saved_view(statistic, collapsed(norm.x.sizes, norm.dims), torch.float32)
