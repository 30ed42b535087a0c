"""Each supported op's device time, before and after."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..tables import table

_LONGEST_NAME = 60  # a chain is named by all of its ops


class OpTimes(NamedTuple):
    op: str
    accelerated: float
    declined: float
    native_ms: float | None
    enabled_ms: float | None

    @property
    def saved_ms(self) -> float:
        return (self.native_ms or 0) - (self.enabled_ms or 0)


def op_times(
    counts: Mapping[str, Any], times: Mapping[str, tuple[float, float]], steps: int = 1
) -> list[OpTimes]:
    """Return each op's times, the largest saving first.

    `counts` has the ops of `Report.to_dict`, over so many steps.
    """
    rows = [
        OpTimes(
            op,
            each["accelerated"] / steps,
            sum(each["declined"].values()) / steps,
            *times.get(op, (None, None)),
        )
        for op, each in counts.items()
    ]
    return sorted(rows, key=lambda row: (-row.saved_ms, -row.accelerated))


def op_table(rows: list[OpTimes]) -> str:
    header = ["op", "accelerated", "declined"]
    cells = [[_shortened(row.op), _count(row.accelerated), _count(row.declined)] for row in rows]
    if any(row.native_ms is not None for row in rows):
        header += "native, ms", "enabled, ms", "saved, ms"
        for row, line in zip(rows, cells, strict=True):
            times = row.native_ms, row.enabled_ms, row.saved_ms
            line += ["" if row.native_ms is None else f"{each:.3f}" for each in times]
    return table(header, cells, "<" + ">" * (len(header) - 1))


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _count(calls: float) -> str:
    return f"{calls:.1f}".removesuffix(".0")
