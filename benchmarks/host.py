"""What a call costs on the host, beside PyTorch with no override registered."""

import functools
import statistics
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

import torch_tritonops as tto

from .assorted import image_assorted
from .aten_case import aten_case
from .case import Case
from .families.conv.cases import image_convolutions
from .families.copy.cases import CopyCase, image_cases
from .families.elementwise.cases import image_expressions
from .families.indexed.cases import READS, indexed_case
from .families.indexed.subscripts import image_lookups
from .families.reduce.cases import image_reductions
from .families.resample.cases import image_resamplings
from .timing import Settings, enable_waiting, interleaved, without_overrides

_INDEXED: tuple[str, ...] = *READS, "scatter", "scatter_add", "index_add", "index_copy", "index_put"
_INDEXED += "scatter_reduce", "index_reduce"
_GEOMETRY = (3, 3), (1, 1), (1, 1), (1, 1)
SMALL = (
    Case("im2col", "small", "float32", (1, 3, 16, 16), _GEOMETRY),
    Case("col2im", "small", "float32", (1, 27, 256), ((16, 16), *_GEOMETRY)),
    Case("unsqueeze_copy", "small", "float32", (16, 16), (0,)),
    *(indexed_case(op, "small", "float32", [16, 16], 0, 8) for op in _INDEXED),
    *image_lookups("small", "float32", [128, 3, 10, 10]),  # an embedding of fewer is declined
    *image_cases("small", "float32", [1, 3, 10, 10]),
    *image_expressions("small", "float32", [2, 3, 10, 10]),
    *image_reductions("small", "float32", [2, 3, 10, 10]),
    *image_resamplings("small", "float32", [2, 3, 10, 10]),
    *image_assorted("small", "float32", [2, 3, 10, 10]),
    *image_convolutions("small", "float32", [2, 3, 10, 10]),
)

_DENSE_COPY = CopyCase("copy_", "small", "float32", (16, 16), ("float32",))
# Too large to be taken however often it comes, and still quicker on the GPU than on the host.
_DENSE_ADD = aten_case("add", "dense", *[torch.empty(129, 1024, device="meta")] * 2)

_ROUNDS = 101


def measure_host() -> dict[str, Any]:
    """Call this before any kernel is loaded: that is what makes `compile=False` decline."""
    passed_on = {case.op: _added_to_a_native_call(case) for case in SMALL}
    return {
        "ops": {case.op: _small_call(case) | passed_on[case.op] for case in SMALL},
        "dense_copy": _added_to_a_native_call(_DENSE_COPY)["declined"],
        "dense_add": _added_to_a_native_call(_DENSE_ADD)["declined"],
        "block": _block(),
    }


def _small_call(case: Case) -> dict[str, float]:
    call = case.call()
    case.settle(call)
    enable = functools.partial(
        enable_waiting, include=case.op, mode="max"
    )  # each round registers it anew
    with enable() as report:
        rounds = interleaved(call, {"aten": without_overrides, "ours": enable}, _ROUNDS)
    case.check_accelerated(report)
    return {
        "aten": _median(each["aten"] for each in rounds),
        "ours": _median(each["ours"] for each in rounds),
        "ratio": _median(each["ours"] / each["aten"] for each in rounds),
    }


def _added_to_a_native_call(case: Case) -> dict[str, float]:
    call = case.call()
    declining = functools.partial(tto.enable, include=case.op, compile=False)
    settings: Settings = {
        "aten": without_overrides,
        "declined": declining,
        "off": functools.partial(_registered_but_off, case.op),
    }
    with declining() as report:
        rounds = interleaved(call, settings, _ROUNDS)
    if report[case.op].accelerated or not report[case.op].declined:
        raise RuntimeError(f"{case.name} was not declined:\n{report}")
    return {
        key: _median(each[key] - each["aten"] for each in rounds) for key in ("declined", "off")
    }


def _registered_but_off(op: str) -> AbstractContextManager[Any]:
    with enable_waiting(include=op):
        return tto.disable()


def _block() -> float:
    def enter_and_leave() -> None:
        with enable_waiting():
            pass

    rounds = interleaved(enter_and_leave, {"block": nullcontext}, _ROUNDS)
    return _median(each["block"] for each in rounds)


def _median(values: Iterable[float]) -> float:
    return round(statistics.median(values), 2)
