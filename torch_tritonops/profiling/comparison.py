"""The result of `compare`: its figures, and what they mean."""

import collections
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ..dispatch import machine
from ..runtime import INTERPRETED
from ..tables import in_words, table
from .op_table import OpTimes, op_table
from .remaining import Remaining

_LEAST_GAIN = 0.02  # a GPU's clocks drift by nearly as much
_BUSY = 0.85  # a GPU that works for less of a step is waiting for the host
_REMAINING_SHOWN = 10


@dataclass(frozen=True)
class Side:
    """These are the steps that ran natively, or those that ran enabled."""

    steps_ms: list[float]
    device_ms: float | None = None
    peak_bytes: int | None = None

    @property
    def wall_ms(self) -> float:
        return statistics.median(self.steps_ms)

    @property
    def spread_ms(self) -> float:
        """Return half the distance between the quartiles."""
        first, _, third = statistics.quantiles(2 * self.steps_ms)
        return (third - first) / 2

    def to_dict(self) -> dict[str, Any]:
        return {"wall_ms": self.wall_ms, "spread_ms": self.spread_ms, **vars(self)}


@dataclass(frozen=True, repr=False)
class Comparison:
    """Print it for the tables and the verdict."""

    _native: Side
    _enabled: Side
    _ops: list[OpTimes]
    _remaining: list[Remaining]
    _left_to_max: Sequence[str] = ()  # the step's ops that only the mode kept native

    @property
    def speedup(self) -> float:
        """Return native over enabled wall time: the median over pairs of steps that ran side by
        side.
        """
        return statistics.median(self._ratios())

    @property
    def device_speedup(self) -> float | None:
        """Return the speed-up in the time that the GPU worked, or None if it did not."""
        native, enabled = self._native.device_ms, self._enabled.device_ms
        return native / enabled if native and enabled else None

    def to_dict(self) -> dict[str, Any]:
        """Return every figure, in types that JSON holds."""
        return {
            "speedup": self.speedup,
            "speedup_interval": self._interval(),
            "device_speedup": self.device_speedup,
            "verdict": self._verdict(),
            "native": self._native.to_dict(),
            "enabled": self._enabled.to_dict(),
            "ops": [row._asdict() for row in self._ops],
            "remaining": [row._asdict() for row in self._remaining],
        }

    def __repr__(self) -> str:
        parts = [self._totals(), self._verdict()]
        if self._ops:
            parts.append(f"Supported ops, in one step:\n{op_table(self._ops)}")
        if self._remaining:
            parts.append(self._what_remains())
        return "\n\n".join(parts)

    def _ratios(self) -> list[float]:
        pairs = zip(self._native.steps_ms, self._enabled.steps_ms, strict=True)
        return sorted(native / enabled for native, enabled in pairs)

    def _interval(self) -> list[float] | None:
        """Return an interval that holds the true median 95 times in 100, whatever the noise is
        like.
        """
        ratios = self._ratios()
        count = len(ratios)
        outside, ways = 0, 1  # in which so few of the ratios may fall below the median
        while 40 * ways <= 2**count:
            outside += 1
            ways += math.comb(count, outside)
        return [ratios[outside - 1], ratios[-outside]] if outside else None

    def _verdict(self) -> str:
        sentences = self._of_wall_time(), self._of_the_host(), self._of_the_mode()
        return " ".join(filter(None, sentences))

    def _of_wall_time(self) -> str:
        interval, speedup = self._interval(), self.speedup
        if not any(row.accelerated for row in self._ops):
            why = f", because {obstacle}" if (obstacle := machine.obstacle()) else ""
            return f"No gain: no call was accelerated{why}. Any difference is noise."
        if INTERPRETED:
            return "The kernels ran in Triton's interpreter, so the times say nothing of a GPU."
        if not interval:
            return "Too few steps to tell a difference from noise: take at least 6."
        between = "{:.2f} to {:.2f}".format(*interval)
        if interval[0] <= 1 <= interval[1]:
            return f"No gain that can be told from noise: the speed-up is {between}."
        if abs(speedup - 1) < _LEAST_GAIN:
            return f"No gain: the difference is under {_LEAST_GAIN:.0%}, which may be noise."
        change = f"{speedup:.2f} times as fast" if speedup > 1 else f"{1 / speedup - 1:.0%} slower"
        return f"Enabled, the step is {change}: the speed-up is {between}."

    def _of_the_host(self) -> str | None:
        busy = (self._enabled.device_ms or math.inf) / self._enabled.wall_ms
        if busy >= _BUSY:
            return None
        return (
            f"The step is bound by the host: the GPU works for {busy:.0%} of it, so a saving in "
            "device time does not show in full."
        )

    def _of_the_mode(self) -> str | None:
        if not self._left_to_max:
            return None
        lost = self._lost_by_op()
        theirs = sum(lost.get(op, 0) for op in self._left_to_max)
        share = f": {theirs / sum(lost.values()):.0%} of the loss that remains" if theirs else ""
        return f'mode="max" would also take {in_words(self._left_to_max)}{share}.'

    def _totals(self) -> str:
        sides = self._native, self._enabled
        walls = [f"{each.wall_ms:.2f} +- {each.spread_ms:.2f}" for each in sides]
        rows = [["wall time, ms", *walls, f"{self.speedup:.2f}"]]
        if self.device_speedup:
            times = [f"{each.device_ms:.2f}" for each in sides]
            rows.append(["device time, ms", *times, f"{self.device_speedup:.2f}"])
            rows.append(
                ["peak memory, MB", *[f"{(x.peak_bytes or 0) / 1e6:,.1f}" for x in sides], ""]
            )
        steps = f"{len(self._native.steps_ms)} steps each"
        return table([steps, "native", "enabled", "speed-up"], rows, "<>>>")

    def _lost_by_op(self) -> dict[str, float]:
        """Return the milliseconds that the remaining calls take beyond the memory limit."""
        lost: dict[str, float] = collections.defaultdict(float)
        for row in self._remaining:
            lost[row.op] += row.device_ms * (1 - row.efficiency)
        return lost

    def _what_remains(self) -> str:
        lost = self._lost_by_op()
        most = sorted(lost, key=lost.__getitem__, reverse=True)[:3]
        rows = [
            [op, calls, f"{ms:.3f}", f"{efficiency:.2f}", largest, _shortened(source), why or ""]
            for op, calls, ms, efficiency, largest, source, why in self._remaining[
                :_REMAINING_SHOWN
            ]
        ]
        header = "op", "calls", "ms", "efficiency", "largest tensor", "line", "declined"
        return (
            f"Memory-bound calls that remain lose {sum(lost.values()):.2f} ms, and the most in\n"
            f"{', '.join(f'{op} ({lost[op]:.2f})' for op in most)}. The slowest calls:\n"
            + table(header, rows, "<>>><<<")
        )


def _shortened(source: str) -> str:
    return str(PurePath(*PurePath(source).parts[-2:]))
