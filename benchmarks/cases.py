"""The workloads, as cases."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from torch_tritonops.window import Window

from .case import Case
from .functions import function_cases
from .indexed import indexed_cases
from .movers import CopyCase, mover_case

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())


def window_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    batch, channels, *size = workload["shape"]
    geometry = tuple(tuple(workload[key]) for key in ("kernel", "dilation", "padding", "stride"))
    if workload["layout"] == "channels_last":
        shape = (batch, *size, channels)
        yield Case("im2col", workload["name"], dtype, shape, geometry, _permuted((0, 3, 1, 2)))
    else:
        yield Case("im2col", workload["name"], dtype, (batch, channels, *size), geometry)
    window = Window.of(*geometry)
    shape = (batch, channels * window.taps, math.prod(window.counts(size)))
    yield Case("col2im", workload["name"], dtype, shape, (tuple(size), *geometry))


def copy_case(workload: dict[str, Any], dtype: str) -> Case:
    view = _permuted(workload["permute"], workload.get("expand"))
    shape, cast_to = tuple(workload["shape"]), workload.get("to", dtype)
    return CopyCase("copy_", workload["name"], dtype, shape, (cast_to,), view)


def all_cases() -> Iterator[Case]:
    for workload in WORKLOADS["windows"]:
        for dtype in ("float32", "bfloat16"):
            yield from window_cases(workload, dtype)
    for workload in WORKLOADS["copies"]:
        yield from (copy_case(workload, dtype) for dtype in workload["dtypes"])
    for workload in WORKLOADS["movers"]:
        yield from (mover_case(workload, dtype) for dtype in ("float32", "bfloat16"))
    for workload in WORKLOADS["indexed"]:
        for dtype in ("float32", "bfloat16"):
            yield from indexed_cases(workload, dtype)


def all_function_cases() -> Iterator[Case]:
    for workload in WORKLOADS["functions"]:
        for dtype in ("float32", "bfloat16"):
            yield from function_cases(workload, dtype)


def case_named(name: str) -> Case:
    return next(case for case in (*all_cases(), *all_function_cases()) if case.name == name)


def _permuted(
    order: tuple[int, ...], expanded: list[int] | None = None
) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.permute(order).expand(expanded or [-1] * len(order))
