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
from ...runtime.runner import address_of, run
from ..planning import OVERLAP, PLAN_CACHE_SIZE, plan_call
from ..setting import Setting

_is_deterministic = torch._C._get_deterministic_algorithms


@dataclass
class Prepared:
    plan: Plan
    like: Operand  # the output's dtype and device
    spans: list[int]  # the bytes that each slot reaches, if the call writes one of them
    kernels: list[Kernel] | None = None  # None until all are loaded, so that none runs alone

    def run(self, addresses: list[int], out: torch.Tensor | None) -> torch.Tensor:
        assert self.kernels is not None
        if out is None:
            out = backend.allocate(self.plan, self.like.dtype, self.like.device)
            addresses.append(out.data_ptr())
        run(self.plan, self.kernels, addresses, self.like.device)
        return out

    def overlaps(self, addresses: list[int], written: int) -> bool:
        reaches = [(at, at + span) for at, span in zip(addresses, self.spans, strict=True)]
        start, end = reaches.pop(written)
        return any(max(start, other) < min(end, other_end) for other, other_end in reaches)


def prepare(
    op: Op, setting: Setting, arguments: Sequence[Any], written: int | None
) -> tuple[Prepared, list[int]] | str:
    """A plan that is ready to run and the tensors' addresses, or the reason to decline.

    `written` is the argument that holds the result: 0 in place, or -1 for `out`.
    """
    if written is not None:
        # This gives a copy-on-write tensor memory of its own, before any address is compared.
        arguments[written].data_ptr()
    addresses: list[int] = []
    keys = [each if type(each) is int else _key(each, addresses) for each in arguments]
    prepared = look_up(op, setting.force, _is_deterministic(), written, *keys)
    if isinstance(prepared, str):
        return prepared
    if prepared.kernels is None:
        device = prepared.like.device
        try:
            prepared.kernels = [
                load(launch.variant, device, setting.compile, by_driver=False)
                for launch in prepared.plan.launches
            ]
        except Decline as decline:
            return str(decline)
    if written is not None and prepared.overlaps(addresses, written):
        return OVERLAP
    return prepared, addresses


@functools.lru_cache(PLAN_CACHE_SIZE)
def look_up(
    op: Op, force: bool, deterministic: bool, written: int | None, *keys: Any
) -> Prepared | str:
    operands: list[Operand] = []
    arguments = tuple([_argument(key, operands) for key in keys])
    out = None if written is None else operands[written]
    plan = plan_call(op, force, deterministic, arguments[: -1 if written else None], operands, out)
    if isinstance(plan, str):
        return plan
    spans = [] if out is None else [operand.layout.span for operand in operands]
    return Prepared(plan, operands[plan.like], spans)


def _key(argument: Any, addresses: list[int]) -> Any:
    """An int is its own key. Any other starts with its kind, so that 1, 1.0 and True differ."""
    kind = type(argument)
    if kind is list:
        return list, *[each if type(each) is int else _key(each, addresses) for each in argument]
    if not isinstance(argument, torch.Tensor):
        return kind, argument, repr(argument)  # 0.0 and -0.0 are equal too
    addresses.append(address := address_of(argument))
    lazy = not address or argument.is_neg() or argument.is_conj()
    layout = argument.shape, argument.stride()
    return Operand, *layout, argument.dtype, argument.device, address % VECTOR_BYTES, lazy


def _argument(key: Any, operands: list[Operand]) -> Any:
    if type(key) is int:
        return key
    kind, *fields = key
    if kind is list:
        return tuple([_argument(each, operands) for each in fields])
    if kind is not Operand:
        return fields[0]
    operands.append(Operand.of(*fields))
    return operands[-1]
