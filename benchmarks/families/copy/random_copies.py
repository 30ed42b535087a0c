"""Copies that no rule was written for: random permutations, slices and broadcasts."""

import functools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

import torch_tritonops as tto
from benchmarks.case import Case
from benchmarks.families.copy.cases import CopyCase
from benchmarks.measure import limit_for
from benchmarks.timing import device_microseconds, without_overrides
from torch_tritonops.dispatch import routes
from torch_tritonops.runtime import loader

_SMALLEST_BYTES = 16 * 2**20
_DTYPES = "float32", "bfloat16", "uint8", "float64"


@dataclass(frozen=True)
class _View:
    slices: tuple[slice, ...]
    expanded: tuple[int, ...]
    order: tuple[int, ...]

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[self.slices].expand(self.expanded).permute(self.order)


def measure_random_copies() -> dict[str, Any]:
    routes.choose().forget_plans()
    with mock.patch.dict(loader._loaded, clear=True):
        cases = {case.name: _measure(case) for case in random_cases()}
        return {"compiles": len(loader._loaded), "cases": cases}


def _measure(case: Case) -> dict[str, float]:
    (tensor,) = inputs = case.make_inputs()
    call = functools.partial(case.function(), tensor)
    with without_overrides():
        expected = call()
        times = device_microseconds({"aten": call}, rounds=3)
    torch.full_like(expected, 255)  # poisons the block that is recycled next
    with tto.enable() as report:
        result = call()
    case.check_accelerated(report)
    if not result.view(torch.uint8).equal(expected.view(torch.uint8)):
        raise RuntimeError(f"{case.name} is wrong")
    limit = limit_for(case.limits(inputs, expected)["limit"])
    with tto.enable():
        return times | device_microseconds({"limit": limit, "ours": call}, rounds=3)


def random_cases(count: int = 300, seed: int = 0) -> Iterator[Case]:
    """A third each are permuted, sliced and broadcast. Half of the last two are permuted too."""
    chance = random.Random(seed)
    for number in range(count):
        kind, rank = ("permuted", "sliced", "broadcast")[number % 3], chance.randint(2, 7)
        (dtype,) = chance.choices(_DTYPES, weights=(3, 3, 2, 1))
        sizes = _sizes(chance, rank, _SMALLEST_BYTES // getattr(torch, dtype).itemsize)
        stored, slices, order = list(sizes), [slice(None)] * rank, list(range(rank))
        for dim in chance.sample(range(1, rank), min(chance.randint(1, 2), rank - 1)):
            if kind == "sliced":
                start, step = chance.choice((0, 0, 1, 3, 8)), chance.choice((1, 1, 1, 2))
                slices[dim] = slice(start, start + step * sizes[dim], step)
                stored[dim] = start + step * sizes[dim] + chance.choice((1, 2, 8))
        if kind == "broadcast":
            stored[chance.randrange(rank)] = 1
        if kind == "permuted" or chance.random() < 0.5:
            while order == sorted(order):
                chance.shuffle(order)
        view = _View(tuple(slices), tuple(sizes), tuple(order))
        yield CopyCase("copy_", f"{number} {kind}", dtype, tuple(stored), (dtype,), view)


def _sizes(chance: random.Random, rank: int, fewest: int) -> list[int]:
    """Up to four times `fewest` elements. A dim in three is a power of two; the rest are any."""
    while True:
        shares = [chance.uniform(0.2, 1) for _ in range(rank)]
        bits = [math.log2(2 * fewest) * share / sum(shares) for share in shares]
        sizes = [2 ** round(each) if chance.random() < 1 / 3 else round(2**each) for each in bits]
        if min(sizes) > 1 and fewest <= math.prod(sizes) <= 4 * fewest:
            return sizes
