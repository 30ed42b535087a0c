"""A model's first steps with empty caches, for each way to compile.

Run as a module, this is the process that takes them.
"""

import itertools
import json
import statistics
import sys
import time
from typing import Literal

import torch_tritonops as tto
from torch_tritonops.dispatch.interim import BUILDING
from torch_tritonops.runtime.loader import COMPILING

from .first_use import empty_caches, in_a_new_process
from .suite import build
from .timing import seconds_each

MODEL = "volo_d1_224"

_NATIVE_STEPS, _SETTLED_STEPS, _MOST_SECONDS = 10, 40, 90


def measure_cold_start() -> dict[str, dict[str, float]]:
    figures = {}
    for compile in "wait", "background":
        with empty_caches() as variables:
            figures[compile] = in_a_new_process(__name__, variables, compile)
    return figures


def _first_steps(compile: Literal["wait", "background"]) -> dict[str, float]:
    """Until no call has waited for a compile, or been declined for one, in many steps."""
    step = build(MODEL)
    seconds_each(step, 3)
    native = statistics.median(seconds_each(step, 1) for _ in range(_NATIVE_STEPS))
    ends, settled = [time.perf_counter()], 0
    tto.install(compile=compile)
    while len(ends) <= settled + _SETTLED_STEPS and ends[-1] - ends[0] < _MOST_SECONDS:
        unready = _unready_calls()
        seconds = seconds_each(step, 1)
        ends.append(time.perf_counter())
        if seconds > 2 * native or _unready_calls() > unready:
            settled = len(ends) - 1
    steps = [end - start for start, end in itertools.pairwise(ends)]
    figures = {
        "native": native,
        "first": steps[0] - native,
        "worst_later": max(steps[1:]) - native,
        "settled": ends[settled] - ends[0],
        "finally": statistics.median(steps[-_NATIVE_STEPS:]),
    }
    return {name: round(seconds, 4) for name, seconds in figures.items()}


def _unready_calls() -> int:
    declined = [counts.declined for counts in tto.report().values()]
    return sum(each.get(BUILDING, 0) + each.get(COMPILING, 0) for each in declined)


if __name__ == "__main__":
    print(json.dumps(_first_steps("wait" if sys.argv[1] == "wait" else "background")))
