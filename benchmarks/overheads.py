"""What bandwidth does not show: compiles, memory, and growth with the batch."""

import logging
import logging.handlers
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import triton
from torch.utils._pytree import tree_leaves

import torch_tritonops as tto

from .case import Case
from .cases import WORKLOADS, case_named
from .families.reduce.reduce_case import ReduceCase
from .families.windows.cases import window_cases
from .tables import group_of
from .timing import device_microseconds, without_overrides


def measure_overheads(cases: list[Case]) -> dict[str, Any]:
    """Kernels that are loaded do not count as compiles, so call this before any case is run.

    Ours is forced, or a call that comes once would be measured in ATen.
    """
    cases = [each for each in cases if not isinstance(each, ReduceCase)]  # whose results are tiny
    windows = (1, 1), (5, 5), (16, 16), (384, 384), (1, 2048)
    grown = "im2col/resnet_56", "col2im/resnet_56", "copy_/nchw_to_nhwc"
    return {
        "compiles": {
            name: _compiles_for_many_sizes(name)
            for name in ("resnet_56", "resnet_stem", "tnt", "volo")
        },
        "first_call": {"{}x{}".format(*window): _first_call_seconds(window) for window in windows},
        "peak_memory": {
            "aten": without_overrides()(_peak_memory)(cases),
            "ours": tto.enable(mode="max", force=True)(_peak_memory)(cases),
        },
        "growth": {name: _growth_at_ten_times_the_batch(f"{name}/bfloat16") for name in grown},
    }


def _compiles_for_many_sizes(workload: str, count: int = 200) -> int:
    """The kernels that unfold and fold need between them, for random image sizes."""
    template = next(each for each in WORKLOADS["windows"] if each["name"] == workload)
    pixels = random.Random(0).sample(range(400 * 400), count)
    with tto.enable(force=True), _compiles() as compiles:
        for pixel in pixels:
            shape = [2, template["shape"][1], 32 + pixel // 400, 32 + pixel % 400]
            for case in window_cases({**template, "shape": shape}, "bfloat16"):
                case.call()()
    return len(compiles)


def _first_call_seconds(kernel: tuple[int, int]) -> dict[str, float]:
    """A window's first call, with nothing in Triton's cache."""
    shape = [2, 3, kernel[0] + 16, kernel[1] + 16]
    geometry = {"kernel": kernel, "dilation": (1, 1), "padding": (1, 1), "stride": (1, 1)}
    workload = {"name": "first", "shape": shape, "layout": "contiguous", **geometry}
    seconds = {}
    with (
        tto.enable(force=True),
        tempfile.TemporaryDirectory() as empty,
        triton.knobs.cache.scope(),
    ):
        triton.knobs.cache.dir = empty
        for case in window_cases(workload, "float32"):
            call, start = case.call(), time.perf_counter()
            call()
            seconds[case.op] = round(time.perf_counter() - start, 2)
    return seconds


def _peak_memory(cases: list[Case]) -> dict[str, float]:
    """For each group, the most memory that any case takes at once, over the size of its result."""
    worst: dict[str, float] = {}
    for case in cases:
        call = case.call()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        with case.mode():
            size = sum(each.nbytes for each in tree_leaves(call()))
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
        group = group_of(case.name)
        worst[group] = max(worst.get(group, 0), round(peak / size, 2))
    return worst


def _growth_at_ten_times_the_batch(name: str) -> float:
    case = case_named(name)
    larger = replace(case, shape=(10 * case.shape[0], *case.shape[1:]))
    with tto.enable(force=True):
        times = device_microseconds(
            {
                "1x": case.call(),
                "10x": larger.call(),
            }
        )
    return round(times["10x"] / times["1x"], 2)


@contextmanager
def _compiles() -> Iterator[list[logging.LogRecord]]:
    handler = logging.handlers.BufferingHandler(capacity=10**6)
    handler.addFilter(lambda record: record.getMessage().startswith("compiled"))
    logger = logging.getLogger("torch_tritonops")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
