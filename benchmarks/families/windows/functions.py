"""Cases for `functional`'s unfolds and folds, whose rival is a recipe in plain PyTorch."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

import torch_tritonops as tto
from benchmarks.case import Case, Function, Inputs
from torch_tritonops.dispatch.report import Report
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.functional.problem import Problem, unfold_problem
from torch_tritonops.functional.windows import portable

from . import recipes


@dataclass(frozen=True)
class UnfoldCase(Case):
    """`arguments` are the problem, and `options` the function's by name."""

    options: dict[str, Any] = field(default_factory=dict)

    @property
    def problem(self) -> Problem:
        problem: Problem = self.arguments[0]
        return problem

    def function(self) -> Function:
        function = getattr(tto.functional, f"{self.op}{len(self.problem.size)}d")
        return functools.partial(function, **self.options)

    def rival(self) -> Function:
        return functools.partial(recipes.unfold, problem=self.problem)

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        return self.rival()(*inputs), 0

    @contextmanager
    def mode(self) -> Iterator[None]:
        """A fallback fails."""
        with mock.patch.multiple(portable, unfold_into=None, fold_into=None):
            yield

    def check_accelerated(self, report: Report) -> None:
        """`mode` has seen to it."""

    def settle(self, call: Callable[[], object]) -> bool:
        return False


@dataclass(frozen=True)
class FoldCase(UnfoldCase):
    stitched: bool = False

    def function(self) -> Function:
        mean = {"reduce": "mean", "weight": self.weight("cuda")} if self.stitched else {}
        return functools.partial(super().function(), output_size=self.problem.size, **mean)

    def weight(self, device: str) -> torch.Tensor:
        """Hann's window without its zeros."""
        weight = torch.ones((), device=device)
        for slide in self.problem.window.slides:
            weight = weight[..., None] * torch.hann_window(slide.kernel + 1, device=device)[1:]
        return weight

    def rival(self, dtype: str = "") -> Function:
        """It gets the sum of the weights for free."""
        if not self.stitched:
            return functools.partial(recipes.fold, problem=self.problem)
        weight, plane = self.weight("cuda"), self.problem._replace(batch=(1,), channels=1)
        count = recipes.fold(weight.new_ones(plane.matrix_shape), plane, weight)
        weight, count = (each.to(getattr(torch, dtype or self.dtype)) for each in (weight, count))
        return functools.partial(recipes.fold, problem=self.problem, weight=weight, count=count)

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        (matrix,) = inputs
        exact = self.rival("float32")(matrix.float())
        return exact.to(matrix.dtype), 4 * torch.finfo(matrix.dtype).eps


def function_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    name, (batch, channels, *size) = workload["name"], workload["shape"]
    options = {
        "kernel_size": workload["kernel"],
        "dilation": 1,
        "padding": workload.get("padding", 0),
        "stride": workload["stride"],
        "padding_mode": workload.get("padding_mode", "zeros"),
        "layout": workload.get("layout", "columns"),
    }
    problem = unfold_problem(workload["shape"], parse_geometry(len(size), **options))
    stored, view = problem.image_shape, Case.view
    if workload.get("channels_last"):
        stored, view = (batch, *size, channels), lambda tensor: tensor.movedim(-1, 1)
    yield UnfoldCase("unfold", name, dtype, stored, (problem,), view, options=options)
    shape, stitched = problem.matrix_shape, workload.get("stitched", False)
    yield FoldCase("fold", name, dtype, shape, (problem,), options=options, stitched=stitched)
