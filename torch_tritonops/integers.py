"""Rounding integers."""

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
