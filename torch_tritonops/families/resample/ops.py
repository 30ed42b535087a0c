"""The records of pooling, upsampling and padding."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from ...core.dtypes import SHORT_FLOATS
from ...core.expected import in_float64, of_a_mean
from ...core.plan import Results
from ...core.record import EVERY_PLAN, Op
from . import filtering, padding, pooling, references, tolerance, upsampling

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_EXAMPLE_SIZES = {1: (540,), 2: (27, 20), 3: (3, 9, 20)}  # of half of `EXAMPLE_SHAPE`

_Lower = Callable[..., Results]
_Example = Callable[[torch.Tensor], Any]


def _pair(
    name: str,
    rank: int,
    lowers: tuple[_Lower, _Lower],
    reached_by: str,
    example: _Example,
    has_atomics: bool,
    **facts: Any,
) -> tuple[Op, Op]:
    """Return the records of an op and its backward. The example takes a batch of this rank."""

    def forward_example(x: torch.Tensor) -> Any:
        return example(x.view(1, 2, *_EXAMPLE_SIZES[rank]))

    def backward_example(x: torch.Tensor) -> object:
        y = forward_example(x.requires_grad_())
        return torch.autograd.grad(y, x, torch.randn_like(y))

    forward = Op(name, lowers[0], (name,), SHORT_FLOATS, (reached_by,), forward_example)
    forward = replace(forward, tolerance=tolerance.on_the_cpu, reference=references.of(name))
    forward, name = replace(forward, **facts), f"{name}_backward"
    backward = Op(name, lowers[1], (name,), SHORT_FLOATS, ("its gradient",), backward_example)
    bound = functools.partial(tolerance.of_atomics, name) if has_atomics else forward.tolerance
    return forward, replace(backward, tolerance=bound, reference=references.of(name))


def _with(lowers: tuple[_Lower, _Lower], *facts: Any) -> tuple[_Lower, _Lower]:
    return functools.partial(lowers[0], *facts), functools.partial(lowers[1], *facts)


def _pooling(rank: int) -> Iterator[Op]:
    """Yield the pooling ops of a rank. ATen pools a signal as an image of one row."""
    average = pooling.lower_average, pooling.lower_average_backward
    maximum = pooling.lower_maximum, pooling.lower_maximum_backward
    adaptive = pooling.lower_adaptive, pooling.lower_adaptive_backward
    adaptive_maximum = pooling.lower_adaptive_maximum, pooling.lower_adaptive_maximum_backward
    for name, function, lowers, arguments in (
        ("avg_pool{}d", "avg_pool{}d", average, (3, 2, 1)),
        ("max_pool{}d_with_indices", "max_pool{}d", maximum, (3, 2, 1)),
        ("_adaptive_avg_pool{}d", "adaptive_avg_pool{}d", adaptive, (2,)),
        ("adaptive_max_pool{}d", "adaptive_max_pool{}d", adaptive_maximum, (2,)),
    ):
        ranks = (1, 2) if rank == 2 else (3,)
        yield from _pair(
            name.format(rank),
            rank,
            _with(lowers, rank),
            ", ".join(f"`F.{function.format(each)}`" for each in ranks),
            functools.partial(_called, getattr(F, function.format(rank)), arguments),
            has_atomics=rank == 3 or lowers in (adaptive, adaptive_maximum),
        )


def _called(function: Callable[..., Any], arguments: tuple[Any, ...], x: torch.Tensor) -> Any:
    return function(x, *arguments)


def _upsampling(rank: int) -> Iterator[Op]:
    nearest = upsampling.lower_nearest, upsampling.lower_nearest_backward
    linear = upsampling.lower_linear, upsampling.lower_linear_backward
    for name, mode, lowers in (
        ("upsample_nearest", "nearest", _with(nearest, False)),
        ("_upsample_nearest_exact", "nearest-exact", _with(nearest, True)),
        (f"upsample_{_LINEAR[rank]}", _LINEAR[rank], linear),
    ):
        yield from _pair(
            f"{name}{rank}d",
            rank,
            lowers,
            f'`F.interpolate(mode="{mode}")`',
            functools.partial(F.interpolate, scale_factor=2, mode=mode),
            has_atomics=lowers is linear,
            dtypes=SHORT_FLOATS if lowers is linear else (*SHORT_FLOATS, torch.uint8),
        )


def _filtering() -> Iterator[Op]:
    """Yield the resizings by tables. ATen's gradients of them have no fixed bits to keep."""
    lowers = filtering.lower_filtered, filtering.lower_filtered_backward
    for name, mode, filter in (
        ("upsample_bicubic2d", "bicubic", filtering.BICUBIC),
        ("_upsample_bilinear2d_aa", "bilinear", filtering.SMOOTH_BILINEAR),
        ("_upsample_bicubic2d_aa", "bicubic", filtering.SMOOTH_BICUBIC),
    ):
        smooths = filter.is_antialiased
        reached_by = f'`F.interpolate(mode="{mode}"{", antialias=True" * smooths})`'
        example = functools.partial(F.interpolate, size=(13, 30), mode=mode, antialias=smooths)
        forward, backward = (
            replace(x, exact=functools.partial(in_float64, x.name), tolerance=of_a_mean)
            for x in _pair(name, 2, _with(lowers, filter), reached_by, example, has_atomics=True)
        )
        yield from (replace(forward, mode="max", free_plans=EVERY_PLAN), backward)


def _padding(rank: int) -> Iterator[Op]:
    lowers = padding.lower_pad, padding.lower_pad_backward
    for name, mode in ("reflection", "reflect"), ("replication", "replicate"):
        yield from _pair(
            f"{name}_pad{rank}d",
            rank,
            _with(lowers, mode, rank),
            f'`F.pad(mode="{mode}")`',
            functools.partial(F.pad, pad=(1, 2) * rank, mode=mode),
            has_atomics=True,
            tolerance=None,
        )


POOLING = tuple(op for rank in (2, 3) for op in _pooling(rank))
UPSAMPLING = tuple(op for rank in (1, 2, 3) for op in _upsampling(rank))
FILTERING = tuple(_filtering())
PADDING = tuple(op for rank in (1, 2, 3) for op in _padding(rank))
RESAMPLING = *POOLING, *UPSAMPLING, *FILTERING, *PADDING
