"""Shapes, strides and index arithmetic on the host. Strides and offsets count elements.

Shapes and strides come back as tuples. Bad input raises `ValueError`.
"""

import enum
import math
import operator
from collections.abc import Iterable, Sequence

import torch

from .integers import INT32_MAX, ceil_div, next_power_of_two, previous_power_of_two
from .layout import Layout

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


def broadcastable_to(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether a tensor of shape `a` expands to shape `b`."""
    return len(a) <= len(b) and all(x in (1, y) for x, y in zip(a[::-1], b[::-1], strict=False))


def broadcasted_stride(
    shape: Sequence[int], stride: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...]:
    """The strides after expanding to `new_shape`: 0 for each dim that is new or has grown."""
    if len(stride) != len(shape):
        raise ValueError(f"shape {tuple(shape)} and stride {tuple(stride)} differ in length")
    if not broadcastable_to(shape, new_shape):
        raise ValueError(f"shape {tuple(shape)} does not broadcast to {tuple(new_shape)}")
    added = len(new_shape) - len(shape)
    kept = zip(shape, stride, new_shape[added:], strict=True)
    return (0,) * added + tuple([step if old == new else 0 for old, step, new in kept])


def volume(shape: Iterable[int]) -> int:
    """The number of elements."""
    return math.prod(shape)


def is_valid_perm(perm: Sequence[int]) -> bool:
    """Whether it holds each of 0 to `len(perm) - 1` once."""
    return sorted(perm) == list(range(len(perm)))


def unravel_index(offset: int, shape: Sequence[int]) -> tuple[int, ...]:
    """The position of the element that comes `offset` after the first, in C order."""
    if not 0 <= offset < volume(shape) or min(shape, default=0) < 0:
        raise ValueError(f"offset {offset} is out of bounds for shape {tuple(shape)}")
    strides = c_contiguous_stride(shape)
    return tuple([offset // stride % size for size, stride in zip(shape, strides, strict=True)])


def ordered_stride(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense tensor whose dims lie in memory in `order`, the fastest first."""
    if len(order) != len(shape) or not is_valid_perm(order):
        raise ValueError(f"order {tuple(order)} is no permutation of {len(shape)} dims")
    strides = c_contiguous_stride([shape[dim] for dim in reversed(order)])
    return tuple([stride for _, stride in sorted(zip(reversed(order), strides, strict=True))])


def c_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides that `torch.empty(shape)` has: the last dim is the fastest."""
    strides: tuple[int, ...] = ()
    stride = 1
    for size in shape[::-1]:
        strides = (stride, *strides)
        stride *= size or 1
    return strides


def f_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense tensor whose first dim is the fastest."""
    return c_contiguous_stride(shape[::-1])[::-1]


def stride_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The dims from the shortest stride to the longest. Of two equals, the later is first."""
    return tuple(sorted(range(len(strides)), key=lambda dim: (abs(strides[dim]), -dim)))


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
    return Layout(tensor.shape, tensor.stride(), itemsize=1).span - 1 <= INT32_MAX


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


def tile_sizes(max_tile: int, *sizes: int) -> tuple[int, ...]:
    """A power of two for each size, with a product of at most `max_tile`.

    From the last size to the first, each takes what covers it, or else all that is left.
    """
    if max_tile < 1 or min(sizes, default=0) < 0:
        raise ValueError(f"max_tile must be positive and no size negative, got {max_tile}, {sizes}")
    sides: tuple[int, ...] = ()
    left = previous_power_of_two(operator.index(max_tile))
    for size in reversed(sizes):
        sides = (min(next_power_of_two(operator.index(size) or 1), left), *sides)
        left //= sides[0]
    return sides


class FastDivmod:
    """Division by multiplying and shifting, as the kernels do it.

    The quotient is `2 * n * multiplier >> 32 + shift`. It is exact for a divisor from 1 and an `n`
    from 0, both up to 2**31 - 1. `2 * n` and `multiplier` fit 32 unsigned bits.
    """

    def __init__(self, divisor: int) -> None:
        if not 0 < divisor <= INT32_MAX:
            raise ValueError(f"divisor must be from 1 to 2**31 - 1, got {divisor}")
        self.divisor = operator.index(divisor)
        # Rounding up adds less than n / 2**(31 + shift) < 1 / divisor, too little to reach the next
        # integer. Doubling n makes a divisor of 1 no special case, though a GPU drops the low half.
        self.shift = (self.divisor - 1).bit_length()
        self.multiplier = ceil_div(1 << 31 + self.shift, self.divisor)

    def divmod(self, n: int) -> tuple[int, int]:
        if not 0 <= n <= INT32_MAX:
            raise ValueError(f"n must be from 0 to 2**31 - 1, got {n}")
        quotient = 2 * operator.index(n) * self.multiplier >> 32 + self.shift
        return quotient, n - quotient * self.divisor


def _wrapped(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise ValueError(f"dim {dim} is out of range for a tensor of {rank} dims")
    return dim % rank
