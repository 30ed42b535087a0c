"""Running a step natively and enabled, in turn."""

import collections
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from ..dispatch import routes
from ..dispatch.report import open_report
from ..dispatch.switch import disable, scope_of, select
from ..runtime.loader import Compile
from .comparison import Comparison, Side
from .op_table import op_times
from .remaining import remaining_in
from .trace import Trace, gpus_in_use, synchronize, traced

Step = Callable[[], object]
Context = Callable[[], AbstractContextManager[Any]]

_WARM_UP_STEPS, _PROFILED_STEPS = 3, 3


def compare(step: Step, *, steps: int = 24, **options: Any) -> Comparison:
    """Time `step()` natively and enabled, `steps` times each, and find what it gains and where.

    The options are those of `enable`, except `verify`. The step runs up to 13 more times, to warm
    up and to be profiled, and whatever it changes stays changed.
    """
    return compare_with(disable, step, steps, **options)


def compare_with(native: Context, step: Step, steps: int, **options: Any) -> Comparison:
    if not callable(step):
        raise TypeError(f"step must be a function of no arguments, got {type(step).__name__}")
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"steps must be a positive integer, got {steps!r}")
    if unknown := options.keys() - {"include", "exclude", "force", "compile", "mode", "fuse"}:
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    setting = select(**options)
    # A long run ends up with every kernel and every plan, so the warm-up waits for none of them.
    settling = setting._replace(compile=min(setting.compile, Compile.WAIT), admits_all=True)
    with Contest(step, native, lambda: scope_of(setting), steps) as contest:
        contest.warm_up(lambda: scope_of(settling))
        report = open_report()
        contest.time()
        report._close()
        contest.profile()
        with scope_of(setting._replace(fuses=False)):  # or a call's time would fall to a later one
            remaining = remaining_in(step) if contest.sides()[1].device_ms else []
    chains = {each.ops: {"accelerated": each.launches, "declined": {}} for each in report.chains()}
    ops = op_times(report.to_dict()["ops"] | chains, contest.op_times(), steps)
    slow = [row.op for row in remaining if row.op in setting.left_to_max]
    left_to_max = list(dict.fromkeys(slow + report._left_to_max()))
    return Comparison(*contest.sides(), ops, remaining, left_to_max)


class Contest:
    """This is a step under two contexts, in an order that alternates, so that drift touches both
    alike.
    """

    def __init__(self, step: Step, first: Context, second: Context, steps: int) -> None:
        from tqdm import tqdm

        self._step, self._contexts, self._steps = step, (first, second), steps
        self._gpus: list[int] = []
        self._times: tuple[list[float], ...] = [], []
        self._peaks: tuple[list[int], ...] = [], []
        self._traces: tuple[list[Trace], ...] = [], []
        total = 2 * (_WARM_UP_STEPS + steps + _PROFILED_STEPS)
        self._bar = tqdm(desc="compare", total=total, unit="step", leave=False, disable=None)

    def __enter__(self) -> "Contest":
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def warm_up(self, second: Context | None = None) -> None:
        contexts = self._contexts[0], second or self._contexts[1]
        for side in self._turns(_WARM_UP_STEPS):
            with contexts[side]():
                self._run()
        self._gpus = gpus_in_use()

    def time(self) -> None:
        """Time the steps. This comes before any profile, which may leave launches slower."""
        for side in self._turns(self._steps):
            with self._contexts[side]():
                for gpu in self._gpus:
                    torch.cuda.reset_peak_memory_stats(gpu)
                synchronize(self._gpus)
                start = time.perf_counter()
                self._run()
                synchronize(self._gpus)
                self._times[side].append(1000 * (time.perf_counter() - start))
            self._peaks[side].append(sum(map(_peak_bytes, self._gpus)))

    def profile(self) -> None:
        for side in self._turns(_PROFILED_STEPS if self._gpus else 0):
            with self._contexts[side](), traced() as trace:
                self._run()
            self._traces[side].append(trace)

    def sides(self) -> tuple[Side, Side]:
        def side(at: int) -> Side:
            device_ms = statistics.median([each.device_ms for each in self._traces[at]] or [0])
            figures = (device_ms, max(self._peaks[at])) if device_ms else ()
            return Side(self._times[at], *figures)

        return side(0), side(1)

    def op_times(self) -> dict[str, tuple[float, float]]:
        totals: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0.0])
        for side, traces in enumerate(self._traces):
            for op, _, ms in (call for trace in traces for call in trace.supported_calls()):
                totals[op][side] += ms / len(traces)
        return {op: (first, second) for op, (first, second) in totals.items()}

    def _run(self) -> object:
        """Launch all of a step. Fusion would skip the work on a result that was dropped first."""
        result = self._step()
        routes.flush()
        return result

    def _turns(self, rounds: int) -> Iterator[int]:
        for number in range(rounds):
            for side in (1, 0) if number % 2 else (0, 1):
                yield side
                self._bar.update()


def _peak_bytes(gpu: int) -> int:
    """Return the peak of the bytes that were asked for, which unlike the allocator's blocks do not
    depend on history.
    """
    peaks = torch.cuda.memory_stats(gpu)
    return int(peaks["requested_bytes.all.peak"] or peaks["allocated_bytes.all.peak"])
