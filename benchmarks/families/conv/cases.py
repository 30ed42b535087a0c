"""Convolutions as cases, for the host's overheads and for the sweep over sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.aten_case import AtenCase, aten_case
from benchmarks.case import Case, Function, Inputs


@dataclass(frozen=True)
class ConvolutionCase(AtenCase):
    def function(self) -> Function:
        op = getattr(torch.ops.aten, self.op).default
        return lambda *inputs: tree_leaves(op(*self.given(inputs)))[0]

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        return self.function()(*[each.double() for each in inputs]), 0.01


def image_convolutions(name: str, dtype: str, shape: Sequence[int]) -> Iterator[Case]:
    """Yield both ops for a 3x3 layer, which is depthwise unless `name` is "dense"."""
    groups = 1 if name == "dense" else shape[1]
    x = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
    weight = x.new_empty(shape[1], shape[1] // groups, 3, 3)
    options = (1, 1), (1, 1), (1, 1), False, (0, 0), groups
    yield aten_case("convolution", name, x, weight, None, *options, kind=ConvolutionCase)
    arguments = x, x, weight, None, *options, (True, True, False)
    yield aten_case("convolution_backward", name, *arguments, kind=ConvolutionCase)
