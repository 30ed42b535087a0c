"""Native, fused and under `torch.compile`: each model and program three ways, in one process.

A model of the suite has its module compiled, and a program is compiled whole.
"""

import contextlib
import functools
import itertools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import torch_tritonops as tto
from torch_tritonops.profiling.trace import traced

from .models import STEPS, STEPS_TO_FUSE
from .processes import Figures, measure_each
from .programs import PROGRAMS
from .suite import SUITE, build
from .suite.step import Step
from .suite.whole_programs import WHOLE_PROGRAMS
from .timing import enable_waiting, step_seconds, without_overrides

NAMES = *SUITE, *WHOLE_PROGRAMS, *PROGRAMS

_SIDES = "native", "fused", "compiled"
_PROFILED_STEPS = 3


def measure_compiled(names: list[str]) -> Iterator[tuple[str, Figures]]:
    return measure_each(_prepared, names)


@contextlib.contextmanager
def _prepared(name: str) -> Iterator[Callable[[], Figures]]:
    """The kernels' caches start empty. The gate is built once for a machine, and so does not."""

    def measure() -> Figures:
        # Where shapes change, a total counts each plan and each further compile.
        figures = speeds_of(steps, statistics.mean if name in PROGRAMS else statistics.median)
        fused, compiled = (figures[side] | {"first_step": waits[side]} for side in _SIDES[1:])
        return {**compiled, "fused": fused, "native": figures["native"]}

    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=empty, TRITON_CACHE_DIR=f"{empty}/triton")
        steps = steps_of(name)
        waits = seconds_to_full_speed(steps)
        yield measure


def steps_of(name: str, device: str = "cuda") -> Iterator[Step]:
    """Return endless steps, which are compiled unless the compiler's stance forbids it."""
    if name in PROGRAMS:
        draw, chance = PROGRAMS[name](device), random.Random(0)
        run = torch.compile(lambda step: step(), dynamic=True)
        return (functools.partial(run, draw(chance)) for _ in itertools.count())
    step = build(name, device)
    if name in SUITE:
        step.model.compile()
    return itertools.repeat(step if name in SUITE else torch.compile(step.step))


@contextlib.contextmanager
def _on(side: str, **options: Any) -> Iterator[None]:
    enabled = functools.partial(enable_waiting, mode="max", fuse=True, **options)
    stance = torch.compiler.set_stance("default" if side == "compiled" else "force_eager")
    with stance, (enabled if side == "fused" else without_overrides)():
        yield


def seconds_to_full_speed(steps: Iterator[Step]) -> dict[str, float]:
    """Ours runs steps until it has met each chain, and `torch.compile` its first step."""
    with _on("native"):
        step_seconds(next(steps))
    start = time.perf_counter()
    with _on("fused", compile="background"):
        for step in itertools.islice(steps, STEPS_TO_FUSE):
            step_seconds(step)
            tto.wait()
    fused = time.perf_counter() - start
    with _on("compiled"):
        return {"fused": round(fused, 3), "compiled": round(step_seconds(next(steps)), 3)}


def speeds_of(steps: Iterator[Step], average: Callable[[list[float]], float]) -> Figures:
    """Time each side on the same steps. A profile may leave launches slower, and so comes last."""

    def milliseconds(count: int, clock: Callable[[Step], float]) -> dict[str, float]:
        times: dict[str, list[float]] = {side: [] for side in _SIDES}
        for number, step in enumerate(itertools.islice(steps, count)):
            for side in _SIDES[:: -1 if number % 2 else 1]:
                with _on(side):
                    # cuBLAS, cuDNN and the allocator meet the shape here, or one side would pay.
                    with torch.compiler.set_stance("force_eager"), tto.disable():
                        step()
                    times[side].append(clock(step))
        return {side: average(each) for side, each in times.items()}

    milliseconds(_PROFILED_STEPS, _wall_ms)  # an optimizer compiles again once it has its state
    wall, device = milliseconds(STEPS, _wall_ms), milliseconds(_PROFILED_STEPS, _device_ms)
    speeds = {
        side: {
            "speedup": round(wall["native"] / wall[side], 4),
            "device_speedup": round(device["native"] / device[side], 4),
        }
        for side in _SIDES[1:]
    }
    native = {"wall_ms": round(wall["native"], 4), "device_ms": round(device["native"], 4)}
    return speeds | {"native": native}


def _wall_ms(step: Step) -> float:
    return 1000 * step_seconds(step)


def _device_ms(step: Step) -> float:
    with traced() as trace:
        step_seconds(step)
    return trace.device_ms
