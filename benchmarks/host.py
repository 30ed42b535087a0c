"""What a call costs on the host, beside PyTorch with no override registered."""

import functools
import random
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

import torch_tritonops as tto
from torch_tritonops.dispatch import routes

from .case import Case
from .cases import WORKLOADS
from .families.copy.cases import CopyCase, image_cases
from .families.indexed.cases import READS, indexed_case
from .families.windows.cases import window_cases
from .timing import Settings, interleaved, without_overrides

_INDEXED = *READS, "scatter", "scatter_add", "index_add", "index_copy", "index_put"
_GEOMETRY = (3, 1, 1, 1)
SMALL = (
    Case("im2col", "small", "float32", (1, 3, 16, 16), _GEOMETRY),
    Case("col2im", "small", "float32", (1, 27, 256), ((16, 16), *_GEOMETRY)),
    Case("unsqueeze_copy", "small", "float32", (16, 16), (0,)),
    *(indexed_case(op, "small", "float32", [16, 16], 0, 8) for op in _INDEXED),
    *image_cases("small", "float32", [1, 3, 10, 10]),
)

_DENSE_COPY = CopyCase("copy_", "small", "float32", (16, 16), ("float32",))

_ROUNDS = 301
_NEW_SHAPES = 200


def measure_host() -> dict[str, Any]:
    """Call this before any kernel is loaded: that is what makes `compile=False` decline."""
    passed_on = {case.op: _added_to_a_native_call(case) for case in SMALL}
    return {
        "ops": {
            case.op: _small_call(case) | passed_on[case.op] | {"new_shape": _new_shape(case.op)}
            for case in SMALL
        },
        "dense_copy": _added_to_a_native_call(_DENSE_COPY)["declined"],
        "block": _block(),
    }


def _small_call(case: Case) -> dict[str, float]:
    call = case.call()
    case.settle(call)
    with tto.enable() as report:
        rounds = interleaved(call, {"aten": without_overrides, "ours": tto.enable}, _ROUNDS)
    case.check_accelerated(report)
    return {
        "aten": _median(each["aten"] for each in rounds),
        "ours": _median(each["ours"] for each in rounds),
        "ratio": _median(each["ours"] / each["aten"] for each in rounds),
    }


def _added_to_a_native_call(case: Case) -> dict[str, float]:
    call = case.call()
    declining = functools.partial(tto.enable, compile=False)
    settings: Settings = {
        "aten": without_overrides,
        "declined": declining,
        "off": _registered_but_off,
    }
    with declining() as report:
        rounds = interleaved(call, settings, _ROUNDS)
    if report[case.op].accelerated or not report[case.op].declined:
        raise RuntimeError(f"{case.name} was not declined:\n{report}")
    return {
        key: _median(each[key] - each["aten"] for each in rounds) for key in ("declined", "off")
    }


def _registered_but_off() -> AbstractContextManager[Any]:
    with tto.enable():
        return tto.disable()


def _block() -> float:
    def enter_and_leave() -> None:
        with tto.enable():
            pass

    rounds = interleaved(enter_and_leave, {"block": nullcontext}, _ROUNDS)
    return _median(each["block"] for each in rounds)


def _new_shape(op: str) -> float:
    """The whole of a call whose plan is not cached, at its mean over random sizes."""
    calls: list[Callable[[], object]] = []
    for pixel in random.Random(0).sample(range(40 * 40), _NEW_SHAPES):
        shape = [2, 16, 16 + pixel // 40, 16 + pixel % 40]
        window = {**WORKLOADS["windows"][pixel % 6], "shape": shape}
        copy = Case("unsqueeze_copy", "", "float32", tuple(shape), (0,), lambda x: x.movedim(1, 3))
        indexed = indexed_case(op, "rows", "float32", [2000, 16], 0, 1 + pixel)
        cases = *window_cases(window, "float32"), copy, *image_cases("", "float32", shape), indexed
        case = next(case for case in cases if case.op == op)
        calls.append(case.call())

    def one_pass() -> float:
        routes.choose().forget_plans()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for call in calls:
            call()
        return 1e6 * (time.perf_counter() - start) / len(calls)

    with tto.enable():
        one_pass()  # compiles
        return _median(one_pass() for _ in range(21))


def _median(values: Iterable[float]) -> float:
    return round(statistics.median(values), 2)
