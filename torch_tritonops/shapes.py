"""Integer maths on shapes and strides."""

from collections.abc import Sequence
from typing import NamedTuple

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
    strides = [1] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        strides[dim] = strides[dim + 1] * max(shape[dim + 1], 1)
    return tuple(strides)


class Reciprocal(NamedTuple):
    """Stands in for a divisor: `n // divisor == 2 * n * multiplier >> 32 + shift`, n below 2**31.

    Doubling n makes a divisor of 1 no special case, though the product's low half is dropped.
    """

    multiplier: int
    shift: int

    @classmethod
    def of(cls, divisor: int) -> "Reciprocal":
        if not 0 < divisor <= INT32_MAX:
            raise ValueError(f"divisor must be from 1 to 2**31 - 1, got {divisor}")
        # Rounding up adds less than n / 2**(31 + shift) < 1 / divisor, too little to reach the next
        # integer, and the multiplier still fits 32 unsigned bits.
        shift = (divisor - 1).bit_length()
        return cls(ceil_div(1 << 31 + shift, divisor), shift)
