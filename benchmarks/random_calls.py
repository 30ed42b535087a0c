"""Hundreds of random calls: whether each is exact, its speed, and the compiles that all take."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

import torch_tritonops as tto
from torch_tritonops.dispatch import routes
from torch_tritonops.families import OPS
from torch_tritonops.runtime import loader

from .case import Case
from .families.copy import random_copies
from .families.elementwise import random_expressions
from .measure import limit_for
from .timing import device_microseconds, without_overrides

GENERATORS: dict[str, Callable[[], Iterator[Case]]] = {
    "random": random_copies.random_cases,
    "random_elementwise": random_expressions.random_cases,
}

SHARDS = 16


def warm_shard(part: str, shard: str) -> None:
    with tto.enable():
        for case in list(GENERATORS[part]())[int(shard) :: SHARDS]:
            case.call()()


def measure_random(part: str) -> dict[str, Any]:
    routes.choose().forget_plans()
    with mock.patch.dict(loader._loaded, clear=True):
        cases = {case.name: _measure(case) for case in GENERATORS[part]()}
        return {"compiles": len(loader._loaded), "cases": cases}


def _measure(case: Case) -> dict[str, float]:
    inputs, function = case.make_inputs(), case.function()
    call: Callable[[], object] = functools.partial(function, *inputs)
    with without_overrides():
        expected = case.result(function, inputs)
    force = OPS[case.op].is_elementwise  # any other op must take the call of its own accord
    if not force:
        case.settle(call)
    torch.full_like(expected, 99)  # poisons the block that is recycled next
    with tto.disable() as report:
        result = case.result(tto.enable(include=case.op, force=force)(function), inputs)
    case.check_accelerated(report)
    with without_overrides():
        if result.stride() != expected.stride() or not _bits(result).equal(_bits(expected)):
            raise RuntimeError(f"{case.name} is wrong")
        times = device_microseconds({"aten": call}, rounds=3)
    call = case.call()  # afresh, since a division in place has made its operand slow to divide
    limit = limit_for(case.limits(inputs, expected)["limit"])
    declined = case.settle(call)
    with tto.enable(include=case.op):
        times |= device_microseconds({"limit": limit, "ours": call}, rounds=3)
    return times | {"declined": True} if declined else times


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(torch.uint8)
