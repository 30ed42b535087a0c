"""Random sums and norms: every op, from 1 MB up, with odd and prime sizes and any layouts."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.case import Case
from benchmarks.layouts import KINDS, random_sizes, random_tensor

from .cases import batch_norm_cases, group_norm_cases, layer_norm_cases
from .reduce_case import reduce_case

_DTYPES = torch.float32, torch.bfloat16, torch.float16
_NORMS = "native_layer_norm", "_fused_rms_norm", "native_group_norm", "native_batch_norm"
_TURNS = (
    *("sum", "mean") * 3,
    *(norm + end for norm in (*_NORMS, "cudnn_batch_norm") for end in ("", "_backward")),
)


def random_cases(
    count: int = 200, seed: int = 0, bits: tuple[float, float] = (20, 26)
) -> Iterator[Case]:
    """The ops take turns. The input has from 2**bits[0] bytes to four times 2**bits[1].

    Half of the inputs are dense, and of those half of a batch norm's are channels last.
    The others are permuted, sliced or broadcast, if the op takes that.
    """
    chance = random.Random(seed)
    for number, op in zip(range(count), itertools.cycle(_TURNS)):
        dtype = chance.choice(_DTYPES[::2] if "cudnn" in op else _DTYPES)
        elements = math.ceil(2 ** chance.uniform(*bits) / dtype.itemsize)
        sizes = random_sizes(chance, chance.randint(2 + ("cudnn" in op), 5), elements)
        is_dense = chance.random() < 0.5 or "group" in op or "cudnn" in op
        kind = "dense" if is_dense else chance.choice(KINDS)
        x = random_tensor(chance, kind, sizes, dtype)
        cases = (_sums if op in ("sum", "mean") else _norms)(chance, f"{number} {kind}", x, op)
        yield next(case for case in cases if case.op == op)


def _sums(chance: random.Random, name: str, x: torch.Tensor, op: str) -> Iterator[Case]:
    dims = tuple(chance.sample(range(x.ndim), chance.randint(1, x.ndim)))
    options: dict[str, Any] = {"dtype": torch.float32} if chance.random() < 0.2 else {}
    yield reduce_case(op, name, x, dims, chance.random() < 0.5, **options)


def _norms(chance: random.Random, name: str, x: torch.Tensor, op: str) -> Iterator[Case]:
    if "batch" in op and x.is_contiguous() and x.ndim > 3 and chance.random() < 0.5:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    is_own = chance.random() < 0.2 and "group" not in op
    dy = random_tensor(chance, chance.choice(KINDS), [*x.shape], x.dtype) if is_own else None
    dy = torch.empty_like(x) if dy is None else dy
    is_affine = chance.random() < 0.8 or "cudnn" in op
    if "group" in op:
        groups = chance.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
        return group_norm_cases(name, x, dy, groups, is_affine)
    if "batch" not in op:
        dims = chance.randint(1, min(x.ndim - 1, 2))
        # With more rows and two dims, torch 2.11's own backward writes out of bounds.
        dims = dims if math.prod(x.shape[:-dims]) <= 2**16 else 1
        return layer_norm_cases(name, x, dy, dims, 2 * is_affine)
    is_training = chance.random() < 0.75 or op == "cudnn_batch_norm_backward"
    dtype = x.dtype if chance.random() < 0.25 and "cudnn" not in op else torch.float32
    return batch_norm_cases(name, x, dy, is_training, dtype, is_affine)
