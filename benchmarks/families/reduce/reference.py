"""Reductions in float64: from their definitions, or by ATen. Each takes the arguments of its op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tritonops.families import OPS

Results = Sequence[Tensor | None]


def exact(op: str, *arguments: Any) -> Results:
    """The op's results, and after a batch norm's the new running statistics."""
    if op in ("sum", "mean"):
        x, dims, keepdim, dtype = arguments
        return [getattr(x.to(dtype or x.dtype).double(), op)(dims, keepdim)]
    doubled = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments]
    results = _FORMULAS[op](*doubled) if op in _FORMULAS else _by_aten(op, *doubled)
    return [results] if torch.is_tensor(results) else list(results)


def _by_aten(op: str, *arguments: Any) -> Any:
    name, _, form = OPS[op].overloads[0].partition(".")
    overload = getattr(getattr(torch.ops.aten, name), form or "default")
    names = [each.name for each in overload._schema.arguments]
    return overload(**dict(zip(names, arguments, strict=True)))


def _statistics(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(dims, keepdim=True)
    variance = (x - mean).square().mean(dims, keepdim=True)
    return mean, (variance + eps).rsqrt(), variance


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def _input_gradient(
    gradient: Tensor, unit: Tensor, rstd: Tensor, dims: list[int], is_centred: bool = True
) -> Tensor:
    """`gradient` is that of `unit`, the normalized input."""
    offset = gradient.mean(dims, keepdim=True) if is_centred else 0
    return rstd * (gradient - offset - unit * (gradient * unit).mean(dims, keepdim=True))


def _wanted(results: Results, mask: Sequence[bool]) -> Results:
    return [each if is_wanted else None for each, is_wanted in zip(results, mask, strict=False)]


def _layer(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Results:
    mean, rstd, _ = _statistics(x, list(range(-len(shape), 0)), eps)
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


def _rms(x: Tensor, shape: list[int], weight: Any, eps: float | None) -> Results:
    squares = x.square().mean(list(range(-len(shape), 0)), keepdim=True)
    rstd = (squares + (2**-23 if eps is None else eps)).rsqrt()
    return _affine(x * rstd, weight, None), rstd


def _layer_backward(
    dy: Tensor, x: Tensor, shape: Any, mean: Any, rstd: Tensor, weight: Any, _: Any, mask: Any
) -> Results:
    unit, dims = (x if mean is None else x - mean) * rstd, list(range(-len(shape), 0))
    dx = _input_gradient(_affine(dy, weight, None), unit, rstd, dims, mean is not None)
    return _wanted([dx, *(each.reshape(-1, *shape).sum(0) for each in (dy * unit, dy))], mask)


def _rms_backward(dy: Tensor, x: Tensor, shape: Any, rstd: Any, weight: Any, mask: Any) -> Results:
    return _layer_backward(dy, x, shape, None, rstd, weight, None, mask)


def _by_channel(vector: Tensor | None) -> Any:
    return None if vector is None else vector[:, None]


def _group(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Results:
    samples, channels, pixels, groups, eps = sizes
    rows = x.reshape(samples, groups, -1)
    mean, rstd, _ = _statistics(rows, [2], eps)
    unit = ((rows - mean) * rstd).reshape(samples, channels, pixels)
    y = _affine(unit, _by_channel(weight), _by_channel(bias))
    return y.reshape(x.shape), mean[..., 0], rstd[..., 0]


def _group_backward(
    dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *sizes: Any
) -> Results:
    samples, channels, pixels, groups, mask = sizes
    unit = (x.reshape(samples, groups, -1) - mean[..., None]) * rstd[..., None]
    dy = dy.reshape(samples, channels, pixels)
    weighted = _affine(dy, _by_channel(weight), None).reshape(unit.shape)
    dx = _input_gradient(weighted, unit, rstd[..., None], [2]).reshape(x.shape)
    return _wanted([dx, (dy * unit.reshape(dy.shape)).sum((0, 2)), dy.sum((0, 2))], mask)


def _batch(
    x: Tensor, weight: Any, bias: Any, old_mean: Any, old_variance: Any, *numbers: Any
) -> Results:
    is_training, momentum, eps = numbers
    planes, running = x.reshape(*x.shape[:2], -1), [old_mean, old_variance]
    if is_training:
        mean, rstd, variance = (each.flatten() for each in _statistics(planes, [0, 2], eps))
        count = x.numel() // x.shape[1]
        news = zip(running, (mean, variance * count / (count - 1)), strict=True)
        running = [None if old is None else torch.lerp(old, new, momentum) for old, new in news]
    else:
        mean, rstd = old_mean, (old_variance + eps).rsqrt()
    y = _affine((planes - mean[:, None]) * rstd[:, None], _by_channel(weight), _by_channel(bias))
    return y.reshape(x.shape), mean, rstd, *running


def _update_stats(x: Tensor, old_mean: Any, old_variance: Any, momentum: float) -> Results:
    _, mean, rstd, *running = _batch(x, None, None, old_mean, old_variance, True, momentum, 0)
    assert rstd is not None
    return mean, rstd**-2, *running


def _batch_backward(dy: Tensor, x: Tensor, weight: Any, *rest: Any) -> Results:
    running_mean, running_variance, mean, rstd, is_training, eps, mask = rest
    if not is_training:
        mean, rstd = running_mean, (running_variance + eps).rsqrt()
    unit = (x.reshape(*x.shape[:2], -1) - mean[:, None]) * rstd[:, None]
    dy, rstd = dy.reshape(unit.shape), rstd[:, None]
    weighted = _affine(dy, _by_channel(weight), None)
    dx = _input_gradient(weighted, unit, rstd, [0, 2]) if is_training else weighted * rstd
    return _wanted([dx.reshape(x.shape), (dy * unit).sum((0, 2)), dy.sum((0, 2))], mask)


def _cudnn(x: Tensor, *arguments: Any) -> Results:
    y, mean, rstd, *running = _batch(x, *arguments)
    empty, is_training = x.new_empty(0), arguments[4]
    return y, *((mean, rstd) if is_training else (empty, empty)), empty, *running


def _cudnn_backward(x: Tensor, dy: Tensor, *arguments: Any) -> Results:
    *vectors, eps, _ = arguments
    return _batch_backward(dy, x, *vectors, True, eps, [True] * 3)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "_softmax": lambda x, dim, _: x.softmax(dim),
    "_log_softmax": lambda x, dim, _: x.log_softmax(dim),
    "_safe_softmax": lambda x, dim, _: x.softmax(dim).where(~x.isneginf().all(dim, True), 0),
    "_softmax_backward_data": lambda dy, y, dim, _: y * (dy - (dy * y).sum(dim, True)),
    "_log_softmax_backward_data": lambda dy, y, dim, _: dy - y.exp() * dy.sum(dim, True),
    "linalg_vector_norm": lambda x, *rest: torch.linalg.vector_norm(x, *rest[:3]),
    "native_layer_norm": _layer,
    "native_layer_norm_backward": _layer_backward,
    "_fused_rms_norm": _rms,
    "_fused_rms_norm_backward": _rms_backward,
    "native_group_norm": _group,
    "native_group_norm_backward": _group_backward,
    "native_batch_norm": _batch,
    "native_batch_norm_backward": _batch_backward,
    "batch_norm_update_stats": _update_stats,
    "cudnn_batch_norm": _cudnn,
    "cudnn_batch_norm_backward": _cudnn_backward,
}
