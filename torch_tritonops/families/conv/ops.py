"""The records of ATen's convolution and its backward, and what `--verify` judges them by."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ...core.dtypes import SHORT_FLOATS
from ...core.expected import in_float64
from ...core.flags import allows_tf32
from ...core.record import EVERY_PLAN, Op
from .lowering import lower_convolution, lower_convolution_backward

_TF32_EPS, _SUMMING_EPS = 2**-10, 2**-20

# Were a call to wait for admission, its bits would change from ATen's to ours as it recurred.
_op = functools.partial(
    Op,
    dtypes=SHORT_FLOATS,
    mode="max",
    free_plans=EVERY_PLAN,
    follows_cudnn=True,
)


def _tolerance(name: str, result: Tensor, *arguments: Any) -> Tensor:
    """Return what rounding its terms may cost each element, whether they cancel or not.

    cuDNN may do without TF32 where that is allowed, so its own error is no measure of this.
    """
    squares = in_float64(name, *tree_map_only(Tensor, lambda x: x.double().square(), arguments))
    alike = [each for each in squares if each is not None and each.shape == result.shape]
    eps = _TF32_EPS if result.dtype is torch.float32 and allows_tf32() else _SUMMING_EPS
    return eps * (result.abs() + 4 * torch.stack(alike).amax(0).abs().sqrt())


def _example(x: Tensor) -> Tensor:
    return F.conv1d(x, torch.randn_like(x[0, :, None, :3]), groups=x.shape[1])


def _backward_example(x: Tensor) -> object:
    output = _example(x.requires_grad_())
    return torch.autograd.grad(output, x, torch.randn_like(output))


CONVOLUTIONS = (
    _op(
        name="convolution",
        overloads=("convolution",),
        lower=lower_convolution,
        reached_by=("`F.conv1d`, `F.conv2d`, `F.conv3d`", "`F.conv_transpose1d`, `2d` and `3d`"),
        example=_example,
        exact=functools.partial(in_float64, "convolution"),
        tolerance=functools.partial(_tolerance, "convolution"),
    ),
    _op(
        name="convolution_backward",
        overloads=("convolution_backward",),
        lower=lower_convolution_backward,
        reached_by=("their gradients",),
        example=_backward_example,
        exact=functools.partial(in_float64, "convolution_backward"),
        tolerance=functools.partial(_tolerance, "convolution_backward"),
    ),
)
