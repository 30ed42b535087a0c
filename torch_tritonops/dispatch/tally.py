"""What is counted of each op."""

import enum
from typing import NamedTuple


class Total(enum.Enum):
    ACCELERATED = enum.auto()
    BYTES = enum.auto()  # that those calls moved
    FUSED = enum.auto()  # calls that ran in one kernel with others
    VERIFIED = enum.auto()
    LEFT_TO_MAX = enum.auto()  # native calls of an op that only `mode="max"` takes


class EndedBy(NamedTuple):
    """This is what made a chain of held calls run."""

    reason: str


Label = Total | str | EndedBy
Tally = dict[tuple[str, Label], int]
"""By op, and by total or by reason to decline. The launches of a chain are by its name."""
