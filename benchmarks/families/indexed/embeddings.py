"""Cases for the gradient of an embedding."""

from typing import Any

import torch

from benchmarks.case import Case, Function, Inputs

from .cases import skewed


class EmbeddingCase(Case):
    """The tensor is the output's gradient. Its arguments are the table's rows, and how they are
    drawn: skewed or equal."""

    def make_inputs(self, device: str = "cuda") -> Inputs:
        rows, draw = self.arguments
        index = skewed(rows, list(self.shape[:-1]), device)
        return *super().make_inputs(device), index if draw == "skewed" else index * 0

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        return *inputs, self.arguments[0], -1, False

    def function(self) -> Function:
        backward = torch.ops.aten.embedding_dense_backward.default
        return lambda *inputs: backward(*self.aten_arguments(inputs))

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        gradient, index = inputs
        return self.function()(gradient.double(), index), 4 * torch.finfo(gradient.dtype).eps


def embedding_case(workload: dict[str, Any], dtype: str) -> Case:
    (rows, width), op = workload["table"], "embedding_dense_backward"
    shape = *workload["indices"], width
    return EmbeddingCase(op, workload["name"], dtype, shape, (rows, workload["draw"]))
