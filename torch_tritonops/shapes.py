"""Shapes, strides and index arithmetic on the host. Strides and offsets count elements.

Shapes and strides come back as tuples. Bad input raises `ValueError`: an entry that is no
integer, a negative size, or more than 1,024 dims.
"""

import enum
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .core import strides as _strides
from .core.integers import INT32_MAX, reciprocal
from .core.operand import Operand
from .core.tiles import tile_sizes as _tile_sizes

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
    """Return the shape to which all of `shapes` broadcast."""
    listed = [_shape(shape) for shape in _entries("shapes", shapes)]
    try:
        return tuple(torch.broadcast_shapes(*listed))
    except RuntimeError as error:
        raise ValueError(f"the shapes {listed} do not broadcast") from error


def broadcast(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """Return the shape to which both broadcast."""
    return broadcast_shapes((a, b))


def broadcastable(a: Sequence[int], b: Sequence[int]) -> bool:
    """Return whether there is a shape to which both broadcast."""
    pairs = zip(_shape(a)[::-1], _shape(b)[::-1], strict=False)
    return all(x == y or 1 in (x, y) for x, y in pairs)


def broadcastable_to(a: Sequence[int], b: Sequence[int]) -> bool:
    """Return whether a tensor of shape `a` expands to shape `b`."""
    return _strides.broadcastable_to(_shape(a), _shape(b))


def broadcasted_stride(
    shape: Sequence[int], stride: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...]:
    """Return the strides after expanding to `new_shape`: 0 for a dim that is new or has grown."""
    return _strides.broadcasted_stride(_shape(shape), _per_dim("stride", stride), _shape(new_shape))


def volume(shape: Iterable[int]) -> int:
    """Return the number of elements."""
    return math.prod(_shape(shape))


def is_valid_perm(perm: Sequence[int]) -> bool:
    """Return whether it holds each of 0 to `len(perm) - 1` once."""
    return _strides.is_valid_perm([_integer("perm", each) for each in _entries("perm", perm)])


def unravel_index(offset: int, shape: Sequence[int]) -> tuple[int, ...]:
    """Return the position of the element that comes `offset` after the first, in C order."""
    offset, shape = _integer("offset", offset), _shape(shape)
    if not 0 <= offset < volume(shape):
        raise ValueError(f"offset {offset} is out of bounds for shape {shape}")
    strides = c_contiguous_stride(shape)
    return tuple([offset // stride % size for size, stride in zip(shape, strides, strict=True)])


def c_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides that `torch.empty(shape)` has: the last dim is the fastest."""
    return _strides.c_contiguous_stride(_shape(shape))


def f_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a dense tensor whose first dim is the fastest."""
    return c_contiguous_stride(_shape(shape)[::-1])[::-1]


def ordered_stride(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a dense tensor whose dims lie in `order`, the fastest first."""
    return _strides.ordered_stride(_shape(shape), _per_dim("order", order))


def stride_order(strides: Sequence[int]) -> tuple[int, ...]:
    """Return the dims from the shortest stride to the longest. Of equals, the later is first."""
    return _strides.stride_order(_per_dim("strides", strides))


def tile_sizes(max_tile: int, *sizes: int) -> tuple[int, ...]:
    """Return a power of two for each size, with a product of at most `max_tile`.

    From the last size to the first, each takes what covers it, or else all that is left.
    """
    max_tile = _integer("max_tile", max_tile)
    if max_tile < 1:
        raise ValueError(f"max_tile must be positive, got {max_tile}")
    return _tile_sizes(max_tile, *_shape(sizes))


class FastDivmod:
    """This divides by multiplying and shifting, as the kernels do.

    The quotient is `2 * n * multiplier >> 32 + shift`. It is exact for a divisor from 1 and an `n`
    from 0, both up to 2**31 - 1. `2 * n` and `multiplier` fit 32 unsigned bits.
    """

    def __init__(self, divisor: int) -> None:
        self.divisor = _integer("divisor", divisor)
        if not 0 < self.divisor <= INT32_MAX:
            raise ValueError(f"divisor must be from 1 to 2**31 - 1, got {divisor}")
        self.multiplier, self.shift = reciprocal(self.divisor)

    def divmod(self, n: int) -> tuple[int, int]:
        """Return the quotient and the remainder."""
        n = _integer("n", n)
        if not 0 <= n <= INT32_MAX:
            raise ValueError(f"n must be from 0 to 2**31 - 1, got {n}")
        quotient = 2 * n * self.multiplier >> 32 + self.shift
        return quotient, n - quotient * self.divisor


def all_the_same_shape(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether no two differ in shape."""
    return len({tensor.shape for tensor in tensors}) <= 1


def all_the_same_stride(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether no two differ in strides."""
    return len({tensor.stride() for tensor in tensors}) <= 1


def all_c_contiguous(tensors: Iterable[torch.Tensor]) -> bool:
    """Return whether each is contiguous."""
    return all(tensor.is_contiguous() for tensor in tensors)


def size_in_bytes(tensor: torch.Tensor) -> int:
    """Return the bytes that its elements would take if it were dense."""
    return tensor.nbytes


def can_use_int32_index(tensor: torch.Tensor) -> bool:
    """Return whether every element lies at most 2**31 - 1 elements after the first."""
    return Operand(tensor.shape, tensor.stride(), torch.uint8).span - 1 <= INT32_MAX


class MemOverlap(enum.Enum):
    """This says whether two elements of a tensor share memory."""

    NO = 0
    YES = 1
    TOO_HARD = 2


def has_internal_overlapping(tensor: torch.Tensor) -> MemOverlap:
    """Return PyTorch's own verdict: `NO` if dense, `YES` if expanded, and otherwise `TOO_HARD`."""
    return MemOverlap(torch._debug_has_internal_overlap(tensor))


def restride_dim(
    tensor: torch.Tensor,
    dim: int,
    shape: Sequence[int],
    step: int = 0,
    storage_offset: int | None = None,
) -> torch.Tensor:
    """Return a view with `shape` and the tensor's strides, but `step` times that of `dim`."""
    shape, strides = _shape(shape), list(tensor.stride())
    strides[_wrapped(dim, tensor.ndim)] *= _integer("step", step)
    if storage_offset is not None:
        storage_offset = _integer("storage_offset", storage_offset)
    try:
        return tensor.as_strided(shape, strides, storage_offset)
    except RuntimeError as error:
        raise ValueError(f"no view has shape {tuple(shape)}, strides {strides}: {error}") from error


def dim_compress(tensor: torch.Tensor, dims: int | Iterable[int]) -> torch.Tensor:
    """Return the tensor, contiguous, with `dims` moved last and among them the longest stride
    first.
    """
    moved = [_wrapped(dim, tensor.ndim) for dim in (dims if isinstance(dims, Iterable) else [dims])]
    if len(set(moved)) != len(moved):
        raise ValueError(f"dims {moved} name a dim twice")
    kept = [dim for dim in range(tensor.ndim) if dim not in moved]
    return tensor.permute(kept + sorted(moved, key=tensor.stride, reverse=True)).contiguous()


def _wrapped(dim: int, rank: int) -> int:
    dim = _integer("dim", dim)
    if not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range for a tensor of {rank} dims")
    return dim % rank


def _integer(name: str, given: Any) -> int:
    """Return an integer as Python's own, since NumPy's would overflow. A symbolic one stays so."""
    try:
        return given if isinstance(given, torch.SymInt) else operator.index(given)  # type: ignore[return-value]
    except TypeError:
        raise ValueError(f"{name} must hold integers, got {given!r}") from None


def _entries(name: str, given: Any) -> Iterable[Any]:
    try:
        return iter(given)  # type: ignore[no-any-return]
    except TypeError:
        raise ValueError(f"{name} must be a sequence, got {given!r}") from None


def _per_dim(name: str, given: Any) -> tuple[int, ...]:
    entries = list(itertools.islice(_entries(name, given), _strides.MOST_DIMS + 1))
    _strides.check_rank(name, len(entries))
    return tuple([_integer(name, each) for each in entries])


def _shape(given: Any) -> tuple[int, ...]:
    shape = _per_dim("shape", given)
    if any(size < 0 for size in shape):
        raise ValueError(f"shape must have no negative size, got {shape}")
    return shape
