"""Cases for extrema, moments, softmaxes and losses, and random calls of them from 8 MB up."""

import itertools
import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.case import Case, Inputs
from benchmarks.layouts import KINDS, random_sizes, random_tensor

from .reduce_case import ReduceCase, reduce_case

_MEAN, _IGNORED = 1, -100
_DTYPES = torch.float32, torch.bfloat16, torch.float16
_TURNS = (
    *("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data") * 2,
    *("amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "adaptive_max_pool2d"),
    *("var", "std", "var_mean", "linalg_vector_norm", "logsumexp", "_safe_softmax"),
    *("nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward"),
)


class _SoftmaxGradientCase(ReduceCase):
    def make_consistent(self, inputs: Inputs) -> None:
        """The second tensor is the forward op's result."""
        forward = torch.log_softmax if "log" in self.op else torch.softmax
        inputs[1].copy_(forward(inputs[1], self.named(inputs)["dim"]))


class _LossCase(ReduceCase):
    def make_consistent(self, inputs: Inputs) -> None:
        """Each target is a class or is ignored, and the total weight is theirs."""
        given = self.named(inputs)
        target, weight = given["target"], given["weight"]
        target.random_(given["self"].shape[1])
        weights = torch.ones_like(target) if weight is None else weight.abs_().add_(0.5)[target]
        target.masked_fill_(torch.rand(target.shape, device=target.device) < 0.1, _IGNORED)
        if "total_weight" in given:
            given["total_weight"].copy_(weights[target != _IGNORED].sum().clamp(1, 2**15))

    def limits(self, inputs: Inputs, result: Tensor) -> dict[str, int]:
        """Of the scores, the forward op needs one for each target, and the backward op none."""
        scores, target = (self.named(inputs)[name] for name in ("self", "target"))
        needed = target.numel() * scores.itemsize * self.op.endswith("forward")
        return {"limit": target.nbytes + needed + result.nbytes}


def dim_cases(name: str, x: Tensor, dim: int) -> Iterator[Case]:
    """Yield a call of each op that works along one dim."""
    for op in "amax", "amin", "logsumexp":
        yield reduce_case(op, name, x, (dim,), False)
    for op in "max", "min", "argmax", "argmin", "any", "all":
        yield reduce_case(op, name, x, dim, False)
    for op in "var", "std", "var_mean", "std_mean":
        yield reduce_case(op, name, x, (dim,), correction=1)
    yield reduce_case("linalg_vector_norm", name, x, 2, (dim,), False)
    yield reduce_case("_safe_softmax", name, x, dim)
    for op in "_softmax", "_log_softmax":
        yield reduce_case(op, name, x, dim, False)
        arguments = x, x.new_empty(x.shape), dim, x.dtype
        yield reduce_case(f"{op}_backward_data", name, *arguments, kind=_SoftmaxGradientCase)


def loss_cases(
    name: str, x: Tensor, reduction: int = _MEAN, is_weighted: bool = False
) -> Iterator[Case]:
    """Yield both passes of the loss of a matrix or of images, whose classes are dim 1."""
    op = "nll_loss" if x.ndim == 2 else "nll_loss2d"
    target = x.new_empty((len(x), *x.shape[2:]), dtype=torch.int64)
    options = x.new_empty(x.shape[1]) if is_weighted else None, reduction, _IGNORED
    gradient, total_weight = x.new_empty(() if reduction else target.shape), x.new_empty(())
    yield reduce_case(f"{op}_forward", name, x, target, *options, kind=_LossCase)
    # Over pixels, ATen's backward takes only contiguous scores.
    arguments = gradient, x.contiguous(), target, *options, total_weight
    yield reduce_case(f"{op}_backward", name, *arguments, kind=_LossCase)


def plane_case(name: str, x: Tensor) -> Case:
    return reduce_case("adaptive_max_pool2d", name, x, (1, 1))


def _reported_cases() -> Iterator[Case]:
    """Yield the calls that users have reported as slow."""

    def meta(*sizes: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(sizes, dtype=dtype, device="meta")

    brain, pixels = torch.bfloat16, meta(8, 19, 512, 1024)
    for op, name, x, dim in (
        ("_softmax", "columns", meta(6000, 4096, dtype=brain), 0),
        ("_softmax", "volume", meta(2, 14, 96, 96, 96), 1),
        ("_softmax", "vocabulary", meta(48, 151936), 1),
        ("_log_softmax", "classes transposed", meta(4, 512, 32000, dtype=brain).mT, 1),
        ("_log_softmax", "pixels", pixels, 1),
        ("amax", "rows of 32", meta(2**20, 32, dtype=brain), 1),
        ("linalg_vector_norm", "rows of 64", meta(2**19, 64, dtype=brain), 1),
    ):
        yield next(case for case in dim_cases(name, x, dim) if case.op == op)
    yield from loss_cases("pixels", pixels)
    yield plane_case("small planes", meta(256, 2048, 7, 7, dtype=brain))
    yield plane_case("channels last", meta(64, 56, 56, 256, dtype=brain).movedim(3, 1))


def random_cases(
    count: int = 150, seed: int = 0, bits: tuple[float, float] = (23, 26)
) -> Iterator[Case]:
    """The ops take turns. The input has from 2**bits[0] bytes to four times 2**bits[1].

    Half of the inputs are dense. The others are permuted, sliced or broadcast.
    """
    chance = random.Random(seed)
    for number, op in zip(range(count), itertools.cycle(_TURNS)):
        dtype = chance.choice(_DTYPES)
        rank = 4 if "2d" in op else 2 if "nll" in op else chance.randint(2, 5)
        sizes = random_sizes(chance, rank, math.ceil(2 ** chance.uniform(*bits) / dtype.itemsize))
        kind = "dense" if chance.random() < 0.5 or "pool" in op else chance.choice(KINDS)
        name, x = f"{number} {kind}", random_tensor(chance, kind, sizes, dtype)
        if "nll" in op:
            cases = loss_cases(name, x, chance.randrange(2), chance.random() < 0.3)
        elif "pool" in op:
            layout = chance.choice((torch.contiguous_format, torch.channels_last))
            cases = iter([plane_case(name, x.contiguous(memory_format=layout))])
        else:
            cases = dim_cases(name, x, chance.randrange(rank))
        yield next(case for case in cases if case.op == op)


def measured_cases() -> Iterator[Case]:
    """Yield 150 calls: those that were reported, and then random ones."""
    return itertools.islice(itertools.chain(_reported_cases(), random_cases()), 150)
