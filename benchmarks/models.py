"""Whole models by `compare`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch_tritonops as tto
from torch_tritonops.profiling.compare import Contest, compare_with
from torch_tritonops.profiling.comparison import Comparison

from .processes import Figures, measure_each
from .suite import build
from .suite.step import Step
from .timing import Options, enable_waiting, profiled_milliseconds, step_seconds, without_overrides

STEPS = 24
STEPS_TO_FUSE = 5  # each finds more chains, once those before it are known
_REMAINING_KEPT = 3


def measure_models(options: Options, names: list[str]) -> Iterator[tuple[str, Figures]]:
    return measure_each(functools.partial(_prepared, options), names)


@contextlib.contextmanager
def _prepared(options: Options, name: str) -> Iterator[Callable[[], Figures]]:
    step = build(name)
    for fuse in [False] + [True] * STEPS_TO_FUSE * options.get("fuse", False):
        chosen: Options = {"compile": "background"} | options | {"fuse": fuse}
        with tto.enable(**chosen):
            step_seconds(step)
            tto.wait()
    yield functools.partial(_measure_model, options, step)


def _measure_model(options: Options, step: Step) -> Figures:
    """A fused model is also set beside itself unfused. Each profile comes after each wall time."""
    sides = (functools.partial(enable_waiting, **options | {"fuse": x}) for x in (False, True))
    with Contest(step, next(sides), next(sides), STEPS) as contest:
        if fuses := options.get("fuse"):
            contest.warm_up()
            contest.time()
        figures = _figures(compare_with(without_overrides, step, STEPS, **options))
        if fuses:
            contest.profile()
            over_unfused = _figures(Comparison(*contest.sides(), [], []))
            kept = "speedup", "speedup_interval", "device_speedup", "native"
            figures["over_unfused"] = {key: over_unfused[key] for key in kept}
    # By another reader of the profiler, as a check on `compare`.
    contexts = without_overrides(), enable_waiting(**options)
    native, enabled = (each(profiled_milliseconds)(step) for each in contexts)
    return figures | {"separate_device_ms": [round(native, 4), round(enabled, 4)]}


def _figures(comparison: Comparison) -> Figures:
    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: rounded(x) for key, x in value.items() if key not in ("steps_ms", "source")
            }
        if isinstance(value, list):
            return list(map(rounded, value))
        return round(value, 4) if isinstance(value, float) else value

    figures = comparison.to_dict()
    figures["remaining"] = figures["remaining"][:_REMAINING_KEPT]
    return dict(rounded(figures))
