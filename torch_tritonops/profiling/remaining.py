"""The memory-bound calls that are still native, and how far they are from the limit."""

import collections
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from .calls import MARK, Call, CallRecorder
from .trace import gpus_in_use, traced

# A call that comes this near has little left to give.
_AT_THE_LIMIT = 0.8

_PROBE_BYTES = 2**28  # several times any L2


class Limit(NamedTuple):
    """This is the time of a plain kernel on this GPU."""

    launch_ms: float
    bytes_per_ms: float

    def milliseconds(self, bytes: int) -> float:
        return self.launch_ms + bytes / self.bytes_per_ms


class Remaining(NamedTuple):
    """These are the calls of one op from one line."""

    op: str
    calls: int
    device_ms: float
    efficiency: float
    largest: str
    source: str
    declined: str | None


def remaining_in(step: Callable[[], object]) -> list[Remaining]:
    with traced() as trace, (recorder := CallRecorder()):
        step()
    marks = trace.outermost(lambda name: name.startswith(MARK))
    timed = [(recorder.calls[int(mark.name().removeprefix(MARK))], ms) for mark, ms in marks if ms]
    return slowest(timed, _measure_limit())


def slowest(timed: Iterable[tuple[Call, float]], limit: Limit) -> list[Remaining]:
    groups = collections.defaultdict(list)
    for call, ms in timed:
        is_slow = limit.milliseconds(call.bytes) < _AT_THE_LIMIT * ms
        if call.bytes and is_slow and not call.is_accelerated:
            groups[call.op, call.source, call.declined].append((call, ms))
    rows = []
    for (op, source, declined), calls in groups.items():
        spent = sum(ms for _, ms in calls)
        efficiency = sum(limit.milliseconds(call.bytes) for call, _ in calls) / spent
        largest = max(calls, key=lambda each: each[1])[0].largest
        rows.append(Remaining(op, len(calls), spent, efficiency, largest, source, declined))
    return sorted(rows, key=lambda row: -row.device_ms)


def _measure_limit() -> Limit:
    memory = torch.empty(_PROBE_BYTES // 4, device=f"cuda:{gpus_in_use()[0]}", dtype=torch.float32)
    with traced() as trace:
        for tensor in [memory, memory[:1]] * 5:
            tensor.neg_()
    times = [ms for _, ms in trace.outermost("aten::neg_".__eq__)]
    whole, launch = statistics.median(times[::2]), statistics.median(times[1::2])
    return Limit(launch, 2 * _PROBE_BYTES / max(whole - launch, 1e-9))
