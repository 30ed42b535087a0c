"""What bandwidth does not show: host time, compiles, memory, and growth with the batch."""

import functools
import logging
import logging.handlers
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import triton

import torch_tritonops as tto

from .cases import WORKLOADS, Case, all_cases, window_cases
from .timing import device_microseconds, wall_microseconds

_GEOMETRY = (3, 1, 1, 1)
_SMALL = (
    Case("im2col", "small", "float32", (1, 3, 16, 16), _GEOMETRY),
    Case("col2im", "small", "float32", (1, 27, 256), ((16, 16), *_GEOMETRY)),
    Case("unsqueeze_copy", "small", "float32", (16, 16), (0,)),
)


def small_call_microseconds() -> dict[str, float]:
    """Wall time of a call too small to keep the GPU busy, with the switch as it stands."""
    return wall_microseconds(
        {case.op: functools.partial(case.function(), case.make_input()) for case in _SMALL},
        rounds=100,  # the host's speed wanders, so sample it for more than a second
    )


def compiles_for_many_sizes(workload: str, count: int = 200) -> int:
    """The kernels that unfold and fold need between them, for random image sizes.

    Kernels that are loaded already do not count, so call this before any other use of the window.
    """
    template = next(each for each in WORKLOADS["windows"] if each["name"] == workload)
    pixels = random.Random(0).sample(range(400 * 400), count)
    with tto.enable(), _compiles() as compiles:
        for pixel in pixels:
            shape = [2, template["shape"][1], 32 + pixel // 400, 32 + pixel % 400]
            for case in window_cases({**template, "shape": shape}, "bfloat16"):
                case.function()(case.make_input())
    return len(compiles)


def first_call_seconds(kernel: tuple[int, int]) -> dict[str, float]:
    """A window's first call, with nothing in Triton's cache."""
    shape = [2, 3, kernel[0] + 16, kernel[1] + 16]
    geometry = {"kernel": kernel, "dilation": (1, 1), "padding": (1, 1), "stride": (1, 1)}
    workload = {"name": "first", "shape": shape, "layout": "contiguous", **geometry}
    seconds = {}
    with tto.enable(), tempfile.TemporaryDirectory() as empty, triton.knobs.cache.scope():
        triton.knobs.cache.dir = empty
        for case in window_cases(workload, "float32"):
            tensor, start = case.make_input(), time.perf_counter()
            case.function()(tensor)
            seconds[case.op] = round(time.perf_counter() - start, 2)
    return seconds


def peak_memory_over_output(case: Case) -> float:
    """The most memory that a call holds at once, over the size of its result."""
    tensor = case.make_input()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = case.function()(tensor)
    return float(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before) / result.nbytes


def growth_at_ten_times_the_batch(name: str) -> float:
    case = next(each for each in all_cases() if each.name == name)
    larger = replace(case, shape=(10 * case.shape[0], *case.shape[1:]))
    with tto.enable():
        times = device_microseconds(
            {
                "1x": functools.partial(case.function(), case.make_input()),
                "10x": functools.partial(case.function(), larger.make_input()),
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
