"""Cases for sums and norms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.aten_case import AtenCase, aten_case
from benchmarks.case import Case, Function, Inputs, distinct_bytes
from torch_tritonops.core.integers import gcd
from torch_tritonops.dispatch.schema import schema_of
from torch_tritonops.families import OPS

from .reference import Results, exact

_EPS = 1e-5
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
        known = {"eps": _EPS, "training": given.get("train", True)} | given | _UNUSED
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
        return result, max(torch.finfo(result.dtype).eps, 1e-5)

    def limits(self, inputs: Inputs, result: Tensor) -> dict[str, int]:
        results = [x for x in tree_leaves(self.function()(*inputs)) if x is not None]
        return {"limit": sum(map(distinct_bytes, (*inputs, *results)))}


def reduce_case(op: str, name: str, *arguments: Any, **options: Any) -> Case:
    return aten_case(op, name, *arguments, kind=ReduceCase, **options)


def _like(x: Tensor, sizes: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(tuple(sizes), dtype=dtype)


def layer_norm_cases(
    name: str, x: Tensor, dy: Tensor, dims: int = 1, parameters: int = 2
) -> Iterator[Case]:
    """And those of an RMS norm. `parameters` counts a weight, and then a bias."""
    shape, saved = x.shape[-dims:], _like(x, (*x.shape[:-dims], *[1] * dims), torch.float32)
    weight, bias = (_like(x, shape) if parameters > at else None for at in range(2))
    mask = True, parameters > 0, parameters > 1
    yield reduce_case("native_layer_norm", name, x, shape, weight, bias, _EPS)
    yield reduce_case(
        "native_layer_norm_backward", name, dy, x, shape, saved, saved, weight, bias, mask
    )
    yield reduce_case("_fused_rms_norm", name, x, shape, weight, _EPS)
    yield reduce_case("_fused_rms_norm_backward", name, dy, x, shape, saved, weight, mask[:2])


def group_norm_cases(
    name: str, x: Tensor, dy: Tensor, groups: int, is_affine: bool = True
) -> Iterator[Case]:
    sizes = *x.shape[:2], math.prod(x.shape[2:]), groups
    vector, saved = _like(x, x.shape[1:2]) if is_affine else None, _like(x, (len(x), groups))
    mask = True, is_affine, is_affine
    yield reduce_case("native_group_norm", name, x, vector, vector, *sizes, _EPS)
    yield reduce_case("native_group_norm_backward", name, dy, x, saved, saved, vector, *sizes, mask)


def batch_norm_cases(
    name: str,
    x: Tensor,
    dy: Tensor,
    is_training: bool = True,
    dtype: torch.dtype = torch.float32,
    is_affine: bool = True,
) -> Iterator[Case]:
    """And those of cuDNN, which takes only some of these calls. `dtype` is the parameters'."""
    running, saved = _like(x, x.shape[1:2], dtype), _like(x, x.shape[1:2], torch.float32)
    weight, mask = running if is_affine else None, (True, is_affine, is_affine)
    forward = x, weight, weight, running, running, is_training, 0.1, _EPS
    vectors = weight, running, running, saved, saved
    yield reduce_case("native_batch_norm", name, *forward)
    yield reduce_case("native_batch_norm_backward", name, dy, x, *vectors, is_training, _EPS, mask)
    yield reduce_case("cudnn_batch_norm", name, *forward)
    reserve = _like(x, (0,), torch.uint8)
    yield reduce_case("cudnn_batch_norm_backward", name, x, dy, *vectors, _EPS, reserve)


def image_reductions(
    name: str, dtype: str, shape: list[int], channels_last: bool = False
) -> Iterator[Case]:
    """A call of each op, as a network of images would make it."""
    x = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
    laid_out = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    yield reduce_case("sum", name, laid_out, (0, 2, 3), False)
    yield reduce_case("mean", name, laid_out, (2, 3), True)
    yield from layer_norm_cases(name, laid_out.movedim(1, 3), laid_out.movedim(1, 3))
    yield from group_norm_cases(name, x, x, gcd(shape[1], 8))
    yield from batch_norm_cases(name, laid_out, laid_out)
