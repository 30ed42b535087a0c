"""A case that is one call of an op that reduces, with all of its results."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.aten_case import AtenCase, aten_case
from benchmarks.case import Case, Function, Inputs, distinct_bytes
from torch_tritonops.dispatch.schema import schema_of
from torch_tritonops.families import OPS

from .reference import Results, exact

EPS = 1e-5
_SAVED = "mean", "rstd", "save_mean", "save_invstd", "save_var"
_UNUSED = {"weight": None, "bias": None, "momentum": 0, "exponential_average_factor": 0}


@dataclass(frozen=True)
class ReduceCase(AtenCase):
    """Its function returns all of ATen's results."""

    def make_inputs(self, device: str = "cuda") -> Inputs:
        inputs = super().make_inputs(device)
        if device != "meta":
            self.make_consistent(inputs)
        return inputs

    def named(self, inputs: Inputs) -> dict[str, Any]:
        names = [each.name for each in schema_of(OPS[self.op].overloads[0]).arguments]
        return dict(zip(names, self.aten_arguments(inputs), strict=True))

    def make_consistent(self, inputs: Inputs) -> None:
        """A variance is positive, and saved statistics are those of the input."""
        given = self.named(inputs)
        if given.get("running_var") is not None:
            given["running_var"].abs_().add_(0.5)
        if not self.op.endswith("_backward"):
            return
        forward = self.op.removesuffix("_backward")
        known = {"eps": EPS, "training": given.get("train", True)} | given | _UNUSED
        results = exact(forward, *(known[each.name] for each in schema_of(forward).arguments))
        saved = [given[name] for name in given if name in _SAVED]
        for statistic, value in zip(saved, results[1:], strict=False):
            statistic.copy_(value)

    def function(self) -> Function:
        name, _, form = OPS[self.op].overloads[0].partition(".")
        op, options = getattr(getattr(torch.ops.aten, name), form or "default"), dict(self.options)
        return lambda *inputs: op(*self.given(inputs), **options)

    def results(self, function: Function, inputs: Inputs) -> Results:
        """As `exact` lists them. It leaves the inputs as they were."""
        names = () if self.op.endswith("_backward") else ("running_mean", "running_var")
        running = [id(each) for name, each in self.named(inputs).items() if name in names]
        copies = tuple(x.clone() if id(x) in running else x for x in inputs)
        updated = [each for name, each in self.named(copies).items() if name in names]
        return [*tree_leaves(function(*copies)), *updated]

    def exact(self, inputs: Inputs) -> Results:
        return exact(self.op, *self.aten_arguments(inputs))

    def result(self, function: Function, inputs: Inputs) -> Tensor:
        """The first that the call wants."""
        return next(each for each in self.results(function, inputs) if each is not None)

    def expected(self, inputs: Inputs) -> tuple[Tensor, float]:
        result = self.result(self.function(), inputs)
        return result, max(torch.finfo(result.dtype).eps, 1e-5) if result.is_floating_point() else 0

    def limits(self, inputs: Inputs, result: Tensor) -> dict[str, int]:
        results = [x for x in tree_leaves(self.function()(*inputs)) if x is not None]
        return {"limit": sum(map(distinct_bytes, (*inputs, *results)))}


def reduce_case(
    op: str, name: str, *arguments: Any, kind: type[ReduceCase] = ReduceCase, **options: Any
) -> Case:
    return aten_case(op, name, *arguments, kind=kind, **options)
