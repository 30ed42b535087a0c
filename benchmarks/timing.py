"""Clocks. Each times several functions interleaved, so that drift touches them alike."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

import torch_tritonops as tto
from torch_tritonops.dispatch import routes

Functions = dict[str, Callable[[], object]]
Options = dict[str, Any]
"""Those of `enable`."""

Settings = dict[str, Callable[[], AbstractContextManager[Any]]]

_ROUNDS = 9
_ROUND_SECONDS = 0.005
_SLICE_SECONDS = 0.001
_ENOUGH_MICROSECONDS = 100_000  # calls that take this long between them need no more rounds

enable_waiting = functools.partial(tto.enable, compile="wait")
"""`enable` for a measurement of the steady state, in which no call is native for a compile."""


@contextmanager
def without_overrides() -> Iterator[None]:
    """PyTorch as it was, until the next `enable`: ATen is not to pay for an idle override."""
    routes.choose().unregister_all()
    yield


def device_microseconds(functions: Functions, rounds: int = _ROUNDS) -> dict[str, float]:
    """Time on the GPU with a cold L2: a graph of flushes and calls, less one of flushes alone."""
    flush = _flush()
    calls = {name: min(_calls_in_a_round(function), 20) for name, function in functions.items()}
    graphs = {name: _capture(function, flush, calls[name]) for name, function in functions.items()}
    idle = {count: _capture(lambda: None, flush, count) for count in set(calls.values())}

    def one_round(name: str) -> float:
        return (_replay(graphs[name]) - _replay(idle[calls[name]])) / calls[name]

    return _medians(functions, one_round, rounds)


def wall_microseconds(functions: Functions) -> dict[str, float]:
    """Time on the host for each of many calls in a row, until the GPU has finished them."""
    calls = {name: _calls_in_a_round(function) for name, function in functions.items()}
    return _medians(functions, lambda name: 1e6 * seconds_each(functions[name], calls[name]))


def elapsed_microseconds(functions: Functions) -> dict[str, float]:
    """On the GPU's clock with a cold L2, for calls that wait for it. Its idle time counts too."""
    flush = _flush()

    def one_round(name: str) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(4):  # which keeps the GPU busy until the call has begun
            flush.zero_()
        start.record()
        functions[name]()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end))

    return _medians(functions, one_round, 3 * _ROUNDS)


def both_clocks(functions: Functions, waits: bool = False) -> dict[str, dict[str, float]]:
    device = elapsed_microseconds(functions) if waits else device_microseconds(functions)
    wall = wall_microseconds(functions)
    return {name: {"device": device[name], "wall": wall[name]} for name in functions}


def interleaved(
    function: Callable[[], object],
    settings: Settings,
    rounds: int,
) -> list[dict[str, float]]:
    """Wall microseconds a call under each setting, for each round.

    The host's speed wanders, so rounds are short, and only times of one round should be compared.
    """

    def timed(name: str, calls: int) -> float:
        with settings[name]():
            function()
            return 1e6 * seconds_each(function, calls)

    names = list(settings)
    timed(names[-1], 1)  # may compile
    calls = max(round(1e6 * _SLICE_SECONDS / max(timed(name, 10) for name in names)), 3)
    orders = (names if number % 2 else names[::-1] for number in range(rounds))
    return [{name: timed(name, calls) for name in order} for order in orders]


def _medians(
    functions: Functions, one_round: Callable[[str], float], rounds: int = _ROUNDS
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, so_far in times.items():
            if sum(so_far) < _ENOUGH_MICROSECONDS:
                so_far.append(one_round(name))
    return {name: round(statistics.median(each), 2) for name, each in times.items()}


def seconds_each(function: Callable[[], object], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def step_seconds(step: Callable[[], object]) -> float:
    """Its result outlives the wait, since fusion would skip the work on one that was dropped."""
    results = []
    return seconds_each(lambda: results.append(step()), 1)


def profiled_milliseconds(step: Callable[[], object]) -> float:
    """Device time as the sum over every kernel and transfer."""
    torch.cuda.synchronize()
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        step_seconds(step)
    events = profile.events() or []
    return float(sum(each.device_time for each in events if each.device_type.name == "CUDA")) / 1000


def _flush() -> torch.Tensor:
    """Writing it empties L2."""
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(2 * l2_bytes, dtype=torch.uint8, device="cuda")


def _calls_in_a_round(function: Callable[[], object]) -> int:
    function()
    return max(round(_ROUND_SECONDS / seconds_each(function, 2)), 1)


def _capture(
    function: Callable[[], object], flush: torch.Tensor, calls: int
) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would also run the garbage collector, which takes longer than the timing.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(calls):
            flush.zero_()
            function()
        graph.capture_end()
    return graph


def _replay(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()  # keeps the GPU busy while the host submits the timed one
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1000 * float(start.elapsed_time(end))
