"""Runs a plan from Python. The gate does the same in C++."""

from collections.abc import Sequence

import torch

from ..plans.plan import Plan
from .loader import Kernel

_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def address_of(tensor: torch.Tensor) -> int:
    """0 if it has no memory. Unlike `data_ptr`, this does not make a copy-on-write tensor copy."""
    base: int = _storage_address(tensor)
    return base and base + int(tensor.storage_offset()) * tensor.itemsize


_storage_address = torch._C._data_address  # type: ignore[attr-defined]


def run(plan: Plan, kernels: Sequence[Kernel], addresses: list[int], device: torch.device) -> None:
    """`addresses` are those of the slots up to the scratch, and gain the others."""
    held = [torch.empty(n, dtype=_WORDS[itemsize], device=device) for n, itemsize in plan.scratch]
    addresses += map(torch.Tensor.data_ptr, held)
    for made, (kernel, launch) in enumerate(zip(kernels, plan.launches, strict=True), start=1):
        arguments = list(kernel.arrange(launch.values))
        for at in kernel.pointers:
            arguments[at] = addresses[arguments[at]]
        kernel.launcher(launch.programs, arguments)  # type: ignore[operator]
        if made == plan.sort_after:
            held += held[0].sort(stable=True)
            addresses += map(torch.Tensor.data_ptr, held[-2:])
