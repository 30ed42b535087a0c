"""Counts of the calls that were accelerated and declined."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ..families import OPS
from ..tables import table
from . import routes, verify
from .rank import rank
from .tally import Tally, Total
from .untraced import untraced


def _snapshot() -> Tally:
    return untraced(routes.tally) | verify.tally()


@dataclass(frozen=True)
class Counts:
    accelerated: int
    declined: dict[str, int]
    bytes_moved: int = field(default=0, repr=False, compare=False)
    verified: int = field(default=0, repr=False, compare=False)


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
        return self._called().get(op, Counts(0, {}))

    def __iter__(self) -> Iterator[str]:
        return iter(OPS)

    def __len__(self) -> int:
        return len(OPS)

    def to_dict(self) -> dict[str, Any]:
        """The rank and the ops that were called, in types that JSON holds."""
        return {"rank": rank(), "ops": {op: asdict(each) for op, each in self._called().items()}}

    def __repr__(self) -> str:
        return self._table() if rank() is None else self._labelled_table()

    def _labelled_table(self) -> str:
        return f"{label()}:\n{self._table()}"

    def _called(self) -> dict[str, Counts]:
        return self._counts_until(_snapshot()) if self._end is None else self._final_counts

    @functools.cached_property
    def _final_counts(self) -> dict[str, Counts]:
        """Or a loop over the ops would count all of them for each."""
        return self._counts_until(self._end or {})

    def _counts_until(self, end: Tally) -> dict[str, Counts]:
        tally = Counter(end) - Counter(self._start)
        declined: dict[str, dict[str, int]] = {op: {} for op, _ in tally}
        for (op, why), calls in tally.most_common():
            if isinstance(why, str):
                declined[op][why] = calls
        return {
            op: Counts(
                tally[op, Total.ACCELERATED],
                declined[op],
                tally[op, Total.BYTES],
                tally[op, Total.VERIFIED],
            )
            for op in filter(declined.__contains__, OPS)
        }

    def _table(self) -> str:
        from tqdm import tqdm

        rows: list[tuple[object, ...]] = []
        for op, counts in self._called().items():
            moved = tqdm.format_sizeof(counts.bytes_moved, "B") if counts.bytes_moved else ""
            name, accelerated = op, str(counts.accelerated)
            for why, calls in counts.declined.items() or [("", 0)]:
                rows.append((name, accelerated, calls, moved, why))
                name = accelerated = moved = ""
        if not rows:
            return "no supported op was called while it was switched on"
        return table(("op", "accelerated", "declined", "moved", "why"), rows, "<>>><")


def label() -> str:
    return "torch_tritonops" + ("" if (number := rank()) is None else f" on rank {number}")


def open_report() -> Report:
    """A report that counts from now until it is closed."""
    return Report(_snapshot())


def report() -> Report:
    """The counts from the start of the process until now."""
    totals = Report({})
    totals._close()
    return totals
