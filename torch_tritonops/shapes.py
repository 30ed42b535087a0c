"""Integer maths on shapes and strides."""

import functools
from collections.abc import Sequence

INT32_MAX = 2**31 - 1


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def previous_power_of_two(value: int) -> int:
    """The largest power of two up to `value`, and at least 1."""
    return 1 << max(value.bit_length() - 1, 0)


def power_of_two_factor(value: int) -> int:
    return value & -value


def c_contiguous_stride(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides that `torch.empty(shape)` has."""
    strides: tuple[int, ...] = ()
    stride = 1
    for size in shape[::-1]:
        strides = (stride, *strides)
        stride *= size or 1
    return strides


@functools.lru_cache(1024)
def reciprocal(divisor: int) -> tuple[int, int]:
    """A multiplier and a shift: `n // divisor == 2 * n * multiplier >> 32 + shift`, n below 2**31.

    Doubling n makes a divisor of 1 no special case, though the product's low half is dropped.
    """
    if not 0 < divisor <= INT32_MAX:
        raise ValueError(f"divisor must be from 1 to 2**31 - 1, got {divisor}")
    # Rounding up adds less than n / 2**(31 + shift) < 1 / divisor, too little to reach the next
    # integer, and the multiplier still fits 32 unsigned bits.
    shift = (divisor - 1).bit_length()
    return ceil_div(1 << 31 + shift, divisor), shift
