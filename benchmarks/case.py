"""A call that can be timed."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from torch_tritonops.dispatch.blocks import Scope
from torch_tritonops.dispatch.gate.binding import AWAITING_ADMISSION
from torch_tritonops.dispatch.report import Report
from torch_tritonops.families import OPS

from .timing import enable_waiting

Inputs = tuple[torch.Tensor, ...]
Function = Callable[..., torch.Tensor]

_FUNCTIONS: dict[str, Function] = {
    "im2col": torch.nn.functional.unfold,
    "col2im": torch.nn.functional.fold,
    "unsqueeze_copy": torch.unsqueeze_copy,
    "roll": torch.roll,
    "flip": torch.flip,
    "constant_pad_nd": torch.constant_pad_nd,
    "tril": torch.tril,
    "triu": torch.triu,
    "slice_backward": torch.ops.aten.slice_backward.default,
    "select_backward": torch.ops.aten.select_backward.default,
    "unfold_backward": torch.ops.aten.unfold_backward.default,
}


@dataclass(frozen=True)
class Case:
    """`op` called on a random tensor of `shape`, seen through `view`, and then `arguments`."""

    op: str
    workload: str
    dtype: str
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    view: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor
    in_place: bool = False
    deterministic: bool = False
    waits: bool = False  # for the GPU, so that no graph can hold it

    @property
    def name(self) -> str:
        return f"{self.op}/{self.workload}/{self.dtype}"

    def make_inputs(self, device: str = "cuda") -> Inputs:
        return (self.view(self.random(self.shape, device)),)

    def random(self, shape: tuple[int, ...], device: str) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=getattr(torch, self.dtype), device=device)
        return tensor.normal_() if tensor.is_floating_point() else tensor.random_(255)

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        return *inputs, *self.arguments

    def function(self) -> Function:
        """What a user would write, as a function of the inputs."""
        function, arguments = _FUNCTIONS[self.op], self.arguments
        return lambda tensor: function(tensor, *arguments)

    def rival(self) -> Function:
        """The same without this package."""
        return self.function()

    def call(self, device: str = "cuda") -> Callable[[], torch.Tensor]:
        """The function, on inputs that are made now."""
        return functools.partial(self.function(), *self.make_inputs(device))

    def limits(self, inputs: Inputs, result: torch.Tensor) -> dict[str, int]:
        """The bytes that must be read and written, under the name of their contender."""
        return {"limit": sum(map(distinct_bytes, inputs)) + result.nbytes}

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        """The right result and the relative error to allow. No override may be on."""
        return self.result(self.function(), inputs), 0

    def result(self, function: Function, inputs: Inputs) -> torch.Tensor:
        """It leaves the inputs as they were."""
        return function(inputs[0].clone(), *inputs[1:]) if self.in_place else function(*inputs)

    @contextmanager
    def mode(self) -> Iterator[None]:
        torch._C._set_deterministic_algorithms(self.deterministic)
        try:
            yield
        finally:
            torch._C._set_deterministic_algorithms(False)

    def enabled(self, force: bool = False) -> Scope:
        """Return the mode that takes its call. A sum by an index may be in an order of its own."""
        reordered = "index_put", "cumsum", "cumprod", "amax", "amin"
        is_reordered = self.deterministic or self.op in reordered
        mode = OPS[self.op].mode if self.op in OPS else "default"
        return enable_waiting(mode="max" if is_reordered else mode, force=force)

    def check_accelerated(self, report: Report) -> None:
        if report[self.op].declined or not report[self.op].accelerated:
            raise RuntimeError(f"{self.name} did not run our kernel:\n{report}")

    def settle(self, call: Callable[[], object]) -> bool:
        """Call until the gate has planned it. Returns whether it is then declined."""
        for _ in range(300):
            with self.enabled() as report:
                call()
            if not AWAITING_ADMISSION & report[self.op].declined.keys():
                break
        return bool(report[self.op].declined)


def permuted(
    order: tuple[int, ...], expanded: list[int] | None = None
) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.permute(order).expand(expanded or [-1] * len(order))


def distinct_bytes(tensor: torch.Tensor) -> int:
    """Neither what a broadcast repeats nor what a slice skips, even within a sector."""
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return math.prod(sizes) * tensor.itemsize
