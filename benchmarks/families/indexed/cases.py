"""Cases that read, write or add to a table by an index."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.case import Case, Function, Inputs

READS = "gather", "index_select", "index"
ORDERED = ", ordered"

_BY_ELEMENT = "gather", "scatter", "scatter_add", "scatter_reduce"
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class IndexedCase(Case):
    """The tensor is the table, and `arguments` are a dim and how many indices choose along it.

    Its inputs are the table, the index and, unless it reads, the source.
    """

    adds: bool = False
    draw: str = "uniform"  # or sorted, skewed or equal
    own_indices: bool = False  # each element has its own, instead of a vector that is expanded
    shared_dims: int = 0  # but not along so many of the first dims
    is_transposed: bool = False  # the source, in its last two dims
    reduce: str = ""  # in which the table's own elements have no part

    def make_inputs(self, device: str = "cuda") -> Inputs:
        (table,), (dim, count) = super().make_inputs(device), self.arguments
        shape = [count if at == dim else size for at, size in enumerate(table.shape)]
        owns = [self.own_indices and at >= self.shared_dims for at in range(len(shape))]
        stored = [size if at == dim or owns[at] else 1 for at, size in enumerate(shape)]
        index = self._indices(stored, table.shape[dim], device)
        index = index.sort(dim).values if self.draw == "sorted" else index
        index = index.expand(shape) if self.op in _BY_ELEMENT else index.flatten()
        if self.op in READS:
            return table, index
        source = table.new_empty(shape).normal_()
        return table, index, source.mT.contiguous().mT if self.is_transposed else source

    def _indices(self, shape: list[int], extent: int, device: str) -> torch.Tensor:
        dim, count = self.arguments
        if self.draw == "skewed":
            return skewed(extent, shape, device)
        if self.draw == "equal":
            return torch.full(shape, extent // 2, device=device)
        if self.adds or self.reduce or self.op in READS:
            return torch.randint(extent, shape, device=device)
        # No two writes to one element, or there would be no one right result.
        others = [1 if at == dim else size for at, size in enumerate(shape)]
        along = [count if at == dim else 1 for at in range(len(shape))]
        shifts = torch.randint(extent, others, device=device)
        return (torch.randperm(extent, device=device)[:count].view(along) + shifts) % extent

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        (table, index, *source), dim = inputs, self.arguments[0]
        last: dict[str, list[Any]]
        last = {"gather": [False], "index_add": [1], "index_put": [self.adds, False]}
        last |= {self.op: [self.reduce, False]} if self.reduce else {}
        subscript: list[torch.Tensor | None] = [*[None] * dim, index]
        chosen = [subscript] if self.op in ("index", "index_put") else [dim, index]
        return table, *chosen, *source, *last.get(self.op, [])

    def function(self) -> Function:
        dim, adds = self.arguments[0], self.adds
        before, method = (slice(None),) * dim, self.op + "_" * self.in_place
        if self.op == "index":
            return lambda table, index: table[(*before, index)]
        if self.op == "index_put":
            put = torch.ops.aten.index_put_.default  # the method cannot skip dims
            return lambda table, index, source: put(table, [*[None] * dim, index], source, adds)
        function: Function = getattr(torch.Tensor, method)
        if reduce := self.reduce:
            return lambda table, *rest: function(table, dim, *rest, reduce, include_self=False)
        return lambda table, *rest: function(table, dim, *rest)

    def limits(self, inputs: Inputs, result: torch.Tensor) -> dict[str, int]:
        """A chosen row counts once, however often it is chosen, or twice if it is added to.

        Memory comes in sectors, so `limit` counts whole ones. `elements` is for where that matters.
        """
        (table, index, *source), dim = inputs, self.arguments[0]
        streamed = index.untyped_storage().nbytes() + (source[0] if source else result).nbytes
        if not self.in_place and source:
            return {"limit": streamed + 2 * table.nbytes}
        if self.own_indices:
            marks = torch.zeros_like(table, dtype=torch.bool).scatter_(dim, index, True)
            return {"limit": streamed + int(marks.sum()) * table.itemsize * (1 + self.adds)}
        chosen = index.as_strided((self.arguments[1],), (1,))
        row_bytes = table.stride(dim) * table.itemsize
        passes = math.prod(table.shape[:dim]) * (1 + self.adds)

        def total(unit: int) -> int:
            return streamed + passes * unit * len((chosen * row_bytes // unit).unique())

        if row_bytes >= _SECTOR_BYTES:
            return {"limit": total(row_bytes)}
        return {"limit": total(_SECTOR_BYTES), "elements": total(row_bytes)}

    def expected(self, inputs: Inputs) -> tuple[torch.Tensor, float]:
        """A sum may be about as far from the one in float64 as ATen's is."""
        native, _ = super().expected(inputs)
        if not self.adds and self.reduce != "mean":
            return native, 0
        table, index, source = inputs
        exact = self.function()(table.double(), index, source.double())
        error = float((native - exact).norm() / exact.norm())
        return exact, 1.25 * error + torch.finfo(table.dtype).eps


def skewed(extent: int, shape: list[int], device: str) -> torch.Tensor:
    """The first few are very common, as words are in text."""
    return torch.pow(extent, torch.rand(shape, device=device).double()).long() - 1


def indexed_case(
    op: str, name: str, dtype: str, shape: list[int], dim: int, count: int, **options: Any
) -> IndexedCase:
    """Unless `options` say otherwise, a write is in place."""
    defaults: dict[str, Any] = {"in_place": op not in READS, "adds": op.endswith("add")}
    defaults |= {"reduce": "amax"} if op.endswith("reduce") else {}
    return IndexedCase(op, name, dtype, tuple(shape), (dim, count), **defaults | options)


def indexed_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    """Its own ops, and where it adds, the ordered sums."""
    name, options = workload["name"], workload.get("options", {})
    problem = dtype, workload["table"], workload["dim"], workload["indices"]
    for op, _, reduce in (each.partition(" ") for each in workload["ops"]):
        yield indexed_case(op, f"{name} {reduce}".strip(), *problem, reduce=reduce, **options)
        if op.endswith("add") and "index_add" in workload["ops"]:
            yield indexed_case(op, name + ORDERED, *problem, deterministic=True, **options)
    if "index_add" in workload["ops"]:
        yield indexed_case("index_put", name + ORDERED, *problem, adds=True, **options)
