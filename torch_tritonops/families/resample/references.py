"""The right results where ATen's kernel is wrong, from those of its kernels that are right."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...core.expected import Expected, weighted_sum

aten = torch.ops.aten


def of(op: str) -> Callable[..., list[Expected]] | None:
    """Return the reference of an op that has calls to correct."""
    if op == "max_pool2d_with_indices":
        return _max_pool
    linear = _LINEAR.get(op)
    if "nearest" in op and op.endswith("_backward"):
        linear = functools.partial(_nearest_gradient, getattr(aten, op.removesuffix("_backward")))
    return (lambda *arguments: [weighted_sum(linear, arguments)]) if linear else None


def _contiguous(tensor: Tensor) -> Tensor:
    """Return a contiguous copy.

    `Tensor.contiguous` may keep strides that look channels last, if a dim has size 1.
    """
    return tensor.clone(memory_format=torch.contiguous_format)


def _max_pool(x: Tensor, *window: Any) -> list[Expected]:
    return list(map(Expected, aten.max_pool2d_with_indices(_contiguous(x), *window)))


def _average_gradient(gradient: Tensor, x: Tensor, *window: Any) -> Any:
    return aten.avg_pool2d_backward(_contiguous(gradient), _contiguous(x), *window)


def _adaptive_average(x: Tensor, bins: list[int]) -> Any:
    """Pool an image as a volume. The kernels for volumes find their bins in 64 bits."""
    return aten._adaptive_avg_pool3d(x.unsqueeze(-3), [1, *bins]).squeeze(-3)


def _adaptive_gradient(gradient: Tensor, x: Tensor) -> Any:
    return aten._adaptive_avg_pool3d_backward(gradient.unsqueeze(-3), x.unsqueeze(-3)).squeeze(-3)


def _nearest_gradient(
    forward: Any, gradient: Tensor, outputs: list[int], sizes: list[int], *factors: float | None
) -> Tensor:
    """Return the gradient of nearest upsampling.

    The forward, on a plane that holds its own positions, shows what each output has read.
    """
    plane = math.prod(sizes[2:])
    dtype = torch.float64 if gradient.is_cuda else torch.float32  # the CPU scales in the same
    positions = torch.arange(plane, dtype=dtype, device=gradient.device).view(1, 1, *sizes[2:])
    if len(outputs) == 2:  # which changes nothing on a GPU, and makes the CPU do as that does
        factors = tuple(
            None if a == b else x for a, b, x in zip(sizes[2:], outputs, factors, strict=True)
        )
    read = forward(positions, outputs, *factors).flatten().long()
    return (
        gradient.new_zeros(*sizes[:2], plane).index_add_(2, read, gradient.flatten(2)).view(sizes)
    )


_LINEAR: dict[str, Callable[..., Tensor]] = {
    "avg_pool2d_backward": _average_gradient,
    "_adaptive_avg_pool2d": _adaptive_average,
    "_adaptive_avg_pool2d_backward": _adaptive_gradient,
}
