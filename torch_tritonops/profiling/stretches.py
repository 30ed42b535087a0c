"""Profiling a program that has no steps to call, by switching it off and on over stretches.

The profiler belongs to the thread that starts it, so a timer has the main thread take each turn.
It starts only once: a `record_function` that spanned two profiles would write to freed memory.
"""

import _thread
import bisect
import collections
import contextlib
import math
import queue
import signal
import statistics
import threading
import time
from collections.abc import Generator, Hashable, Iterable
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from ..dispatch import routes
from ..dispatch.switch import disable
from ..dispatch.untraced import untraced
from ..locks import after_fork
from .trace import Event, Trace, gpus_in_use, new_profiler, synchronize

# In seconds: the length of each of a pair of stretches, and the pause after them. Short ones serve
# a short program, and the pauses get past a long one's start.
_PAIRS = (0.05, 0), (0.1, 0), (0.2, 0.5), (0.25, 1), (0.25, 3), (0.25, 10), (0.25, 30), (0.25, 0)
_POLL_SECONDS = 0.02
# torch warns at each toggle that does not name all three.
_ACTIVITIES = ProfilerActivity.CPU, ProfilerActivity.CUDA, ProfilerActivity.XPU

_autograd: Any = torch.autograd


class Stretches:
    """Make it on the main thread."""

    def __init__(self) -> None:
        self._switches: list[tuple[int, bool | None]] = []  # when, and whether it went on or off
        self._times: dict[str, tuple[float, float]] = {}
        self._turns, self._waits = self._take_turns(), queue.SimpleQueue[float | None]()
        self._is_over = False
        signal.signal(signal.SIGRTMAX, lambda *_: untraced(self._take_a_turn))
        threading.Thread(target=self._keep_time, name=__package__, daemon=True).start()
        after_fork(self._leave_to_the_parent)
        self._take_a_turn()

    def finish(self) -> dict[str, tuple[float, float]]:
        """Return for each op the device time of the calls that were sampled, native and enabled."""
        self._waits.put(None)
        if threading.current_thread() is threading.main_thread() and not self._is_over:
            self._is_over = True
            with contextlib.suppress(ValueError):  # a signal has interrupted a turn
                self._turns.close()
        return self._times

    def _keep_time(self) -> None:
        while (seconds := self._waits.get()) is not None:
            time.sleep(seconds)
            if not self._is_over:
                _thread.interrupt_main(signal.SIGRTMAX)  # no real signal, so no call is interrupted

    def _take_a_turn(self) -> None:
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if not self._is_over:
            self._waits.put(_POLL_SECONDS if is_capturing else next(self._turns, None))

    def _take_turns(self) -> Generator[float, None, None]:
        yield from _until_a_call()
        if not gpus_in_use() or _autograd._profiler_enabled():
            return
        profiler = new_profiler(True)
        try:
            with profiler:
                for number, (length, pause) in enumerate(_PAIRS):
                    for is_on in (False, True) if number % 2 else (True, False):
                        with contextlib.nullcontext() if is_on else disable():
                            self._switches.append((time.time_ns(), is_on))
                            yield length
                    self._switches.append((time.time_ns(), None))
                    if pause:
                        synchronize(gpus_in_use())
                        profiler.toggle_collection_dynamic(False, _ACTIVITIES)
                        try:
                            yield pause
                            yield from _until_a_call()
                        finally:
                            profiler.toggle_collection_dynamic(True, _ACTIVITIES)
        finally:
            (trace := Trace()).read(profiler)
            self._times = paired_times(map(self._sample, trace.supported_calls()))

    def _sample(self, call: tuple[str, Event, float]) -> "Sample":
        op, event, ms = call
        at = bisect.bisect_right(self._switches, event.start_ns(), key=lambda each: each[0]) - 1
        return op, _kind_of(event), self._switches[at][1] if at >= 0 else None, ms

    def _leave_to_the_parent(self) -> None:
        self._is_over = True
        if self._switches and _autograd._profiler_enabled():
            _autograd._enable_record_function(False)  # or its events would pile up for good


Sample = tuple[str, Hashable, bool | None, float]
"""A call's op and kind, whether the plugin was on, and its device time."""


def paired_times(samples: Iterable[Sample]) -> dict[str, tuple[float, float]]:
    """Return each op's native and enabled time.

    Stretches hold different calls, so only kinds that were seen both ways are compared.
    """
    kinds: dict[Any, tuple[list[float], list[float]]] = collections.defaultdict(lambda: ([], []))
    for op, kind, is_on, ms in samples:
        if is_on is not None and ms:
            kinds[op, kind][is_on].append(ms)
    totals: dict[str, tuple[float, float]] = {}
    for (op, _), (off, on) in kinds.items():
        if off and on:
            calls, (native, enabled) = len(off) + len(on), totals.get(op, (0, 0))
            totals[op] = (
                native + calls * statistics.mean(off),
                enabled + calls * statistics.mean(on),
            )
    return totals


def _until_a_call() -> Generator[float, None, None]:
    before = routes.tally()
    while routes.tally() == before:
        yield _POLL_SECONDS


def _kind_of(event: Event) -> Hashable:
    """Return a call's dtypes, ranks and sizes to within a fifth, so that shapes need not repeat."""
    sizes = [(len(each), round(4 * math.log2(math.prod(each) or 1))) for each in event.shapes()]
    return *event.dtypes(), *sizes
