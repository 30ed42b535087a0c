"""Each filter as one custom op, with its rules for fake tensors, vmap and autocast."""

import functools
from typing import Any

import torch

from ...plans.filtering import BIAS, IMAGE, OUTPUT, WEIGHT
from ..library import LIBRARY, Overload, define
from .calls import CONVOLUTION, DYNAMIC_FILTER, SCHEMA, Call, Family
from .execution import execute
from .problems import check_alike

Tensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]


def autocast(tensors: Tensors) -> Tensors:
    """As for `F.conv2d`: to the lower precision, apart from float64."""
    device = tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)

    def lowered(tensor: Any) -> Any:
        is_kept = tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64
        return tensor if is_kept else tensor.to(dtype)

    return lowered(tensors[0]), lowered(tensors[1]), lowered(tensors[2])


def _run(family: Family, first: Any, second: Any, bias: Any, *fields: Any) -> torch.Tensor:
    return execute(first, second, bias, Call.of(family, fields))


def _fake(family: Family, first: Any, second: Any, bias: Any, *fields: Any) -> Any:
    check_alike(first, second, bias)
    call = Call.of(family, fields)
    filter = call.describe(first.shape, second.shape, None if bias is None else bias.shape)
    return first.new_empty_strided(*call.result(filter))


def _under_autocast(op: Overload, first: Any, second: Any, bias: Any, *fields: Any) -> Any:
    """For a graph that was traced without autocast."""
    tensors = autocast((first, second, bias))
    with torch.autocast(first.device.type, enabled=False):
        return op(*tensors, *fields)


def _vmap(family: Family, info: Any, mapped: Any, *arguments: Any) -> tuple[torch.Tensor, int]:
    """The mapped dim joins the batch if it can. Else each sample is a call."""
    op, call, samples = OPS[family.name], Call.of(family, arguments[3:]), info.batch_size
    roles = [role for role in (IMAGE, WEIGHT, OUTPUT, BIAS) if role != call.wanted]
    operands = list(zip(arguments[:3], mapped[:3], roles, strict=True))
    if call.wanted not in family.batched or any(
        dim is not None and role not in family.batched for _, dim, role in operands
    ):
        by_sample = [[t] * samples if dim is None else t.unbind(dim) for t, dim, _ in operands]
        return torch.stack([op(*each, *call.fields()) for each in zip(*by_sample, strict=True)]), 0

    def joined(tensor: Any, dim: int | None, role: int) -> Any:
        if role not in family.batched:
            return tensor
        tensor = tensor.expand(samples, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        return tensor.flatten(0, 1)

    shape = [samples * size for size in call.shape[:1]] + list(call.shape[1:])
    result = op(*[joined(*each) for each in operands], *call._replace(shape=shape).fields())
    return result.unflatten(0, (samples, result.size(0) // samples)), 0


def _define(family: Family) -> Overload:
    op = define(
        family.name + SCHEMA, functools.partial(_run, family), functools.partial(_fake, family)
    )
    torch.library.register_vmap(op, functools.partial(_vmap, family), lib=LIBRARY)
    for key in "AutocastCPU", "AutocastCUDA":
        LIBRARY.impl(op, functools.partial(_under_autocast, op), key)
    return op


OPS = {family.name: _define(family) for family in (CONVOLUTION, DYNAMIC_FILTER)}
