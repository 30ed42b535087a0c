"""Whole models, native and enabled alternately: wall time, device time and peak memory."""

import gc
import math
import statistics
from collections.abc import Callable

import torch

import torch_tritonops as tto

from .steps import STEPS, Step
from .timing import NATIVE_AND_ENABLED, profiled_milliseconds, seconds_each

# For a model's wall times: a quiet host needs few rounds, and a busy one gets more.
_SECONDS, _MOST_SECONDS, _STANDARD_ERROR = 4, 14, 0.003
_STEPS_IN_A_ROUND = 2


def measure_model(name: str) -> dict[str, dict[str, float]]:
    torch.manual_seed(0)
    gc.collect()  # the last model
    torch.cuda.empty_cache()
    step = STEPS[name]()
    with tto.enable():
        seconds_each(step, 3)
        seconds = seconds_each(step, 2)
        seconds_each(step, round(0.5 / seconds))  # so that small calls that recur are planned
    rounds = max(round(_SECONDS / seconds / (2 * _STEPS_IN_A_ROUND + 2)) // 2 * 2, 6)
    most = round(_MOST_SECONDS / seconds / (2 * _STEPS_IN_A_ROUND + 2))
    return {
        "wall": _compared(lambda: 1000 * seconds_each(step, _STEPS_IN_A_ROUND), step, rounds, most),
        "device": _compared(lambda: profiled_milliseconds(step), step, 2),
        "memory": _compared(lambda: _peak_bytes(step), step, 2),
    }


def _compared(
    measure: Callable[[], float], step: Step, rounds: int, most_rounds: int = 0
) -> dict[str, float]:
    """The order changes with each round, so that drift and a growing cache touch both alike."""
    values: dict[str, list[float]] = {name: [] for name in NATIVE_AND_ENABLED}
    ratios: list[float] = []
    for done in range(max(rounds, most_rounds)):
        is_enough = done >= rounds and done % 2 == 0
        if is_enough and statistics.stdev(ratios) < _STANDARD_ERROR * math.sqrt(done):
            break
        for name in list(NATIVE_AND_ENABLED)[:: 1 if done % 2 else -1]:
            with NATIVE_AND_ENABLED[name]():
                step()
                values[name].append(measure())
        ratios.append(values["ours"][-1] / values["aten"][-1])
    return {
        name: round(statistics.median(each), 4)
        for name, each in (values | {"ratio": ratios}).items()
    }


def _peak_bytes(step: Step) -> float:
    """Those that were asked for, which unlike the allocator's blocks do not depend on history."""
    torch.cuda.reset_peak_memory_stats()
    step()
    return float(torch.cuda.memory_stats()["requested_bytes.all.peak"])
