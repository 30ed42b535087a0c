"""What `--verify` judges these ops by: PyTorch's own results in float64."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ....core.expected import Expected

_EPS = torch.finfo(torch.float32).eps
_IN_FLOAT64 = {"dtype": None, "half_to_float": False, "input_dtype": torch.float64}


def exact(overload: str, *arguments: Any) -> list[Tensor | None]:
    """Return an op's results in float64, and then any running statistics as it leaves them."""
    doubled = [
        x.double() if isinstance(x, Tensor) and x.is_floating_point() else x for x in arguments
    ]
    name, _, form = overload.partition(".")
    op = getattr(getattr(torch.ops.aten, name), form or "default")
    named = {each.name: value for each, value in zip(op._schema.arguments, doubled, strict=True)}
    named.update({key: value for key, value in _IN_FLOAT64.items() if key in named})
    if name == "_fused_rms_norm" and named["eps"] is None:
        named["eps"] = _EPS
    results = tree_leaves(op(**named))
    is_updating = "running_mean" in named and not name.endswith("backward")
    return [*results, named["running_mean"], named["running_var"]] if is_updating else results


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
    """Return the values with a tolerance.

    A norm's terms may cancel, which leaves errors of the size of its largest result.
    """
    largest = torch.maximum(values.amax(), -values.amin()).nan_to_num(0, 0).double()
    return Expected(values, (torch.finfo(dtype or values.dtype).eps + 32 * _EPS) * largest)


def of_a_sum(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    """Return a sum's tolerance. Terms that cancel leave the rounding errors of their own size."""
    return 4 * _EPS * _norm(terms) / math.sqrt(result.numel())


def of_a_mean(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    return 4 * _EPS * _norm(terms) / math.sqrt(terms.numel())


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


def _norm(terms: Tensor) -> Tensor:
    return terms.double().square().sum().sqrt()
