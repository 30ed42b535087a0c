"""Cases for sums and norms."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from benchmarks.case import Case
from torch_tritonops.core.integers import gcd

from .along_a_dim import dim_cases, loss_cases
from .reduce_case import EPS, reduce_case


def _like(x: Tensor, sizes: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(tuple(sizes), dtype=dtype)


def layer_norm_cases(
    name: str, x: Tensor, dy: Tensor, dims: int = 1, parameters: int = 2
) -> Iterator[Case]:
    """And those of an RMS norm. `parameters` counts a weight, and then a bias."""
    shape, saved = x.shape[-dims:], _like(x, (*x.shape[:-dims], *[1] * dims), torch.float32)
    weight, bias = (_like(x, shape) if parameters > at else None for at in range(2))
    mask = True, parameters > 0, parameters > 1
    yield reduce_case("native_layer_norm", name, x, shape, weight, bias, EPS)
    yield reduce_case(
        "native_layer_norm_backward", name, dy, x, shape, saved, saved, weight, bias, mask
    )
    yield reduce_case("_fused_rms_norm", name, x, shape, weight, EPS)
    yield reduce_case("_fused_rms_norm_backward", name, dy, x, shape, saved, weight, mask[:2])


def group_norm_cases(
    name: str, x: Tensor, dy: Tensor, groups: int, is_affine: bool = True
) -> Iterator[Case]:
    sizes = *x.shape[:2], math.prod(x.shape[2:]), groups
    vector, saved = _like(x, x.shape[1:2]) if is_affine else None, _like(x, (len(x), groups))
    mask = True, is_affine, is_affine
    yield reduce_case("native_group_norm", name, x, vector, vector, *sizes, EPS)
    yield reduce_case("native_group_norm_backward", name, dy, x, saved, saved, vector, *sizes, mask)


def batch_norm_cases(
    name: str,
    x: Tensor,
    dy: Tensor,
    is_training: bool = True,
    dtype: torch.dtype = torch.float32,
    is_affine: bool = True,
) -> Iterator[Case]:
    """And those of cuDNN, which takes only some of these calls. `dtype` is the parameters'."""
    running, saved = _like(x, x.shape[1:2], dtype), _like(x, x.shape[1:2], torch.float32)
    weight, mask = running if is_affine else None, (True, is_affine, is_affine)
    forward = x, weight, weight, running, running, is_training, 0.1, EPS
    vectors = weight, running, running, saved, saved
    yield reduce_case("native_batch_norm", name, *forward)
    yield reduce_case("native_batch_norm_backward", name, dy, x, *vectors, is_training, EPS, mask)
    yield reduce_case("batch_norm_update_stats", name, x, running, running, 0.1)
    yield reduce_case("cudnn_batch_norm", name, *forward)
    reserve = _like(x, (0,), torch.uint8)
    yield reduce_case("cudnn_batch_norm_backward", name, x, dy, *vectors, EPS, reserve)


def image_reductions(
    name: str, dtype: str, shape: list[int], channels_last: bool = False
) -> Iterator[Case]:
    """A call of each op, as a network of images would make it."""
    x = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
    laid_out = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    yield reduce_case("sum", name, laid_out, (0, 2, 3), False)
    yield reduce_case("mean", name, laid_out, (2, 3), True)
    yield from layer_norm_cases(name, laid_out.movedim(1, 3), laid_out.movedim(1, 3))
    yield from group_norm_cases(name, x, x, gcd(shape[1], 8))
    yield from batch_norm_cases(name, laid_out, laid_out)
    yield from dim_cases(name, laid_out, 1)
    yield from loss_cases(name, laid_out)
    yield from loss_cases(name, x.movedim(1, 3).flatten(0, 2))
