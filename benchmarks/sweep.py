"""Each op from 100 to 100 million elements, in wall time. The declines for speed come from here."""

import functools
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

import torch_tritonops as tto

from .cases import Case, window_cases
from .measure import check
from .timing import Settings, in_turns, without_overrides

Series = Callable[[int], Case]
"""The case in which the larger of input and output has about this many elements."""

_ELEMENTS = [round(10 ** (half_decades / 2)) for half_decades in range(4, 17)]

Shape = Callable[[int], list[int]]


def _images(pixels: int, smallest: int = 1) -> list[int]:
    """Batch, channels and sides all grow."""
    channels = min(max(round(pixels ** (1 / 4)), 1), max(pixels // smallest**2, 1))
    batch = max(min(channels // 4, pixels // channels // smallest**2), 1)
    side = max(math.isqrt(pixels // channels // batch), smallest)
    return [batch, channels, side, side]


def _square(kernel: int, stride: int, padding: int = 0) -> dict[str, Any]:
    return {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "padding": (padding,) * 2}


def _along_rows(kernel: int, stride: int) -> dict[str, Any]:
    return {"kernel": (1, kernel), "stride": (1, stride), "padding": (0, 0)}


_WINDOWS: dict[str, tuple[dict[str, Any], Shape]] = {
    "1x1": (_square(1, 1), _images),
    "3x3": (_square(3, 1, 1), lambda n: _images(n // 9)),
    "3x3 channels last": (
        {**_square(3, 1, 1), "layout": "channels_last"},
        lambda n: _images(n // 9),
    ),
    "3x3 one plane": (_square(3, 1, 1), lambda n: [1, 1, math.isqrt(n // 9), math.isqrt(n // 9)]),
    "3x3 stride 2": (_square(3, 2, 1), lambda n: _images(4 * n // 9)),
    "7x7": (_square(7, 1, 3), lambda n: _images(n // 49)),
    "15x15": (_square(15, 1, 7), lambda n: _images(n // 225)),
    "patches of 16": (_square(16, 16), lambda n: _images(n, smallest=16)),
    "one window": (_square(7, 1), lambda n: [1, n // 49, 7, 7]),
    "audio frames": (_along_rows(400, 160), lambda n: [1, 1, 1, max(n * 160 // 400, 400)]),
    "long window": (_along_rows(2048, 1), lambda n: [1, 1, 1, 2047 + max(n // 2048, 1)]),
}

View = Callable[[torch.Tensor], torch.Tensor]

_COPIES: dict[str, tuple[Shape, View]] = {
    "dense": (lambda n: [n // 16 * 16], lambda x: x),
    "dense, odd length": (lambda n: [n | 1], lambda x: x),
    "dense, misaligned": (lambda n: [n // 16 * 16 + 1], lambda x: x[1:]),
    "dense, misaligned and odd": (lambda n: [n // 16 * 16], lambda x: x[1:]),
    "every other": (lambda n: [n, 2], lambda x: x[:, 0]),
    "sliced rows": (lambda n: [math.isqrt(n), math.isqrt(n) + 3], lambda x: x[:, 3:]),
    "transposed": (lambda n: [math.isqrt(n)] * 2, lambda x: x.T),
    "three planes": (lambda n: [n // 3, 3], lambda x: x.T),
    "permuted": (_images, lambda x: x.permute(0, 2, 3, 1)),
    "broadcast": (lambda n: [math.isqrt(n)], lambda x: x.expand(len(x), -1)),
}


def _window_case(op: str, name: str, dtype: str, elements: int) -> Case:
    geometry, shape = _WINDOWS[name]
    workload = {"name": name, "shape": shape(elements), "dilation": (1, 1), "layout": "contiguous"}
    case = next(case for case in window_cases(workload | geometry, dtype) if case.op == op)
    if op == "col2im" and "layout" in geometry:
        batch, rows, windows = case.shape
        return replace(case, shape=(batch, windows, rows), view=lambda columns: columns.mT)
    return case


def _copy_case(op: str, name: str, dtype: str, elements: int) -> Case:
    shape, view = _COPIES[name]
    return Case(op, name, dtype, tuple(shape(elements)), (0,), view)


SERIES: dict[str, Series] = {
    f"{op}/{name}/{dtype}": functools.partial(make, op, name, dtype)
    for op, make, names, dtypes in (
        ("im2col", _window_case, _WINDOWS, ("float32", "bfloat16")),
        ("col2im", _window_case, _WINDOWS, ("float32", "bfloat16")),
        ("unsqueeze_copy", _copy_case, _COPIES, ("float32", "bfloat16", "uint8")),
    )
    for name in names
    for dtype in dtypes
}


def points(series: str) -> Iterator[tuple[int, Case]]:
    """A window has a smallest image, so the first sizes of a series may be one case."""
    cases = {(case := SERIES[series](elements)).shape: (elements, case) for elements in _ELEMENTS}
    return iter(cases.values())


def warm_caches(series: str) -> None:
    with tto.enable(force=True):
        for _, case in points(series):
            case.function()(case.make_input())


def measure_series(series: str) -> dict[str, dict[str, float]]:
    return {str(elements): _measure_point(case) for elements, case in points(series)}


def _measure_point(case: Case) -> dict[str, float]:
    """Our wall time over ATen's, and where we decline, what our kernel's would have been."""
    call = case.call()
    with without_overrides():
        expected = call()
    with tto.enable(force=True) as forced:
        check(call, expected, tolerance=0)
    case.check_accelerated(forced)
    settings: Settings = {"aten": without_overrides, "ours": tto.enable}
    with tto.enable() as report:
        call()
    if report[case.op].declined:
        settings["forced"] = functools.partial(tto.enable, force=True)

    def ratios(count: int) -> dict[str, float]:
        turns = in_turns(call, settings, count)
        return {
            name: round(statistics.median(turn[name] / turn["aten"] for turn in turns), 3)
            for name in list(settings)[1:]
        }

    rough = ratios(7)
    return rough if rough["ours"] < 0.9 else ratios(41)  # a close call needs a finer clock
