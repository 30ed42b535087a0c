"""The first minute with empty caches: a model's steps, one line, and programs of several kinds.

Run as a module, this is the process that takes the steps.
"""

import contextlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

import torch_tritonops as tto
from torch_tritonops.dispatch import routes

from .first_use import empty_caches, in_a_new_process
from .new_shapes import STALL_SECONDS
from .programs import PROGRAMS
from .suite import build
from .timing import seconds_each

_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "VOLO": ("volo_d1_224", {}),
    'VOLO, `"max"`': ("volo_d1_224", {"mode": "max"}),
    'Llama, `"max"` and fused': ("llama_train", {"mode": "max", "fuse": True}),
}
_NATIVE_STEPS, _SETTLED_STEPS, _MOST_SECONDS = 10, 40, 90
_FULL_SPEED = 1.03  # times the last steps' time, for the median of some steps in a row
_STEPS_OF_A_ROUND = 16
_PROGRAM_SECONDS = 30  # which is past the gate's arrival, and that of most kernels

_SHORT_PROGRAM = """
import sys, torch
torch.ones(64, 64, device="cuda").T.contiguous()
print(sys.modules["torch_tritonops.dispatch.routes"].chosen.description)
"""


def measure_cold_start() -> dict[str, dict[str, float]]:
    return {name: _with_empty_caches(_first_steps, name) for name in _SETTINGS}


def measure_first_minute() -> dict[str, Any]:
    return {
        "one_line": _with_empty_caches(_one_line),
        "second_run_has_the_gate": _second_run_has_the_gate(),
        "programs": {name: _with_empty_caches(_changing_shapes, name) for name in PROGRAMS},
    }


def _with_empty_caches(function: Any, *arguments: str) -> Any:
    with empty_caches() as variables:
        return in_a_new_process(__name__, variables, function.__name__, *arguments)


def _one_line() -> dict[str, float]:
    image = torch.randn(32, 64, 56, 56, device="cuda")
    start = time.perf_counter()
    with tto.enable() as report:
        seconds_each(lambda: torch.nn.functional.unfold(image, 3), 1)
    seconds = round(time.perf_counter() - start, 2)
    return {"seconds": seconds, "accelerated": report["im2col"].accelerated}


def _second_run_has_the_gate() -> bool:
    """It needs the package to be installed, as TORCH_TRITONOPS does."""
    with empty_caches() as variables:
        command = sys.executable, "-c", _SHORT_PROGRAM
        environment = os.environ | variables | {"TORCH_TRITONOPS": "1"}
        subprocess.check_output(command, env=environment)
        time.sleep(60)
        return subprocess.check_output(command, env=environment).startswith(b"on,")


@contextlib.contextmanager
def _natively() -> Iterator[None]:
    """Take the overrides out. `without_overrides` would first wait for the gate's build."""
    routes.unregister_all()
    yield


def _changing_shapes(name: str) -> dict[str, float]:
    """Time each step with the ops on and off. The first, which may wait, is in no total.

    To take the overrides out and put them back takes longer than a step, so steps go in rounds.
    """
    draw, chance = PROGRAMS[name]("cuda"), random.Random(0)
    scopes = _natively, tto.enable
    times: list[tuple[float, float]] = []
    end = time.perf_counter() + _PROGRAM_SECONDS
    while time.perf_counter() < end:
        steps, seconds = [draw(chance) for _ in range(_STEPS_OF_A_ROUND)], {}
        # In the first pass cuBLAS, cuDNN and the allocator meet the shapes.
        for side in (0, 0, 1) if len(times) // _STEPS_OF_A_ROUND % 2 else (0, 1, 0):
            with scopes[side]():
                seconds[side] = [seconds_each(step, 1) for step in steps]
        times += zip(seconds[0], seconds[1], strict=True)
    first, *later = (ours - off for off, ours in times)
    off, ours = map(sum, zip(*times[1:], strict=True))
    return {
        "first": round(first, 3),
        "worst_later": round(max(later), 3),
        "stalls": sum(each > STALL_SECONDS for each in later),
        "speed": round(off / ours, 4),
    }


def _first_steps(setting: str) -> dict[str, float]:
    """Take steps until, for many of them, nothing has been compiled or has waited for that."""
    model, options = _SETTINGS[setting]
    step = build(model)
    seconds_each(step, 3)
    native = statistics.median(seconds_each(step, 1) for _ in range(_NATIVE_STEPS))
    ends, settled = [time.perf_counter()], 0
    tto.install(**options)
    while len(ends) <= settled + _SETTLED_STEPS and ends[-1] - ends[0] < _MOST_SECONDS:
        seconds = seconds_each(step, 1)
        ends.append(time.perf_counter())
        if seconds > 2 * native or routes.unfinished_work():
            settled = len(ends) - 1
    steps = [end - start for start, end in itertools.pairwise(ends)]
    last = statistics.median(steps[-_SETTLED_STEPS:])
    medians = (statistics.median(steps[at : at + _NATIVE_STEPS]) for at in range(len(steps)))
    fast = next(at for at, median in enumerate(medians) if median <= _FULL_SPEED * last)
    figures = {
        "native": native,
        "first": steps[0] - native,
        "worst_later": max(steps[1:]) - native,
        "fast": ends[min(fast + _NATIVE_STEPS // 2, len(steps))] - ends[0],
        "settled": ends[settled] - ends[0],
        "finally": last,
    }
    return {name: round(seconds, 4) for name, seconds in figures.items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
