"""Hundreds of random calls: whether each is right, its speed, and the compiles that all take."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from tqdm import tqdm

import torch_tritonops as tto
from torch_tritonops.dispatch import routes
from torch_tritonops.families import OPS
from torch_tritonops.runtime import loader

from . import assorted
from .case import Case, Inputs
from .families.copy import random_copies
from .families.elementwise import random_expressions
from .families.indexed import random_indexing
from .families.indexed.cases import IndexedCase
from .families.reduce import along_a_dim, random_reductions
from .families.reduce.accuracy import errors_of
from .families.reduce.reduce_case import ReduceCase
from .families.resample import random_resamplings
from .families.resample.cases import ResampleCase
from .families.resample.checking import check_results
from .families.windows import random_geometries
from .measure import check, check_ours, limit_for
from .timing import device_microseconds, enable_waiting, without_overrides

GENERATORS: dict[str, Callable[[], Iterator[Case]]] = {
    "random": random_copies.random_cases,
    "random_elementwise": random_expressions.random_cases,
    "random_functions": random_expressions.random_function_cases,
    "random_reductions": random_reductions.random_cases,
    "random_along_a_dim": along_a_dim.measured_cases,
    "random_assorted": assorted.measured_cases,
    "random_resamplings": random_resamplings.random_cases,
    "random_windows": random_geometries.random_cases,
    "random_indexed": random_indexing.random_cases,
}

SHARDS = 16


def warm_shard(part: str, shard: str) -> None:
    for case in list(GENERATORS[part]())[int(shard) :: SHARDS]:
        call = case.call()
        with case.enabled(force=isinstance(case, ResampleCase | IndexedCase)):  # or it may wait
            call()


def measure_random(part: str) -> Iterator[dict[str, Any]]:
    """The figures so far, after each call, so that a failure loses none of those before it."""
    routes.choose().forget_plans()
    cases = {}
    with mock.patch.dict(loader._loaded, clear=True):
        for case in tqdm(list(GENERATORS[part]()), part):
            cases[case.name] = _measure_function(case) if case.op not in OPS else _measure(case)
            yield {"compiles": len(loader._loaded), "cases": cases}


def is_whole(part: str, figures: dict[str, Any]) -> bool:
    return all(case.name in figures["cases"] for case in GENERATORS[part]())


def _measure(case: Case) -> dict[str, Any]:
    inputs, function = case.make_inputs(), case.function()
    with without_overrides():
        expected = case.result(function, inputs)
    figures: dict[str, Any] = {}
    if isinstance(case, ReduceCase):
        figures["errors"] = errors_of(case, inputs)
    elif isinstance(case, ResampleCase):
        check_results(case, inputs)
    elif isinstance(case, IndexedCase):
        with without_overrides():
            exact, tolerance = case.expected(inputs)
        check_ours(case, inputs, exact, 2 * tolerance)  # a few crowded sums vary from run to run
    else:
        _check_bits(case, inputs, expected)
    with without_overrides():
        figures |= device_microseconds({"aten": functools.partial(function, *inputs)}, rounds=3)
        limits = case.limits(inputs, expected)
        limit = limit_for(limits.get("elements", limits["limit"]))
    # Afresh, since a division in place has made its operand slow to divide.
    is_spent = case.in_place and OPS[case.op].is_elementwise
    call = case.call() if is_spent else functools.partial(function, *inputs)
    declined = case.settle(call)
    with enable_waiting(include=case.op, mode="max"):
        figures |= device_microseconds({"limit": limit, "ours": call}, rounds=3)
    return figures | {"declined": True} if declined else figures


def _measure_function(case: Case) -> dict[str, Any]:
    inputs, function = case.make_inputs(), case.function()
    with case.mode(), without_overrides():
        expected, tolerance = case.expected(inputs)
        check(case, function, inputs, expected, tolerance)
        limit = limit_for(case.limits(inputs, expected)["limit"])
        return device_microseconds({"limit": limit, "ours": lambda: function(*inputs)}, rounds=3)


def _check_bits(case: Case, inputs: Inputs, expected: torch.Tensor) -> None:
    function = case.function()
    force = OPS[case.op].is_elementwise  # any other op must take the call of its own accord
    if not force:
        case.settle(functools.partial(case.result, function, inputs))
    torch.full_like(expected, 99)  # poisons the block that is recycled next
    with tto.disable() as report:
        result = case.result(
            enable_waiting(include=case.op, force=force, mode="max")(function), inputs
        )
    case.check_accelerated(report)
    with without_overrides():
        if result.stride() != expected.stride() or not _bits(result).equal(_bits(expected)):
            raise RuntimeError(f"{case.name} is wrong")


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(torch.uint8)
