"""Linear indices to memory offsets."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..core.record import Function
from ..core.strides import check_rank
from ..dispatch import routes
from ..errors import OutOfBoundsError
from ..families.indexed.plan import plan_offsets
from ..runtime.planning import Entry
from .library import define
from .tracing import is_exporting_onnx, one_fx_node

_INT64_MAX = 2**63 - 1


@one_fx_node
def offsets(
    index: torch.Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    *,
    skip_dim: int | None = None,
    order: str = "C",
) -> torch.Tensor:
    """Return the int64 offset of each linear `index` in an array of `shape` and `strides`.

    `order` says how indices count the elements: "C" if the last dim is the fastest, "F" if the
    first is. `skip_dim` leaves that dim's term out, which gives the fixed part of a gather's or a
    scatter's address. An index outside the array fails as one outside a tensor does.
    """
    check_rank("shape", len(shape))
    sizes, steps = list(map(operator.index, shape)), list(map(operator.index, strides))
    if not isinstance(index, torch.Tensor) or index.dtype not in (torch.int32, torch.int64):
        kind = getattr(index, "dtype", type(index).__name__)
        raise TypeError(f"index must be a tensor of int32 or int64, got {kind}")
    if len(sizes) != len(steps):
        raise ValueError(f"shape {sizes} and strides {steps} differ in length")
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must have no negative size, got {sizes}")
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', got {order!r}")
    if skip_dim is not None:
        if not -len(sizes) <= skip_dim < len(sizes):
            raise ValueError(f"skip_dim {skip_dim} is out of range for {len(sizes)} dims")
        steps[skip_dim] = 0
    reach = sum(max(size - 1, 1) * abs(step) for size, step in zip(sizes, steps, strict=True))
    if max(reach, math.prod([size or 1 for size in sizes])) > _INT64_MAX:
        raise ValueError(f"shape {sizes} with strides {steps} overflows int64")
    if 0 in sizes and index.numel():
        raise ValueError(f"shape {sizes} has no element for an index to name")
    if order == "C":
        sizes, steps = sizes[::-1], steps[::-1]
    if is_exporting_onnx():
        return _unravelled(index, sizes, steps)[0]
    result: torch.Tensor = torch.ops.torch_tritonops.offsets(index, sizes, steps)
    return result


_ENTRY = Entry(Function("offsets", plan_offsets))


def _launch(*arguments: Any) -> torch.Tensor | None:
    return routes.execute(_ENTRY, *arguments)


def _portable(index: torch.Tensor, sizes: list[int], steps: list[int]) -> torch.Tensor:
    if not index.numel():
        return _fake(index)
    result, left = _unravelled(index, sizes, steps)
    if left.any():
        raise OutOfBoundsError("index out of bounds")
    return result.contiguous()


def _unravelled(
    index: torch.Tensor, sizes: list[int], steps: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the offsets, and what is left of each index. The first dim is the fastest."""
    left, result = index.long(), torch.zeros_like(index, dtype=torch.int64)
    for size, step in zip(sizes, steps, strict=True):
        result, left = result + left % size * step, left // size
    return result, left


def _fake(index: torch.Tensor, *_: object) -> torch.Tensor:
    return index.new_empty(index.shape, dtype=torch.int64)


define("offsets(Tensor index, SymInt[] sizes, SymInt[] steps) -> Tensor", _launch, _portable, _fake)
