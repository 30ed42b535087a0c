"""How long calls may still wait for their kernels under `compile="auto"`."""

import contextlib
import math
import time
from collections.abc import Iterator

from . import backend

# The interpreter compiles nothing, and is for trying things out, so there it waits for the gate.
SECONDS = 3.0 if backend.NEEDS_BINARIES else math.inf

# A compile that has begun is finished, and takes about a second. So none begins in this last share.
_UNUSED_SHARE = 1 / 6

_waited = 0.0


def is_endless() -> bool:
    return SECONDS == math.inf


def remains() -> bool:
    return _waited < SECONDS * (1 - _UNUSED_SHARE)


@contextlib.contextmanager
def spending() -> Iterator[None]:
    """Count the block's time as a wait."""
    global _waited
    start = time.monotonic()
    try:
        yield
    finally:
        _waited += time.monotonic() - start


def spend_all_since(start: float) -> None:
    """Count all the time since a reading of `time.monotonic` as a wait, pauses included."""
    global _waited
    _waited = max(_waited, time.monotonic() - start)
