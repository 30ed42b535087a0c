"""Cases that read, write or add to a table by an index."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.case import Case, Function, Inputs

READS = "gather", "index_select", "index"
ORDERED = ", ordered"

_BY_ELEMENT = "gather", "scatter", "scatter_add"
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class IndexedCase(Case):
    """The tensor is the table, and `arguments` are a dim and how many indices choose along it.

    Its inputs are the table, the index and, unless it reads, the source.
    """

    adds: bool = False
    skewed: bool = False
    own_indices: bool = False  # each element has its own, instead of a vector that is expanded

    def make_inputs(self, device: str = "cuda") -> Inputs:
        (table,), (dim, count) = super().make_inputs(device), self.arguments
        shape = [count if at == dim else size for at, size in enumerate(table.shape)]
        stored = [size if at == dim or self.own_indices else 1 for at, size in enumerate(shape)]
        index = self._indices(stored, table.shape[dim], device)
        index = index.expand(shape) if self.op in _BY_ELEMENT else index.flatten()
        return (
            (table, index) if self.op in READS else (table, index, table.new_empty(shape).normal_())
        )

    def _indices(self, shape: list[int], extent: int, device: str) -> torch.Tensor:
        dim, count = self.arguments
        if self.skewed:
            return torch.pow(extent, torch.rand(shape, device=device).double()).long() - 1
        if self.adds or self.op in READS:
            return torch.randint(extent, shape, device=device)
        # No two writes to one element, or there would be no one right result.
        others = [1 if at == dim else size for at, size in enumerate(shape)]
        along = [count if at == dim else 1 for at in range(len(shape))]
        shifts = torch.randint(extent, others, device=device)
        return (torch.randperm(extent, device=device)[:count].view(along) + shifts) % extent

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        (table, index, *source), dim = inputs, self.arguments[0]
        last: dict[str, list[int]]
        last = {"gather": [False], "index_add": [1], "index_put": [self.adds, False]}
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
        return lambda table, *rest: function(table, dim, *rest)

    def limits(self, inputs: Inputs, result: torch.Tensor) -> dict[str, int]:
        """A chosen row counts once, however often it is chosen, or twice if it is added to.

        Memory comes in sectors, so `limit` counts whole ones. `elements` is for where that matters.
        """
        (table, index, *source), dim = inputs, self.arguments[0]
        streamed = index.untyped_storage().nbytes() + (source[0] if source else result).nbytes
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
        if not self.adds:
            return native, 0
        table, index, source = inputs
        exact = self.function()(table.double(), index, source.double())
        error = float((native - exact).norm() / exact.norm())
        return exact, 1.25 * error + torch.finfo(table.dtype).eps


def indexed_case(
    op: str, name: str, dtype: str, shape: list[int], dim: int, count: int, **options: Any
) -> IndexedCase:
    """Unless `options` say otherwise, a write is in place."""
    defaults: dict[str, Any] = {"in_place": op not in READS, "adds": op.endswith("add")}
    return IndexedCase(op, name, dtype, tuple(shape), (dim, count), **defaults | options)


def indexed_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    """Its own ops, and where it adds, the ordered sums."""
    name, skewed = workload["name"], workload.get("skewed", False)
    problem = dtype, workload["table"], workload["dim"], workload["indices"]
    for op in workload["ops"]:
        yield indexed_case(op, name, *problem, skewed=skewed)
        if op.endswith("add"):
            yield indexed_case(op, name + ORDERED, *problem, skewed=skewed, deterministic=True)
    if "index_add" in workload["ops"]:
        yield indexed_case("index_put", name + ORDERED, *problem, skewed=skewed, adds=True)
