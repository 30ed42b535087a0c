"""Counts of the calls that were accelerated and declined."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..core.plan import REORDERED
from ..families import OPS
from ..tables import in_words, table
from . import machine, routes, verify
from .gate.binding import RARE
from .names import describe_unknown
from .rank import rank
from .tally import EndedBy, Label, Tally, Total
from .untraced import untraced

_CHAINS_SHOWN = 8


def _snapshot() -> Tally:
    return untraced(routes.tally) | verify.tally()


@dataclass(frozen=True)
class Counts:
    accelerated: int
    declined: dict[str, int]
    bytes_moved: int = field(default=0, repr=False, compare=False)
    verified: int = field(default=0, repr=False, compare=False)
    fused: int = field(default=0, repr=False, compare=False)  # of those that were accelerated


@dataclass(frozen=True)
class Chain:
    """These are the launches of one fused kernel, and what made its calls run."""

    ops: str
    launches: int
    ended_by: dict[str, int]


class Report(Mapping[str, Counts]):
    """A report counts the calls of each supported op, on any thread, between two moments."""

    def __init__(self, start: Tally) -> None:
        self._start = start
        self._end: Tally | None = None

    def _close(self) -> None:
        if self._end is None:
            self._end = _snapshot()

    def __getitem__(self, op: str) -> Counts:
        if op not in OPS:
            raise KeyError(describe_unknown(op))
        return self._called().get(op, Counts(0, {}))

    def __iter__(self) -> Iterator[str]:
        return iter(OPS)

    def __len__(self) -> int:
        return len(OPS)

    def to_dict(self) -> dict[str, Any]:
        """Return the rank and the ops that were called, in types that JSON holds."""
        own = {"rank": rank(), "ops": {op: asdict(each) for op, each in self._called().items()}}
        return own | {"chains": list(map(asdict, chains))} if (chains := self.chains()) else own

    def chains(self) -> list[Chain]:
        """Return the groups of calls that ran as one kernel, the commonest first."""
        ends: dict[str, dict[str, int]] = {}
        for (ops, label), launches in self._tally().most_common():
            if isinstance(label, EndedBy):
                ends.setdefault(ops, {})[label.reason.removeprefix("aten::")] = launches
        chains = [Chain(ops, sum(each.values()), each) for ops, each in ends.items()]
        return sorted(chains, key=lambda each: -each.launches)

    def __repr__(self) -> str:
        return self._text() if rank() is None else self._labelled_text()

    def _labelled_text(self) -> str:
        return f"{label()}:\n{self._text()}"

    def _text(self) -> str:
        called = self._called()
        verdict = _verdict(called, self._left_to_max())
        tables = [_table(called)] * bool(called) + [*_table_of_chains(self.chains())]
        return "\n".join([verdict, *tables])

    def _left_to_max(self) -> list[str]:
        """Return the ops with calls that `mode="max"` would look at, the most called first."""
        marks = Total.LEFT_TO_MAX, REORDERED
        return [*dict.fromkeys(op for (op, why), _ in self._tally().most_common() if why in marks)]

    def _tally(self) -> Counter[tuple[str, Label]]:
        return Counter(_snapshot() if self._end is None else self._end) - Counter(self._start)

    def _called(self) -> dict[str, Counts]:
        return _counts_in(self._tally()) if self._end is None else self._final_counts

    @functools.cached_property
    def _final_counts(self) -> dict[str, Counts]:
        """Return the counts of a closed report.

        They are kept, or a loop over the ops would count all of them for each.
        """
        return _counts_in(self._tally())


def _counts_in(tally: Counter[tuple[str, Label]]) -> dict[str, Counts]:
    declined: dict[str, dict[str, int]] = {op: {} for op, why in tally if why != Total.LEFT_TO_MAX}
    for (op, why), calls in tally.most_common():
        if isinstance(why, str):
            declined[op][why] = calls
    return {
        op: Counts(
            tally[op, Total.ACCELERATED],
            declined[op],
            tally[op, Total.BYTES],
            tally[op, Total.VERIFIED],
            tally[op, Total.FUSED],
        )
        for op in filter(declined.__contains__, OPS)
    }


def _verdict(called: Mapping[str, Counts], left_to_max: Sequence[str]) -> str:
    accelerated = sum(each.accelerated for each in called.values())
    calls = accelerated + sum(sum(each.declined.values()) for each in called.values())
    moved = sum(each.bytes_moved for each in called.values())
    if calls:
        totals = f"Accelerated {accelerated:,} of {calls:,} call{'s' * (calls > 1)}"
        clauses = [totals + f", which moved {_size(moved)}" * bool(accelerated)]
        if fused := sum(each.fused for each in called.values()):
            clauses.append(f"{fused:,} were fused")
    elif obstacle := machine.obstacle():
        clauses = [f"Nothing was accelerated, because {obstacle}"]
    else:
        clauses = ["No supported op was called while it was switched on"]
    if unfinished := routes.unfinished_work():
        clauses.append(unfinished)
    if left_to_max:
        clauses.append(f'mode="max" would add {in_words(left_to_max)}')
    return "; ".join(clauses) + "."


def _table(called: Mapping[str, Counts]) -> str:
    rare = [
        op for op, each in called.items() if not each.accelerated and [*each.declined] == [RARE]
    ]
    folded = rare if len(rare) > 1 else []
    rows: list[tuple[object, ...]] = []
    for op, counts in called.items():
        name, accelerated = op, str(counts.accelerated)
        moved = _size(counts.bytes_moved) if counts.bytes_moved else ""
        for why, calls in [] if op in folded else counts.declined.items() or [("", 0)]:
            rows.append((name, accelerated, calls, moved, why))
            name = accelerated = moved = ""
    if folded:
        calls = sum(called[op].declined[RARE] for op in folded)
        rows.append((f"{len(folded)} other ops", 0, calls, "", RARE))
    return table(("op", "accelerated", "declined", "moved", "why"), rows, "<>>><")


def _table_of_chains(chains: Sequence[Chain]) -> Iterator[str]:
    rows = [(x.launches, in_words(list(x.ended_by)), x.ops) for x in chains[:_CHAINS_SHOWN]]
    if rows:
        yield table(("launches", "ended by", "fused calls"), rows, "><<")


def _size(count: int) -> str:
    from tqdm import tqdm

    return str(tqdm.format_sizeof(count, "B"))


def label() -> str:
    return "torch_tritonops" + ("" if (number := rank()) is None else f" on rank {number}")


def open_report() -> Report:
    """Return a report that counts from now until it is closed."""
    return Report(_snapshot())


def report() -> Report:
    """Return the counts from the start of the process until now."""
    totals = Report({})
    totals._close()
    return totals
