"""What is counted of each op."""

import enum


class Total(enum.Enum):
    ACCELERATED = enum.auto()
    BYTES = enum.auto()  # that those calls moved
    VERIFIED = enum.auto()
    LEFT_TO_MAX = enum.auto()  # native calls of an op that only `mode="max"` takes


Tally = dict[tuple[str, Total | str], int]
"""By op, and by total or by reason to decline."""
