"""Random pooling, upsampling and padding, from 1 MB up, with odd sizes and any layouts."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.layouts import KINDS, random_sizes, random_tensor

from .cases import LINEAR, ResampleCase, with_backward

_DTYPES = torch.float32, torch.bfloat16, torch.float16
_KINDS = "average", "maximum", "adaptive", "nearest", "linear", "reflection", "replication"

_Call = tuple[str, tuple[Any, ...]]


def random_cases(
    count: int = 200, seed: int = 0, bits: tuple[float, float] = (20, 26)
) -> Iterator[ResampleCase]:
    """The kinds take turns, forward and backward. Half of the calls have two spatial dims.

    The smaller of input and output has at least 2**bits[0] bytes, or the larger has 2**bits[1].
    Two inputs in five are contiguous, two channels last, and one permuted, sliced or broadcast.
    """
    chance = random.Random(seed)
    for number, (kind, is_backward) in zip(
        range(count), itertools.cycle(itertools.product(_KINDS, (False, True)))
    ):
        dtype = chance.choice(_DTYPES)
        dtype = torch.uint8 if kind == "nearest" and not is_backward and number % 4 == 2 else dtype
        rank, layout = chance.choice((1, 2, 2, 3)), chance.choice(("dense", "last") * 2 + ("any",))
        layout = chance.choice(KINDS) if layout == "any" else layout
        # Upsampling grows the input, which has to leave room for that.
        most = bits[1] - 2 * rank * (kind in ("nearest", "linear"))
        elements = math.ceil(2 ** chance.uniform(min(bits[0], most), most) / dtype.itemsize)
        sizes = _sizes(chance, rank, elements)
        if rank == 1 and kind in _KINDS[:3]:
            sizes.insert(2, 1)  # as ATen pools a signal
        x = _laid_out(chance, layout, sizes, dtype)
        op, arguments = _call(chance, kind, sizes[2:])
        cases = with_backward(op, f"{number} {layout}", x, *arguments)
        if is_backward and chance.random() < 0.2:
            sizes = list(cases[1].shape)
            gradient = _laid_out(chance, chance.choice(("dense", "last", *KINDS)), sizes, dtype)
            cases = with_backward(op, f"{number} {layout}, other", x, *arguments, gradient=gradient)
        yield cases[is_backward]


def _sizes(chance: random.Random, rank: int, elements: int) -> list[int]:
    """Half of the channels are a multiple of 8, as a model's are."""
    while True:
        batch, channels, *size = random_sizes(chance, rank + 2, elements)
        if min(size) >= 4:
            channels += -channels % 8 * (chance.random() < 0.5)
            return [batch, channels, *size]


def _laid_out(
    chance: random.Random, layout: str, sizes: list[int], dtype: torch.dtype
) -> torch.Tensor:
    if layout != "last":
        return random_tensor(chance, layout, sizes, dtype)
    return torch.empty(sizes[0], *sizes[2:], sizes[1], dtype=dtype, device="meta").movedim(-1, 1)


def _call(chance: random.Random, kind: str, size: list[int]) -> _Call:
    rank = len(size)
    if kind in ("average", "maximum"):
        return _pooling(chance, kind, size)
    if kind == "adaptive":
        bins = chance.choice((2, 3, 6, 7, None, None))
        outputs = [min(bins, x) if bins else chance.randint(x // 8 + 1, x) for x in size]
        return f"_adaptive_avg_pool{rank}d", (tuple(outputs),)
    if kind in ("nearest", "linear"):
        return _upsampling(chance, kind, size)
    widths = [chance.choice((1, 1, 2, 3, 7, 16))] * 2 * rank
    if chance.random() < 0.4:
        widths = [chance.randint(-1, 8) for _ in widths]
    limits = [each - 1 for each in size[::-1] for _ in range(2)]
    return f"{kind}_pad{rank}d", (tuple(map(min, widths, limits)),)


def _pooling(chance: random.Random, kind: str, size: list[int]) -> _Call:
    def slide(length: int) -> tuple[int, int, int, int]:
        kernel = min(chance.choice((2, 2, 3, 3, 3, 4, 5, 7, 13)), length)
        dilation = 2 if kind == "maximum" and 2 * kernel < length and chance.random() < 0.15 else 1
        stride = chance.choice((1, 2, 2, 3, kernel, kernel))
        return kernel, stride, chance.choice((0, kernel // 2)), dilation

    common = slide(min(each for each in size if each > 1)) if chance.random() < 0.75 else None
    slides = [(1, 1, 0, 1) if each == 1 else common or slide(each) for each in size]
    kernel, stride, padding, dilation = zip(*slides, strict=True)
    ceil_mode = chance.random() < 0.3
    if kind == "maximum":
        return f"max_pool{len(size)}d_with_indices", (kernel, stride, padding, dilation, ceil_mode)
    rest = ceil_mode, chance.random() < 0.6, chance.choice((None,) * 7 + (6,))
    return f"avg_pool{len(size)}d", (kernel, stride, padding, *rest)


def _upsampling(chance: random.Random, kind: str, size: list[int]) -> _Call:
    rank = len(size)
    factor = chance.choice((2, 2, 2, 3, 4, 0.5, 1.5, chance.uniform(0.3, 3), None, None))
    outputs = tuple(int(each * (factor or chance.uniform(0.4, 3))) for each in size)
    factors = [float(factor) if factor and chance.random() < 0.5 else None] * rank
    if kind == "linear":
        return f"upsample_{LINEAR[rank]}{rank}d", (outputs, chance.random() < 0.4, *factors)
    name = chance.choice(("upsample_nearest", "_upsample_nearest_exact"))
    return f"{name}{rank}d", (outputs, *factors)
