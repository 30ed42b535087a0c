"""Whole models by `compare`.

Each has a process of its own, since a profile leaves the launches that follow it slower.
"""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Iterator
from typing import Any

import torch

import torch_tritonops as tto
from torch_tritonops.profiling.compare import compare_with
from torch_tritonops.profiling.comparison import Comparison

from .suite import build
from .timing import Options, enable_waiting, profiled_milliseconds, step_seconds, without_overrides

STEPS = 24
STEPS_TO_FUSE = 5  # each finds more chains, once those before it are known
_COMPILING_AT_ONCE = 5
_REMAINING_KEPT = 3

Figures = dict[str, Any]


def measure_models(options: Options, names: list[str]) -> Iterator[tuple[str, Figures]]:
    """Several compile side by side, and then they are timed one at a time."""
    with forkserver().Pool(_COMPILING_AT_ONCE, maxtasksperchild=1) as pool:
        pool.map(functools.partial(_warm_model, options), names, chunksize=1)
    with forkserver().Pool(1, maxtasksperchild=1) as pool:
        measured = pool.imap(functools.partial(_measure_model, options), names)
        yield from zip(names, measured, strict=True)


def forkserver() -> Any:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # an import must not initialise CUDA
    multiprocessing.set_forkserver_preload([__name__, "timm", "transformers.modeling_utils"])
    return multiprocessing.get_context("forkserver")


def _warm_model(options: Options, name: str) -> None:
    # One that finds no room beside the others compiles when it is measured.
    with contextlib.suppress(torch.OutOfMemoryError):
        step = build(name)
        with tto.enable(**options, compile="background"):
            for _ in range(STEPS_TO_FUSE if options.get("fuse") else 1):
                step_seconds(step)
                tto.wait()


def _measure_model(options: Options, name: str) -> Figures:
    step = build(name)
    figures = _figures(compare_with(without_overrides, step, STEPS, **options))
    # By another reader of the profiler, as a check on `compare`.
    sides = without_overrides(), enable_waiting(**options)
    native, enabled = (side(profiled_milliseconds)(step) for side in sides)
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
