"""Shapes that come once: whole programs, and a single call of each op."""

import functools
import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator

import torch

import torch_tritonops as tto
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate.binding import Gate, NewShapes
from torch_tritonops.runtime import loader

from .assorted import image_assorted
from .case import Case
from .cases import WORKLOADS
from .families.copy.cases import image_cases
from .families.elementwise.cases import image_expressions
from .families.indexed.cases import indexed_case
from .families.indexed.subscripts import image_lookups
from .families.reduce.cases import image_reductions
from .families.resample.cases import image_resamplings
from .families.windows.cases import window_cases
from .programs import PROGRAMS, Program
from .suite.step import Step
from .timing import (
    Options,
    Settings,
    enable_waiting,
    profiled_milliseconds,
    step_seconds,
    without_overrides,
)

_WARM_UP_STEPS, _STEPS, _PROFILED_STEPS = 10, 60, 2
_RUNS = 5  # the host's noise moves one run's total by a percent or two
STALL_SECONDS = 0.1
_CALLS = 200


def warm_program(options: Options, name: str) -> None:
    """This fills Triton's cache alone: the plans end with the process."""
    with enable_waiting(**options):
        for step in _steps(PROGRAMS[name]("cuda"), _WARM_UP_STEPS + _STEPS):
            step_seconds(step)


def warm_calls(op: str) -> None:
    with enable_waiting(include=op, force=True):
        for call in _calls(op):
            call()


def measure_program(options: Options, name: str) -> dict[str, float]:
    """Times are totals, so that every plan and every stall counts."""
    gc.collect()  # the last model
    torch.cuda.empty_cache()
    draw = PROGRAMS[name]("cuda")
    runs = [_run(options, draw) for _ in range(_RUNS)]
    wall = [step for steps, _ in runs for step in steps]
    profiled = _steps(draw, _PROFILED_STEPS)
    device = [_under_each_setting(options, step, 0, profiled_milliseconds) for step in profiled]
    return {
        "aten": round(statistics.mean(aten for aten, _ in wall), 3),
        "speed": _speed(wall),
        "worst_speed": min(_speed(steps) for steps, _ in runs),
        "median_speed": round(statistics.median(aten / ours for aten, ours in wall), 4),
        "device_speed": _speed(device),
        "stalls": sum(ours - aten > 1000 * STALL_SECONDS for aten, ours in wall),
        **runs[0][1]._asdict(),
    }


def _run(options: Options, draw: Program) -> tuple[list[tuple[float, float]], NewShapes]:
    """Each step's times, from a start with no plan and no kernel loaded."""
    _gate().forget_plans()
    loader._loaded.clear()
    steps = _steps(draw, _WARM_UP_STEPS + _STEPS)
    for _ in range(_WARM_UP_STEPS):
        _under_each_setting(options, next(steps), 0, _milliseconds)
    before = _gate().new_shapes()
    times = [_under_each_setting(options, step, at, _milliseconds) for at, step in enumerate(steps)]
    return times, _new_shapes_since(before)


def _speed(times: list[tuple[float, float]]) -> float:
    return round(sum(aten for aten, _ in times) / sum(ours for _, ours in times), 4)


def measure_call(op: str) -> dict[str, float]:
    """The host's time for shapes that it has not seen, after as many others of the op."""
    calls = _calls(op)
    with enable_waiting(include=op, force=True):
        for call in calls:  # for the kernels and the allocator
            call()
        _gate().forget_plans()
        first = list(map(_timed, calls[:_CALLS]))
        first_seen, cached = zip(*((_timed(x), _timed(x)) for x in calls[_CALLS:]), strict=True)
    pairs = [(new, old) for (new, _), (old, _) in zip(first_seen, cached, strict=True)]
    return {
        "cached": round(statistics.median(old for _, old in pairs), 2),
        "added": round(statistics.median(new - old for new, old in pairs), 2),
        "by_class": round(statistics.mean(not counts.by_python for _, counts in first_seen), 3),
        "new_class": round(statistics.median(each for each, counts in first if counts.by_python)),
    }


def _gate() -> Gate:
    route = routes.choose()
    if not isinstance(route, Gate):
        raise RuntimeError(f"the gate is {route.description}")
    return route


def _new_shapes_since(before: NewShapes) -> NewShapes:
    return NewShapes(*(now - then for now, then in zip(_gate().new_shapes(), before, strict=True)))


def _steps(draw: Program, count: int) -> Iterator[Step]:
    chance = random.Random(0)
    return (draw(chance) for _ in range(count))


def _milliseconds(step: Step) -> float:
    return 1000 * step_seconds(step)


def _under_each_setting(
    options: Options, step: Step, number: int, measure: Callable[[Step], float]
) -> tuple[float, float]:
    settings: Settings = {"aten": without_overrides, "ours": lambda: enable_waiting(**options)}
    times = {}
    for name in list(settings)[:: 1 if number % 2 else -1]:
        with settings[name]():
            # cuBLAS, cuDNN and the allocator meet the shape here, or one side would pay for both.
            # It is also the step after registering, which is slow, and which a program has once.
            with tto.disable():
                step()
            times[name] = measure(step)
    return times["aten"], times["ours"]


def _calls(op: str) -> list[Callable[[], object]]:
    cases = (
        _image_cases(pixel).get(op) or indexed_case(op, "rows", "float32", [2000, 16], 0, 1 + pixel)
        for pixel in random.Random(0).sample(range(40 * 40), 2 * _CALLS)
    )
    return [case.call() for case in cases]


@functools.cache  # making them takes far longer than timing them
def _image_cases(pixel: int) -> dict[str, Case]:
    shape = [2, 16, 16 + pixel // 40, 16 + pixel % 40]
    cases = [
        *window_cases({**WORKLOADS["windows"][pixel % 6], "shape": shape}, "float32"),
        Case("unsqueeze_copy", "", "float32", tuple(shape), (0,), lambda x: x.movedim(1, 3)),
    ]
    kinds = image_cases, image_expressions, image_lookups, image_reductions, image_resamplings
    for kind in *kinds, image_assorted:
        cases += kind("", "float32", shape)
    return {case.op: case for case in cases}


def _timed(call: Callable[[], object]) -> tuple[float, NewShapes]:
    before, start = _gate().new_shapes(), time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start), _new_shapes_since(before)
