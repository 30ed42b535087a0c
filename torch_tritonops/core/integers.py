"""Rounding, dividing and comparing a planner's integers.

The gate runs a planner on integers that trace their arithmetic, and replays the trace for other
shapes. Operators trace themselves. `gcd`, `minimum` and `maximum` do what Python's own would, but
without narrowing the shapes that the trace holds for.
"""

import math
from collections.abc import Callable
from typing import Any

INT32_MAX = 2**31 - 1


def _traceable(builtin: Callable[..., Any], method: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        for value in values:
            if type(value) is not value.__class__:
                result = getattr(value, method)(values)
                return builtin(values) if result is None else result
        return builtin(values)

    return function


gcd: Callable[..., int] = _traceable(lambda values: math.gcd(*values), "traced_gcd")  # noqa: TID251
minimum: Callable[..., int] = _traceable(min, "traced_min")
maximum: Callable[..., int] = _traceable(max, "traced_max")


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide by a positive divisor, and round up."""
    return (dividend + (divisor - 1)) // divisor


def next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def previous_power_of_two(value: int) -> int:
    """Return the largest power of two up to `value`, and at least 1."""
    return 1 << maximum(value.bit_length() - 1, 0)


def power_of_two_factor(value: int) -> int:
    return value & -value


def reciprocal(divisor: int) -> tuple[int, int]:
    """Return the multiplier and the shift by which `2 * n * multiplier >> 32 + shift` is a
    quotient.
    """
    # Rounding up adds less than n / 2**(31 + shift) < 1 / divisor, too little to reach the next
    # integer. Doubling n makes a divisor of 1 no special case, though a GPU drops the low half.
    shift = (divisor - 1).bit_length()
    return ceil_div(2**31 << shift, divisor), shift
