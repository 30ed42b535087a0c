"""What `--verify` judges these ops by: PyTorch's own results in float64."""

import math
from typing import Any

import torch
from torch import Tensor

from ....core.expected import FLOAT32_EPS, Expected, of_a_mean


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
    return torch.finfo(dtype).eps * terms.sum(0).abs() + 4 * FLOAT32_EPS * terms.abs().sum(0)


def _about(values: Tensor, dtype: torch.dtype | None = None) -> Expected:
    """Return the values with a tolerance.

    A norm's terms may cancel, which leaves errors of the size of its largest result.
    """
    largest = torch.maximum(values.amax(), -values.amin()).nan_to_num(0, 0).double()
    return Expected(values, (torch.finfo(dtype or values.dtype).eps + 32 * FLOAT32_EPS) * largest)


def of_a_sum(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    """Return a sum's tolerance. Terms that cancel leave the rounding errors of their own size."""
    return of_a_mean(result, terms) * math.sqrt(terms.numel() / result.numel())


def of_a_loss(
    result: Tensor, x: Tensor, target: Tensor, weight: Any, reduction: int, *rest: Any
) -> Tensor:
    """Return a loss's tolerance. Without a reduction, ATen may leave the total weight unwritten."""
    is_unwritten = not reduction and not result.ndim
    return torch.tensor(math.inf) if is_unwritten else of_a_mean(result, x.nan_to_num(0, 0, 0))


def of_an_extremum(result: Tensor, *arguments: Any) -> Tensor:
    """Return a tolerance of 0, which lets only equal values pass.

    Which zero wins, and which of several NaNs, follows from ATen's order of comparisons.
    """
    return result.new_zeros((), dtype=torch.float32)


def of_cudnn_gradients(result: Tensor, x: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    return of_a_sum(result, gradient)
