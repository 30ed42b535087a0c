"""Cases that read or write a tensor by several indices, or by a mask."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.case import Case, Function, Inputs

from .embeddings import EmbeddingCase


class _Subscripted(Case):
    """Its first argument is the dims at which the inputs after the tensor stand as subscripts.

    A write has its values as the last input.
    """

    def make_inputs(self, device: str = "cuda") -> Inputs:
        (table,), (indices, shape) = super().make_inputs(device), self.chosen(device)
        return table, *indices, *([self.random(shape, device)] if self.in_place else [])

    def chosen(self, device: str) -> tuple[Inputs, tuple[int, ...]]:
        """The subscripts, and the shape of what they choose."""
        raise NotImplementedError

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        (table, *rest), dims = inputs, self.arguments[0]
        if self.op == "masked_select":
            return inputs
        given = dict(zip(dims, rest, strict=False))
        subscripts = [given.get(dim) for dim in range(dims[-1] + 1)]
        return (table, subscripts, rest[-1], False, False) if self.in_place else (table, subscripts)

    def function(self) -> Function:
        if self.op == "masked_select":
            return torch.masked_select
        op = torch.ops.aten.index_put_.default if self.in_place else torch.ops.aten.index.Tensor
        return lambda *inputs: op(*self.aten_arguments(inputs)[:3])

    def limits(self, inputs: Inputs, result: torch.Tensor) -> dict[str, int]:
        """The subscripts, and the chosen elements on either side."""
        indices = inputs[1 : 1 + len(self.arguments[0])]
        chosen = inputs[-1] if self.in_place else result
        return {"limit": sum(each.nbytes for each in indices) + 2 * chosen.nbytes}


class SubscriptCase(_Subscripted):
    """Its second argument is how many distinct places the indices name."""

    def chosen(self, device: str) -> tuple[Inputs, tuple[int, ...]]:
        dims, count = self.arguments
        sizes = [self.shape[dim] for dim in dims]
        places = torch.randperm(math.prod(sizes), device=device)[:count]
        indices = [places // math.prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]
        return tuple(indices), (count, *(x for dim, x in enumerate(self.shape) if dim not in dims))


class MaskCase(_Subscripted):
    """Its other arguments are the dim after the mask's last, and the share of it that is set."""

    def chosen(self, device: str) -> tuple[Inputs, tuple[int, ...]]:
        (start,), stop, share = self.arguments
        covered = self.shape[start:stop]
        count = int(share * math.prod(covered))
        mask = (torch.randperm(math.prod(covered), device=device) < count).view(covered)
        return (mask,), (*self.shape[:start], count, *self.shape[stop:])


def subscript_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    name, shape = workload["name"] + ", several", tuple(workload["table"])
    arguments = tuple(workload["dims"]), workload["indices"]
    for op in "index", "index_put":
        yield SubscriptCase(op, name, dtype, shape, arguments, in_place=op == "index_put")


def mask_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    name, shape = workload["name"] + ", masked", tuple(workload["shape"])
    start, stop = workload["dims"]
    arguments = (start,), stop, workload["share"]
    for op in workload["ops"]:
        yield MaskCase(op, name, dtype, shape, arguments, in_place=op == "index_put", waits=True)


def image_lookups(name: str, dtype: str, shape: list[int]) -> Iterator[Case]:
    """The ops that take no table and dim, on a batch of images."""
    yield MaskCase("masked_select", name, dtype, tuple(shape), ((0,), len(shape), 0.5), waits=True)
    yield EmbeddingCase("embedding_dense_backward", name, dtype, tuple(shape), (shape[2], "skewed"))
