"""Strides from shapes. They count elements."""

from collections.abc import Sequence

MOST_DIMS = 1024
"""Of a shape that a user gives. The time of some functions grows with its square."""


def check_rank(name: str, rank: int) -> None:
    if rank > MOST_DIMS:
        raise ValueError(f"{name} must have at most {MOST_DIMS} dims, got more")


def broadcastable_to(a: Sequence[int], b: Sequence[int]) -> bool:
    """Return whether a tensor of shape `a` expands to shape `b`."""
    return len(a) <= len(b) and all(x in (1, y) for x, y in zip(a[::-1], b[::-1], strict=False))


def broadcasted_stride(
    shape: Sequence[int], stride: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...]:
    """Return the strides after expanding to `new_shape`: 0 for a dim that is new or has grown."""
    if len(stride) != len(shape):
        raise ValueError(f"shape {tuple(shape)} and stride {tuple(stride)} differ in length")
    if not broadcastable_to(shape, new_shape):
        raise ValueError(f"shape {tuple(shape)} does not broadcast to {tuple(new_shape)}")
    added = len(new_shape) - len(shape)
    kept = zip(shape, stride, new_shape[added:], strict=True)
    return (0,) * added + tuple([step if old == new else 0 for old, step, new in kept])


def is_valid_perm(perm: Sequence[int]) -> bool:
    """Return whether it holds each of 0 to `len(perm) - 1` once."""
    return sorted(perm) == list(range(len(perm)))


def ordered_stride(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a dense tensor whose dims lie in `order`, the fastest first."""
    if len(order) != len(shape) or not is_valid_perm(order):
        raise ValueError(f"order {tuple(order)} is no permutation of {len(shape)} dims")
    strides = c_contiguous_stride([shape[dim] for dim in reversed(order)])
    return tuple([stride for _, stride in sorted(zip(reversed(order), strides, strict=True))])


def c_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides that `torch.empty(shape)` has: the last dim is the fastest."""
    strides: tuple[int, ...] = ()
    stride = 1
    for size in shape[::-1]:
        strides = (stride, *strides)
        stride *= size or 1
    return strides


def stride_order(strides: Sequence[int]) -> tuple[int, ...]:
    """Return the dims from the shortest stride to the longest. Of equals, the later is first."""
    return tuple(sorted(range(len(strides)), key=lambda dim: (abs(strides[dim]), -dim)))


def strides_along(sizes: tuple[int, ...], fastest: int) -> tuple[int, ...]:
    """Return the strides of a dense tensor with one dim moved last: dim 1 for channels last."""
    fastest %= len(sizes)
    *others, _ = c_contiguous_stride((*sizes[:fastest], *sizes[fastest + 1 :], sizes[fastest]))
    return *others[:fastest], 1, *others[fastest:]
