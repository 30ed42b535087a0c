"""One call of an op: its key, its cached plan, and the checks that no key can hold."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...layout import VECTOR_BYTES
from ...ops.record import Op, Operand
from ...plans.plan import Decline, Plan
from ...runtime import backend
from ...runtime.loader import Kernel, load
from ..planning import OVERLAP, PLAN_CACHE_SIZE, plan_call
from ..setting import Setting

_storage_address = torch._C._data_address  # type: ignore[attr-defined]
_is_deterministic = torch._C._get_deterministic_algorithms

# The arguments of `Operand.of`. Every call builds its key, and a plain tuple is the quickest.
_Fields = tuple[Any, ...]


@dataclass
class Prepared:
    plan: Plan
    arguments: tuple[Any, ...]
    first: Operand
    spans: list[int]  # the bytes that each input reaches, if there is an `out` to overlap
    kernels: list[Kernel] | None = None  # None until all are loaded, so that none runs alone

    def run(self, addresses: list[int], out: torch.Tensor | None) -> torch.Tensor:
        assert self.kernels is not None
        if out is None:
            out = backend.allocate(self.plan, self.first.dtype, self.first.device)
            addresses = [*addresses, out.data_ptr()]
        for kernel, launch in zip(self.kernels, self.plan.launches, strict=True):
            arguments = list(kernel.arrange(launch.values))
            for at in kernel.pointers:
                arguments[at] = addresses[arguments[at]]
            kernel.launcher(launch.programs, arguments)  # type: ignore[operator]
        return out


def prepare(
    op: Op, setting: Setting, arguments: Sequence[Any], out: torch.Tensor | None
) -> tuple[Prepared, list[int]] | str:
    """A plan that is ready to run and the tensors' addresses, or the reason to decline."""
    # `data_ptr` gives a copy-on-write `out` memory of its own, so it comes before any comparison.
    start = 0 if out is None else out.data_ptr()
    tensors, addresses, others = [], [], []
    for argument in arguments:
        if type(argument) is list:
            others.append(tuple(argument))
        elif isinstance(argument, torch.Tensor):
            # Unlike `data_ptr`, this does not make a copy-on-write tensor copy itself.
            base = _storage_address(argument)
            address = base and base + argument.storage_offset() * argument.itemsize
            addresses.append(address)
            tensors.append(_describe(argument, address))
        else:
            others.append(argument)

    target = None if out is None else _describe(out, start)
    prepared = look_up(op, setting.force, _is_deterministic(), target, tuple(tensors), *others)
    if isinstance(prepared, str):
        return prepared
    if prepared.kernels is None:
        device = prepared.first.device
        try:
            prepared.kernels = [
                load(launch.variant, device, setting.compile, by_driver=False)
                for launch in prepared.plan.launches
            ]
        except Decline as decline:
            return str(decline)
    if out is not None:
        for address, span in zip(addresses, prepared.spans, strict=True):
            if max(address, start) < min(address + span, start + out.nbytes):
                return OVERLAP
        addresses.append(start)
    return prepared, addresses


@functools.lru_cache(PLAN_CACHE_SIZE)
def look_up(
    op: Op,
    force: bool,
    deterministic: bool,
    target: _Fields | None,
    tensors: tuple[_Fields, ...],
    *others: Any,
) -> Prepared | str:
    inputs = [Operand.of(*fields) for fields in tensors]
    out = None if target is None else Operand.of(*target)
    arguments, operands = (*inputs, *others), inputs if out is None else [*inputs, out]
    plan = plan_call(op, force, deterministic, arguments, operands, out)
    if isinstance(plan, str):
        return plan
    spans = [] if out is None else [operand.layout.span for operand in inputs]
    return Prepared(plan, arguments, inputs[0], spans)


def _describe(tensor: torch.Tensor, address: int) -> _Fields:
    lazy = not address or tensor.is_neg() or tensor.is_conj()
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, address % VECTOR_BYTES, lazy
