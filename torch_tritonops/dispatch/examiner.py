"""What an executor asks when a call is to be compared with PyTorch's: by `verify`, or on trial."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from ..runtime import INTERPRETED

Values = Sequence[Any]


class Standing(enum.IntEnum):
    """This says whether a call's plan has been found right. The gate has the same numbers."""

    DUE = 0  # this call is to be compared
    POSTPONED = 1  # a later one is, since this one cannot be
    PASSED = 2
    FAILED = 3


class Examiner(Protocol):
    def standing(self, bytes_moved: int) -> Standing:
        """Return how the plan stands before a call that moves so many bytes."""

    def examine(
        self, inputs: Values, ours: Values, native: Values | None
    ) -> Callable[[], Standing]:
        """Compare the results, and return a function that records and returns the outcome.

        The gate compares on another thread. If the caller has stopped waiting for it, the tensors
        may have changed meanwhile, and that function is not called.
        """


def is_capturing() -> bool:
    """Return whether the current stream is making a CUDA graph, so that no result exists yet."""
    return not INTERPRETED and torch.cuda.is_current_stream_capturing()
