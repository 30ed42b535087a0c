"""A plan bound to a device, ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import triton

from ..plans.plan import Plan
from . import cuda, interpreter

INTERPRETED: bool = triton.knobs.runtime.interpret
"""Fixed at import, when `triton.jit` chose what kind of function each kernel is."""

backend = interpreter if INTERPRETED else cuda


@dataclass(frozen=True)
class Executable:
    plan: Plan
    dtype: torch.dtype
    device: torch.device
    launches: tuple[Callable[[Sequence[int]], None], ...]

    @classmethod
    def load(cls, plan: Plan, dtype: torch.dtype, device: torch.device) -> "Executable":
        """Every kernel is loaded before any runs, so a failure leaves nothing half written."""
        launches = tuple(backend.bind(launch, device) for launch in plan.launches)
        return cls(plan, dtype, device, launches)

    def run(self, inputs: Sequence[int], out: torch.Tensor | None) -> torch.Tensor:
        """`inputs` holds addresses."""
        if out is None:
            out = torch.empty_strided(
                self.plan.sizes, self.plan.strides, dtype=self.dtype, device=self.device
            )
        addresses = (*inputs, out.data_ptr())
        for launch in self.launches:
            launch(addresses)
        return out
