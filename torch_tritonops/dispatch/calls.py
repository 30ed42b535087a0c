"""One call of an op: its key, its cached plan, and the checks that no key can hold."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..layout import VECTOR_BYTES
from ..ops.record import Op, Operand
from ..plans.plan import Decline, Plan, Request
from ..runtime import INTERPRETED, backend

PLAN_CACHE_SIZE = 4096

_log = logging.getLogger("torch_tritonops")
_storage_address = torch._C._data_address  # type: ignore[attr-defined]

# An `Operand`'s. Every call builds its key, and a plain tuple is the quickest to build.
_Fields = tuple[Any, ...]


class _Prepared(NamedTuple):
    run: Callable[[list[int], torch.Tensor | None], torch.Tensor]
    spans: tuple[int, ...]  # the bytes that each input reaches


def accelerate(
    op: Op, force: bool, arguments: Sequence[Any], out: torch.Tensor | None
) -> torch.Tensor | str:
    """The result, or the reason to decline, in which case nothing was written."""
    # `data_ptr` gives a copy-on-write `out` memory of its own, so it comes before any comparison.
    target = None if out is None else _describe(out, out.data_ptr())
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

    prepared = prepare(op, force, target, tuple(tensors), *others)
    if isinstance(prepared, str):
        return prepared
    run, spans = prepared
    if out is not None:
        start = out.data_ptr()
        for address, span in zip(addresses, spans, strict=True):
            if max(address, start) < min(address + span, start + out.nbytes):
                return "out overlaps an input"
    return run(addresses, out)


@functools.lru_cache(PLAN_CACHE_SIZE)
def prepare(
    op: Op, force: bool, target: _Fields | None, tensors: tuple[_Fields, ...], *others: Any
) -> _Prepared | str:
    inputs = [Operand(*fields) for fields in tensors]
    out, first = None if target is None else Operand(*target), inputs[0]
    try:
        if out is not None and (out.dtype, out.device) != (first.dtype, first.device):
            raise Decline("out has another dtype or device")
        if first.dtype not in op.dtypes:
            raise Decline(f"{first.dtype} is not supported")
        backend.check_device(first.device)
        for operand in inputs if out is None else [*inputs, out]:
            _check_memory(operand)
        request = Request(force, INTERPRETED, VECTOR_BYTES if out is None else out.layout.alignment)
        plan = op.lower(request, *inputs, *others)
        if out is not None:
            _check_out(out, plan)
        run = backend.bind(plan, first.dtype, first.device)
    except Decline as decline:
        _log.debug("declined %s%s: %s", op.name, (*inputs, *others), decline)
        return str(decline)
    _log.debug("new plan for %s%s", op.name, (*inputs, *others))
    return _Prepared(run, tuple(operand.layout.span for operand in inputs))


def _describe(tensor: torch.Tensor, address: int) -> _Fields:
    lazy = not address or tensor.is_neg() or tensor.is_conj()
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, address % VECTOR_BYTES, lazy


def _check_memory(operand: Operand) -> None:
    if operand.lazy and 0 not in operand.sizes:
        raise Decline("a tensor's values are not in its memory")


def _check_out(out: Operand, plan: Plan) -> None:
    if out.sizes != plan.sizes:
        raise Decline("out has to be resized")
    if not out.layout.is_contiguous:
        raise Decline("out is not contiguous")
