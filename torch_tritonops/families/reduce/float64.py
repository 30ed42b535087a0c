"""What `--verify` judges these ops by: PyTorch's own results in float64."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_EPS = torch.finfo(torch.float32).eps


def exact_sum(name: str, x: Tensor, dims: Any, keepdim: bool, dtype: Any) -> list[Tensor]:
    return [getattr(torch.ops.aten, name)(x.double(), dims, keepdim)]


def exact_norm(name: str, *arguments: Any) -> list[Tensor | None]:
    """Its results, and then any running statistics as it leaves them."""
    doubled = tree_map_only(Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)
    if name == "_fused_rms_norm" and doubled[-1] is None:
        doubled = *doubled[:-1], _EPS
    results = tree_leaves(getattr(torch.ops.aten, name)(*doubled))
    return [*results, *doubled[3:5]] if name.endswith("batch_norm") else results


def of_a_sum(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    """Terms that cancel leave the rounding errors of their own size."""
    return 4 * _EPS * _norm(terms) / math.sqrt(result.numel())


def of_a_mean(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    return 4 * _EPS * _norm(terms) / math.sqrt(terms.numel())


def of_cudnn_gradients(result: Tensor, x: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    return of_a_sum(result, gradient)


def _norm(terms: Tensor) -> Tensor:
    return terms.double().square().sum().sqrt()
