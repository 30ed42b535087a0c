"""How far ATen's gradient may be from ours, for `--verify`."""

import math
from typing import Any

import torch
from torch import Tensor


def of_atomics(name: str, result: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    """Return the tolerance of a gradient that ATen sums by atomics.

    Each add may round, at the size of the largest sum on the way.
    """
    op = getattr(torch.ops.aten, name)
    rest = tuple(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in rest)
    largest = op(gradient.abs().double(), *rest)
    terms = 2 ** (result.ndim - 1) * math.ceil(gradient.numel() / result.numel())
    if "pad" in name:
        terms = op(torch.ones_like(gradient, dtype=torch.float64), *rest)
    elif name in ("avg_pool3d_backward", "max_pool3d_with_indices_backward"):
        terms = math.prod(rest[1]) ** (3 // len(rest[1]))
    info = torch.finfo(result.dtype)
    bound = terms * info.eps * (largest + info.tiny)
    if "linear" in name:
        # Float64 puts each output at a slightly other place, and so may give it to another input.
        bound += max(gradient.shape[2:]) * 2**-20 * info.eps * gradient.abs().amax().nan_to_num()
    return torch.where(result.isfinite(), bound, math.inf)


def on_the_cpu(result: Tensor, source: Tensor, *_: Any) -> Tensor:
    """Return the tolerance on the CPU, where ATen has other orders and roundings.

    On a GPU ours are its own.
    """
    if result.is_cuda or not result.is_floating_point():
        return torch.zeros((), device=result.device)
    largest = torch.cat([x.abs().nan_to_num(0, 0).max().view(1) for x in (result, source)]).max()
    return 16 * torch.finfo(result.dtype).eps * largest.double()
