"""The records of sums and norms."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ...core.plan import Results
from ...core.record import EVERY_PLAN, Op
from . import batch_norm, float64, group_norm, layer_norm
from .checks import DTYPES
from .sums import lower_sum

# Were a call to wait for admission, its bits would change from ATen's to ours as it recurred.
_op = functools.partial(Op, dtypes=DTYPES, mode="max", free_plans=EVERY_PLAN)


def _sum(name: str, overloads: tuple[str, ...], tolerance: Callable[..., torch.Tensor]) -> Op:
    return _op(
        name=name,
        overloads=overloads,
        lower=functools.partial(lower_sum, name == "mean"),
        reached_by=(f"`torch.{name}`", *["the gradient of a broadcast"] * (name == "sum")),
        example=lambda x: getattr(x, name)((0, 2)),
        exact=functools.partial(float64.exact_sum, name),
        tolerance=tolerance,
    )


def _norm(
    name: str,
    lowers: tuple[Callable[..., Results], Callable[..., Results]],
    reached_by: tuple[str, ...],
    example: Callable[[torch.Tensor], torch.Tensor],
    of_gradients: Callable[..., torch.Tensor] = float64.of_a_sum,
    references: tuple[Callable[..., Any] | None, ...] = (None, None),
    **facts: Any,
) -> list[Op]:
    """The op and its backward."""

    def backward_example(x: torch.Tensor) -> object:
        return torch.autograd.grad(example(x.requires_grad_()), x, torch.randn_like(x))

    passes = (
        (name, reached_by, example, float64.of_a_mean),
        (f"{name}_backward", ("its gradient",), backward_example, of_gradients),
    )
    return [
        _op(
            name=name,
            overloads=(name,),
            lower=lower,
            reached_by=reached_by,
            example=example,
            scalars=("eps", "epsilon", "momentum", "exponential_average_factor"),
            exact=functools.partial(float64.exact_norm, name),
            tolerance=tolerance,
            reference=reference,
            **facts,
        )
        for lower, reference, (name, reached_by, example, tolerance) in zip(
            lowers, references, passes, strict=True
        )
    ]


def _batch_norm_example(x: torch.Tensor) -> torch.Tensor:
    return torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[0]


def _cudnn_example(x: torch.Tensor) -> torch.Tensor:
    weight, bias = x.new_ones(2, x.shape[1])
    return torch.cudnn_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)[0]


REDUCTIONS = (
    _sum("sum", ("sum.dim_IntList", "sum.IntList_out"), float64.of_a_sum),
    _sum("mean", ("mean.dim", "mean.out"), float64.of_a_mean),
    *_norm(
        "native_layer_norm",
        (layer_norm.lower_layer_norm, layer_norm.lower_layer_norm_backward),
        ("`F.layer_norm`",),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        references=(
            float64.right_layer_norm if layer_norm.OVERFLOWS_32_BITS else None,
            float64.right_row_norm_gradients,
        ),
    ),
    *_norm(
        "_fused_rms_norm",
        (layer_norm.lower_rms_norm, layer_norm.lower_rms_norm_backward),
        ("`F.rms_norm`",),
        lambda x: F.rms_norm(x, list(x.shape[-1:])),
        references=(None, float64.right_row_norm_gradients),
        needs_gpu=True,
    ),
    *_norm(
        "native_group_norm",
        (group_norm.lower_group_norm, group_norm.lower_group_norm_backward),
        ("`F.group_norm`",),
        lambda x: F.group_norm(x, 3),
    ),
    *_norm(
        "native_batch_norm",
        (batch_norm.lower_batch_norm, batch_norm.lower_batch_norm_backward),
        ("`F.batch_norm`", "`F.instance_norm`"),
        _batch_norm_example,
    ),
    *_norm(
        "cudnn_batch_norm",
        (batch_norm.lower_cudnn_batch_norm, batch_norm.lower_cudnn_batch_norm_backward),
        ("the same, with a weight and a bias",),
        _cudnn_example,
        float64.of_cudnn_gradients,
        dtypes=(torch.float16, torch.float32),
        needs_gpu=True,
    ),
)
