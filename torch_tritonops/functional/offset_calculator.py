"""Linear indices to memory offsets."""

import contextlib
import operator
from collections.abc import Sequence

import torch

from ..kernels.lookup import OutOfBoundsError
from ..layout import Layout
from ..plans.offsets import launch_offsets
from ..plans.plan import Decline, Plan, Request
from ..runtime import INTERPRETED, backend
from ..runtime.loader import load
from ..runtime.runner import address_of, run
from ..shapes import volume
from .library import define

_INT64_MAX = 2**63 - 1


def offsets(
    index: torch.Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    *,
    skip_dim: int | None = None,
    order: str = "C",
) -> torch.Tensor:
    """The int64 offset of each linear `index` in an array of `shape` and `strides`.

    `order` says how indices count the elements: "C" if the last dim is the fastest, "F" if the
    first is. `skip_dim` leaves that dim's term out, which gives the fixed part of a gather's or a
    scatter's address. An index outside the array fails as one outside a tensor does.
    """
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
    if max(reach, volume([size or 1 for size in sizes])) > _INT64_MAX:
        raise ValueError(f"shape {sizes} with strides {steps} overflows int64")
    if 0 in sizes and index.numel():
        raise ValueError(f"shape {sizes} has no element for an index to name")
    if order == "C":
        sizes, steps = sizes[::-1], steps[::-1]
    result: torch.Tensor = torch.ops.torch_tritonops.offsets(index, sizes, steps)
    return result


def _offsets(index: torch.Tensor, sizes: list[int], steps: list[int]) -> torch.Tensor:
    """The first dim is the fastest."""
    result, loops = _allocate(index), list(zip(sizes, steps, strict=True))
    if not index.numel():
        return result
    if index.device.type == backend.DEVICE_TYPE and address_of(index):
        with contextlib.suppress(Decline):
            return _by_kernel(index, loops, result)
    return _by_torch(index, loops, result)


def _allocate(index: torch.Tensor, *_: object) -> torch.Tensor:
    return index.new_empty(index.shape, dtype=torch.int64)


def _by_kernel(
    index: torch.Tensor, loops: list[tuple[int, int]], result: torch.Tensor
) -> torch.Tensor:
    backend.check_device(index.device)
    layout = Layout(index.shape, index.stride(), index.itemsize)
    launch = launch_offsets(layout, loops, Request(interpreted=INTERPRETED))
    kernel = load(launch.variant, index.device, compile=True, by_driver=False)
    plan = Plan(result.shape, result.stride(), (launch,))
    run(plan, [kernel], [address_of(index), result.data_ptr()], index.device)
    return result


def _by_torch(
    index: torch.Tensor, loops: list[tuple[int, int]], result: torch.Tensor
) -> torch.Tensor:
    """For a device that the kernel does not run on."""
    left = index.long()
    result.zero_()
    for size, step in loops:
        result += left % size * step
        left = left // size
    if left.any():
        raise OutOfBoundsError("index out of bounds")
    return result


define("offsets(Tensor index, SymInt[] sizes, SymInt[] steps) -> Tensor", _offsets, _allocate)
