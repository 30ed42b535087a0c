"""The workloads, as calls that can be timed."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_tritonops.dispatch.report import Report
from torch_tritonops.layout import Window

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())


@dataclass(frozen=True)
class Case:
    """`op` called on a random tensor of `shape`, seen through `view`, and then `arguments`."""

    op: str
    workload: str
    dtype: str
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    view: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor

    @property
    def name(self) -> str:
        return f"{self.op}/{self.workload}/{self.dtype}"

    def make_input(self, device: str = "cuda") -> torch.Tensor:
        tensor = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device=device)
        return self.view(tensor.normal_() if tensor.is_floating_point() else tensor.random_(255))

    def function(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """What a user would write."""
        functions: dict[str, Callable[..., torch.Tensor]] = {
            "im2col": torch.nn.functional.unfold,
            "col2im": torch.nn.functional.fold,
            "unsqueeze_copy": torch.unsqueeze_copy,
        }
        function, arguments = functions[self.op], self.arguments
        return lambda tensor: function(tensor, *arguments)

    def call(self) -> Callable[[], torch.Tensor]:
        """The function, on one input that is made now."""
        return functools.partial(self.function(), self.make_input())

    def check_accelerated(self, report: Report) -> None:
        if report[self.op].declined or not report[self.op].accelerated:
            raise RuntimeError(f"{self.name} did not run our kernel:\n{report}")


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
    return Case("unsqueeze_copy", workload["name"], dtype, tuple(workload["shape"]), (0,), view)


def all_cases() -> Iterator[Case]:
    for workload in WORKLOADS["windows"]:
        for dtype in ("float32", "bfloat16"):
            yield from window_cases(workload, dtype)
    for workload in WORKLOADS["copies"]:
        if "to" not in workload:
            yield from (copy_case(workload, dtype) for dtype in workload["dtypes"])


def case_named(name: str) -> Case:
    return next(case for case in all_cases() if case.name == name)


def _permuted(
    order: tuple[int, ...], expanded: list[int] | None = None
) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.permute(order).expand(expanded or [-1] * len(order))
