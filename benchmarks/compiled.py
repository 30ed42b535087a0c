"""Each model and program in one process: native, under `torch.compile`, unfused and fused.

A model of the suite has its module compiled, and a program is compiled whole.
"""

import contextlib
import functools
import itertools
import os
import random
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from unittest import mock

import torch
from torch._dynamo.exc import TorchDynamoException

import torch_tritonops as tto
from torch_tritonops.profiling.trace import traced

from .models import STEPS_TO_FUSE
from .processes import Figures, measure_each
from .programs import PROGRAMS
from .suite import SUITE, build
from .suite.step import Step
from .suite.whole_programs import WHOLE_PROGRAMS
from .timing import step_seconds, without_overrides

NAMES = *SUITE, *WHOLE_PROGRAMS, *PROGRAMS

_OURS = "unfused", "fused"
_SIDES = "native", "compiled", *_OURS  # so the overrides come or go once in a round
_LONGEST_COMPILE_SECONDS = 720
_TIMED_STEPS = 16
_STEPS_TO_MEET_SHAPES = 16


def measure_compiled(names: list[str]) -> Iterator[tuple[str, Figures]]:
    return measure_each(_prepared, names)


@contextlib.contextmanager
def _prepared(name: str) -> Iterator[Callable[[], Figures]]:
    """The kernels' caches start empty. The gate is built once for a machine, and so does not."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:  # a compile may go on
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=empty, TRITON_CACHE_DIR=f"{empty}/triton")
        steps, is_new = steps_of(name), name in PROGRAMS
        first = list(itertools.islice(steps, _STEPS_TO_MEET_SHAPES if is_new else STEPS_TO_FUSE))
        waits = {"fused": _seconds_to_settle("fused", first)}
        with contextlib.suppress(TorchDynamoException, TimeoutError), _time_limit():
            waits["compiled"] = _seconds_to_settle("compiled", first)
        _seconds_to_settle("unfused", first)
        sides = [side for side in _SIDES if side != "compiled" or side in waits]
        yield lambda: {"seconds_to_full_speed": waits, **_measure(sides, steps, is_new)}


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_LONGEST_COMPILE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


def steps_of(name: str, device: str = "cuda") -> Iterator[Step]:
    """Return endless steps, which are compiled unless the compiler's stance forbids it."""
    if name in PROGRAMS:
        # cuDNN's attention plans each new length and layout, which takes longer than the step.
        torch.backends.cuda.enable_cudnn_sdp(False)
        # The compiler of torch 2.11 raises if a step enters inference mode.
        with mock.patch.object(torch, "inference_mode", torch.no_grad):
            draw, chance = PROGRAMS[name](device), random.Random(0)
        run = torch.compile(lambda step: step(), dynamic=True)
        return (functools.partial(run, draw(chance)) for _ in itertools.count())
    step = build(name, device)
    if name in SUITE:
        step.model.compile()
    return itertools.repeat(step if name in SUITE else torch.compile(step.step))


@contextlib.contextmanager
def _on(side: str) -> Iterator[None]:
    enabled = functools.partial(tto.enable, mode="max", fuse=side == "fused", compile="background")
    stance = torch.compiler.set_stance("default" if side == "compiled" else "force_eager")
    with stance, (enabled if side in _OURS else without_overrides)():
        yield


def _seconds_to_settle(side: str, steps: list[Step]) -> float:
    """Return what the steps take, with each compile that they start. A native one comes first."""
    with _on("native"):
        step_seconds(steps[0])
    start = time.perf_counter()
    with _on(side):
        for step in steps:
            step_seconds(step)
            tto.wait()
    return round(time.perf_counter() - start, 1)


def _measure(sides: list[str], steps: Iterator[Step], is_new: bool) -> Figures:
    """Time each side on the same steps. A profile may leave launches slower, and so comes last."""
    figures: Figures = {side: {"steps_ms": []} for side in sides}
    for number, step in enumerate(itertools.islice(steps, 1 + _TIMED_STEPS)):
        previous: str | None = None
        for side in sides[:: -1 if number % 2 else 1]:
            is_unmet = is_new if previous is None else (side in _OURS) != (previous in _OURS)
            previous = side
            with _on(side):
                # No side is to pay for the first step at a shape, or after a change of overrides.
                if is_unmet:
                    with torch.compiler.set_stance("force_eager"), tto.disable():
                        step_seconds(step)
                torch.cuda.reset_peak_memory_stats()
                figures[side]["steps_ms"].append(round(1000 * step_seconds(step), 2))
            figures[side]["peak_bytes"] = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    for side in sides:
        del figures[side]["steps_ms"][0]  # in which the allocator grows
        with _on(side), traced() as trace:
            step_seconds(step)
        figures[side]["device_ms"] = round(trace.device_ms, 3)
    return figures
