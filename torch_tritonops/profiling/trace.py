"""Device times out of a profile.

It reads the profiler's raw events, since building its tree takes seconds for each step.
"""

import bisect
import collections
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.profiler import profile

from ..families import OPS
from ..runtime import INTERPRETED

Event = Any

OP_BY_EVENT = {
    f"aten::{overload.partition('.')[0]}": op.name
    for op in OPS.values()
    for overload in op.overloads
}

# The gate's `fuser.cpp` gives these names to a flush, and with its ops' to a fused launch in that.
_FLUSH, _FUSED = "tritonops::flush", "tritonops::fused "


def gpus_in_use() -> list[int]:
    if INTERPRETED or not torch.cuda.is_initialized():
        return []
    return [each for each in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(each)]


def synchronize(gpus: list[int]) -> None:
    for gpu in gpus:
        torch.cuda.synchronize(gpu)


class Trace:
    def __init__(self) -> None:
        self._host: list[Event] = []
        self._device_ns: collections.Counter[int] = collections.Counter()  # by the launching event

    def read(self, profiler: profile) -> None:
        events = profiler.kineto_results.events()  # type: ignore[union-attr]
        busy_until: collections.Counter[int] = collections.Counter()  # by device
        for event in sorted(events, key=lambda each: each.start_ns()):
            if event.device_type().name != "CPU":
                if not event.is_user_annotation():
                    start = max(event.start_ns(), busy_until[event.device_index()])
                    end = busy_until[event.device_index()] = max(event.end_ns(), start)
                    self._device_ns[event.linked_correlation_id()] += end - start
            # CUDA's own calls are numbered apart from the ops.
            elif not event.linked_correlation_id() and not event.name().startswith("cu"):
                self._host.append(event)

    @property
    def device_ms(self) -> float:
        """Return the time in which some kernel or transfer runs, so an overlap counts once."""
        return self._device_ns.total() / 1e6

    def outermost(self, is_wanted: Callable[[str], bool]) -> list[tuple[Event, float]]:
        """Return each wanted event that is inside no other, and the milliseconds of what it
        launched.
        """

        # A flush launches earlier ops from inside a later one, so it is like another thread.
        flushes = sorted(_span_of(each) for each in self._host if each.name() == _FLUSH)

        def start(event: Event) -> tuple[int, bool, int]:
            thread, time, _ = _span_of(event)
            at = bisect.bisect_right(flushes, (thread, time, math.inf)) - 1
            return thread, at >= 0 and flushes[at][::2] > (thread, time), time

        def holds(outer: Event, inner: Event) -> bool:
            return start(inner) < (*start(outer)[:2], outer.end_ns())

        owners: list[Event] = []
        for event in sorted((each for each in self._host if is_wanted(each.name())), key=start):
            if not owners or not holds(owners[-1], event):
                owners.append(event)
        starts, times = list(map(start, owners)), [0.0] * len(owners)
        for event in self._host:
            if nanoseconds := self._device_ns[event.correlation_id()]:
                at = bisect.bisect_right(starts, start(event)) - 1
                if at >= 0 and holds(owners[at], event):
                    times[at] += nanoseconds / 1e6
        return list(zip(owners, times, strict=True))

    def supported_calls(self) -> list[tuple[str, Event, float]]:
        """Return each call of a supported op, with its device time.

        What ATen's `roll` spends in `cat` counts for `roll`. A fused launch is named by its ops.
        """
        calls = self.outermost(lambda name: name in OP_BY_EVENT or name.startswith(_FUSED))
        names = [event.name().removeprefix(_FUSED) for event, _ in calls]
        return [(OP_BY_EVENT.get(x, x), *call) for x, call in zip(names, calls, strict=True)]


def _span_of(event: Event) -> tuple[int, int, int]:
    return event.start_thread_id(), event.start_ns(), event.end_ns()


def new_profiler(record_shapes: bool = False) -> profile:
    device = "cuda" if gpus_in_use() else None
    return profile(use_device=device, use_kineto=True, record_shapes=record_shapes)


@contextmanager
def traced() -> Iterator[Trace]:
    """Profile a block. The trace is filled in when the block ends."""
    gpus, trace = gpus_in_use(), Trace()
    synchronize(gpus)
    with (profiler := new_profiler()):
        yield trace
        synchronize(gpus)
    trace.read(profiler)
