"""A small share of a program's time, for planning that may never be repaid."""

import time

FIRST_SECONDS = 0.1  # for some fifty plans at once, with no stall that a program would notice
SHARE_OF_LATER_TIME = 0.005

SPENT = "new shapes come too often for Python to plan each of them"


class Allowance:
    """An allowance grows with the time since it was first asked for."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._seconds_spent = 0.0

    def remains(self) -> bool:
        self._start = self._start or time.monotonic()
        earned = FIRST_SECONDS + SHARE_OF_LATER_TIME * (time.monotonic() - self._start)
        return self._seconds_spent <= earned

    def spend_since(self, start: float) -> None:
        """Spend the time since a reading of `time.monotonic`."""
        self._seconds_spent += time.monotonic() - start
