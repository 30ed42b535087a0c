"""Shapes, strides and index arithmetic on the host. Strides and offsets count elements.

Shapes and strides come back as tuples. Bad input raises `ValueError`.
"""

import enum
import math
from collections.abc import Iterable, Sequence

import torch

from .core.integers import INT32_MAX, FastDivmod
from .core.operand import Operand
from .core.strides import (
    broadcastable_to,
    broadcasted_stride,
    c_contiguous_stride,
    is_valid_perm,
    ordered_stride,
    stride_order,
)
from .core.tiles import tile_sizes

__all__ = [
    "FastDivmod",
    "MemOverlap",
    "all_c_contiguous",
    "all_the_same_shape",
    "all_the_same_stride",
    "broadcast",
    "broadcast_shapes",
    "broadcastable",
    "broadcastable_to",
    "broadcasted_stride",
    "c_contiguous_stride",
    "can_use_int32_index",
    "dim_compress",
    "f_contiguous_stride",
    "has_internal_overlapping",
    "is_valid_perm",
    "ordered_stride",
    "restride_dim",
    "size_in_bytes",
    "stride_order",
    "tile_sizes",
    "unravel_index",
    "volume",
]


def broadcast_shapes(shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """The shape to which all of `shapes` broadcast."""
    listed = [torch.Size(shape) for shape in shapes]
    try:
        return tuple(torch.broadcast_shapes(*listed))
    except RuntimeError as error:
        raise ValueError(f"the shapes {list(map(tuple, listed))} do not broadcast") from error


def broadcast(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """The shape to which both broadcast."""
    return broadcast_shapes((a, b))


def broadcastable(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether there is a shape to which both broadcast."""
    return all(x == y or 1 in (x, y) for x, y in zip(a[::-1], b[::-1], strict=False))


def volume(shape: Iterable[int]) -> int:
    """The number of elements."""
    return math.prod(shape)


def unravel_index(offset: int, shape: Sequence[int]) -> tuple[int, ...]:
    """The position of the element that comes `offset` after the first, in C order."""
    if not 0 <= offset < volume(shape) or min(shape, default=0) < 0:
        raise ValueError(f"offset {offset} is out of bounds for shape {tuple(shape)}")
    strides = c_contiguous_stride(shape)
    return tuple([offset // stride % size for size, stride in zip(shape, strides, strict=True)])


def f_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense tensor whose first dim is the fastest."""
    return c_contiguous_stride(shape[::-1])[::-1]


def all_the_same_shape(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no two differ in shape."""
    return len({tensor.shape for tensor in tensors}) <= 1


def all_the_same_stride(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no two differ in strides."""
    return len({tensor.stride() for tensor in tensors}) <= 1


def all_c_contiguous(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether each is contiguous."""
    return all(tensor.is_contiguous() for tensor in tensors)


def size_in_bytes(tensor: torch.Tensor) -> int:
    """The bytes that its elements would take if it were dense."""
    return tensor.nbytes


def can_use_int32_index(tensor: torch.Tensor) -> bool:
    """Whether every element lies at most 2**31 - 1 elements after the first."""
    return Operand(tensor.shape, tensor.stride(), torch.uint8).span - 1 <= INT32_MAX


class MemOverlap(enum.Enum):
    """Whether two elements of a tensor share memory."""

    NO = 0
    YES = 1
    TOO_HARD = 2


def has_internal_overlapping(tensor: torch.Tensor) -> MemOverlap:
    """PyTorch's own verdict: `NO` if dense, `YES` if expanded, and otherwise `TOO_HARD`."""
    return MemOverlap(torch._debug_has_internal_overlap(tensor))


def restride_dim(
    tensor: torch.Tensor,
    dim: int,
    shape: Sequence[int],
    step: int = 0,
    storage_offset: int | None = None,
) -> torch.Tensor:
    """A view with `shape` and the tensor's strides, but that of `dim` multiplied by `step`."""
    strides = list(tensor.stride())
    strides[_wrapped(dim, tensor.ndim)] *= step
    try:
        return tensor.as_strided(shape, strides, storage_offset)
    except RuntimeError as error:
        raise ValueError(f"no view has shape {tuple(shape)}, strides {strides}: {error}") from error


def dim_compress(tensor: torch.Tensor, dims: int | Iterable[int]) -> torch.Tensor:
    """The tensor, contiguous, with `dims` moved last and among them the longest stride first."""
    moved = [_wrapped(dim, tensor.ndim) for dim in (dims if isinstance(dims, Iterable) else [dims])]
    if len(set(moved)) != len(moved):
        raise ValueError(f"dims {moved} name a dim twice")
    kept = [dim for dim in range(tensor.ndim) if dim not in moved]
    return tensor.permute(kept + sorted(moved, key=tensor.stride, reverse=True)).contiguous()


def _wrapped(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range for a tensor of {rank} dims")
    return dim % rank
