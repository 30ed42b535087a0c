"""Rounding and dividing integers."""

import operator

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
