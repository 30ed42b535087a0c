"""Copies of random views."""

import random
from collections.abc import Iterator

import torch

from benchmarks.case import Case
from benchmarks.families.copy.cases import CopyCase
from benchmarks.layouts import KINDS, SMALLEST_BYTES, random_sizes, random_view

_DTYPES = "float32", "bfloat16", "uint8", "float64"


def random_cases(count: int = 300, seed: int = 0) -> Iterator[Case]:
    """A third each are permuted, sliced and broadcast."""
    chance = random.Random(seed)
    for number in range(count):
        kind, rank = KINDS[number % 3], chance.randint(2, 7)
        (dtype,) = chance.choices(_DTYPES, weights=(3, 3, 2, 1))
        sizes = random_sizes(chance, rank, SMALLEST_BYTES // getattr(torch, dtype).itemsize)
        view = random_view(chance, kind, sizes)
        yield CopyCase("copy_", f"{number} {kind}", dtype, view.stored, (dtype,), view)
