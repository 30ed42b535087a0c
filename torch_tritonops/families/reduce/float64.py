"""What `--verify` judges these ops by: PyTorch's own results in float64."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.expected import Expected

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


def right_layer_norm(x: Tensor, shape: list[int], *rest: Any) -> list[Expected]:
    """Return ATen's results for a few rows at a time, whose offsets cannot overflow."""
    rows = x.reshape(-1, *shape)
    parts = rows.split(max(2**28 // math.prod(shape), 1))
    results = zip(*[torch.native_layer_norm(each, shape, *rest) for each in parts], strict=True)
    y, *saved = map(torch.cat, results)
    kept = *x.shape[: -len(shape)], *[1] * len(shape)
    return [_about(y.view(x.shape)), *[_about(each.view(kept)) for each in saved]]


def right_row_norm_gradients(gradient: Tensor, x: Tensor, shape: list[int], *rest: Any) -> Any:
    """Return a layer norm's or an RMS norm's gradients, from their formulas in float64."""
    statistics: Any = rest[:3] if len(rest) == 5 else (None, *rest[:2])
    mean, rstd, weight = statistics
    length = math.prod(shape)
    g, rows, rstd = (each.double().reshape(x.numel() // length, -1) for each in (gradient, x, rstd))
    normalized = (rows if mean is None else rows - mean.reshape(-1, 1)) * rstd
    weighted = g if weight is None else g * weight.flatten()
    projected = weighted - normalized * (weighted * normalized).mean(1, keepdim=True)
    centred = projected if mean is None else projected - weighted.mean(1, keepdim=True)
    of_parameters = [
        Expected(terms.sum(0).view(shape), _of_column_sums(terms, x.dtype).view(shape))
        for terms in (g * normalized, g)
    ]
    return [_about((centred * rstd).view(x.shape), x.dtype), *of_parameters]


def _of_column_sums(terms: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.finfo(dtype).eps * terms.sum(0).abs() + 4 * _EPS * terms.abs().sum(0)


def _about(values: Tensor, dtype: torch.dtype | None = None) -> Expected:
    """A norm's terms may cancel, which leaves errors of the size of its largest result."""
    largest = torch.maximum(values.amax(), -values.amin()).nan_to_num(0, 0).double()
    return Expected(values, (torch.finfo(dtype or values.dtype).eps + 32 * _EPS) * largest)


def of_a_sum(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    """Terms that cancel leave the rounding errors of their own size."""
    return 4 * _EPS * _norm(terms) / math.sqrt(result.numel())


def of_a_mean(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    return 4 * _EPS * _norm(terms) / math.sqrt(terms.numel())


def of_cudnn_gradients(result: Tensor, x: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    return of_a_sum(result, gradient)


def _norm(terms: Tensor) -> Tensor:
    return terms.double().square().sum().sqrt()
