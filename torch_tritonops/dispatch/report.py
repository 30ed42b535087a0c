"""Counts of the calls that were accelerated and declined."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..families import OPS
from . import routes
from .routes import Tally
from .untraced import untraced


def _snapshot() -> Tally:
    return untraced(routes.tally)


@dataclass(frozen=True)
class Counts:
    accelerated: int
    declined: dict[str, int]


class Report(Mapping[str, Counts]):
    """The calls of each supported op, on any thread, between two moments."""

    def __init__(self, start: Tally) -> None:
        self._start = start
        self._end: Tally | None = None

    def _close(self) -> None:
        if self._end is None:
            self._end = _snapshot()

    def __getitem__(self, op: str) -> Counts:
        if op not in OPS:
            raise KeyError(f"unknown op {op!r}; the supported ops are {', '.join(OPS)}")
        tally = Counter(_snapshot() if self._end is None else self._end) - Counter(self._start)
        declined = {why: calls for (name, why), calls in tally.most_common() if name == op and why}
        return Counts(tally[op, None], declined)

    def __iter__(self) -> Iterator[str]:
        return iter(OPS)

    def __len__(self) -> int:
        return len(OPS)

    def __repr__(self) -> str:
        width = max(map(len, OPS))
        lines = [f"{'op':<{width}}  accelerated  declined  why"]
        for op, counts in self.items():
            lead = f"{op:<{width}}  {counts.accelerated:>11}"
            for why, calls in counts.declined.items() or [("", 0)]:
                lines.append(f"{lead}  {calls:>8}  {why}".rstrip())
                lead = " " * len(lead)
        return "\n".join(lines)


def open_report() -> Report:
    """A report that counts from now until it is closed."""
    return Report(_snapshot())


def report() -> Report:
    """The counts from the start of the process until now."""
    totals = Report({})
    totals._close()
    return totals
