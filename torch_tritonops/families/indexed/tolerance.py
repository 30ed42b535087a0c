"""How far two right results of an op may differ, for `--verify`.

Each function takes a result and then the op's arguments, and bounds each element's difference.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.expected import Expected, weighted_sum

_AddUp = Callable[[Tensor, Tensor], Tensor]
"""Adds terms in the source's shape to a tensor in the result's, as the op's index directs."""


def of_scatter(result: Tensor, _: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    if not isinstance(source, Tensor):
        return _zeros(result)
    return _of_race(result, source, lambda total, terms: total.scatter_add(dim, index, terms))


def of_scatter_add(result: Tensor, _: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _of_sum(result, source, lambda total, terms: total.scatter_add(dim, index, terms))


def of_index_copy(result: Tensor, _: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _of_race(result, source, lambda total, terms: total.index_add(dim, index, terms))


def of_index_add(
    result: Tensor, _: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float
) -> Tensor:
    return _of_sum(result, source * alpha, lambda total, terms: total.index_add(dim, index, terms))


def of_index_put(
    result: Tensor, _: Tensor, indices: Sequence[Tensor | None], values: Tensor, *flags: bool
) -> Tensor:
    def add_up(total: Tensor, terms: Tensor) -> Tensor:
        return torch.ops.aten.index_put(total, indices, terms, True)  # type: ignore[no-any-return]

    accumulate, _unsafe = flags
    return (_of_sum if accumulate else _of_race)(result, values, add_up)


def of_scatter_reduce(
    result: Tensor, table: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, _: bool
) -> Tensor:
    """Return the tolerance of `scatter_reduce`.

    Extrema are equal, but for the sign of a zero and a NaN's payload.
    """
    if reduce in ("amax", "amin"):
        return _zeros(result)
    return of_scatter_add(result, table, dim, index, source)


def of_index_reduce(
    result: Tensor, table: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, _: bool
) -> Tensor:
    return (
        of_index_add(result, table, dim, index, source, 1) if reduce == "mean" else _zeros(result)
    )


def of_embedding_backward(result: Tensor, gradient: Tensor, index: Tensor, *rest: Any) -> Tensor:
    rows = gradient.reshape(index.numel(), result.shape[1])
    return of_index_add(result, result, 0, index.flatten(), rows, 1)


def of_bags(result: Tensor, _: Tensor, index: Tensor, offsets: Tensor, *rest: Any) -> Tensor | None:
    """Return no tolerance, but for the size beside a spare offset, which ATen leaves unwritten."""
    *_others, has_spare_offset, _padding = rest
    if not has_spare_offset or result.shape != offsets.shape:
        return None
    return torch.cat([_zeros(result[1:]), _zeros(result[:1]) + math.inf])


def of_bags_gradient(result: Tensor, gradient: Tensor, *rest: Any) -> Tensor:
    """Return a few roundings at the size of the largest term or sum."""
    largest = [each.float().nan_to_num(0, 0, 0).abs().max() for each in (result, gradient)]
    return 8 * torch.finfo(torch.float32).eps * torch.maximum(*largest)


def of_a_chain(result: Tensor) -> Tensor:
    """Return the tolerance of a fused kernel that adds by atomics, whose terms nobody has stored.

    It allows for the roundings of a million terms, at the size of the largest sum.
    """
    if result.dtype is not torch.float32:
        return result.new_zeros((), dtype=torch.float32)
    return 2**-11 * result.nan_to_num(0, 0, 0).abs().max()


def right_mean(reduce: Callable[..., Tensor], *arguments: Any) -> list[Expected]:
    """Return the mean in float64, which can count any number of terms."""

    def mean(table: Tensor, dim: int, index: Tensor, source: Tensor, _: str, keeps: bool) -> Tensor:
        return reduce(table, dim, index, source, "mean", include_self=keeps)

    return [weighted_sum(mean, arguments)]


def _of_race(result: Tensor, source: Tensor, add_up: _AddUp) -> Tensor:
    """Return the tolerance of a scatter. Of several writes to one element any may be the last."""
    return torch.where(add_up(_zeros(result), _zeros(source) + 1) > 1, math.inf, 0)


def _of_sum(result: Tensor, source: Tensor, add_up: _AddUp) -> Tensor:
    """Return the tolerance of a sum by atomics.

    Each term may add a rounding error, at the size of the largest sum on the way.
    """
    if not (result.is_floating_point() or result.is_complex()):
        return _zeros(result)
    count = add_up(_zeros(result), _zeros(source) + 1)
    largest = result.abs() + 2 * add_up(_zeros(result), source.abs().double())
    return 2 * torch.finfo(result.dtype).eps * count * largest


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros(like.shape, dtype=torch.float64, device=like.device)
