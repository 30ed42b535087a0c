"""Tensors that no rule was written for: random sizes, permutations, slices and broadcasts."""

import math
import random
from dataclasses import dataclass

import torch

SMALLEST_BYTES = 16 * 2**20

KINDS = "permuted", "sliced", "broadcast"


@dataclass(frozen=True)
class View:
    stored: tuple[int, ...]  # the shape of the tensor that it is a view of
    slices: tuple[slice, ...]
    expanded: tuple[int, ...]
    order: tuple[int, ...]

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[self.slices].expand(self.expanded).permute(self.order)


def random_view(chance: random.Random, kind: str, sizes: list[int]) -> View:
    """`sizes` are those before it permutes. Half of the slices and broadcasts are permuted too."""
    rank = len(sizes)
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
    return View(tuple(stored), tuple(slices), tuple(sizes), tuple(order))


def random_sizes(chance: random.Random, rank: int, fewest: int) -> list[int]:
    """Up to four times `fewest` elements. A dim in three is a power of two; the rest are any."""
    while True:
        shares = [chance.uniform(0.2, 1) for _ in range(rank)]
        bits = [math.log2(2 * fewest) * share / sum(shares) for share in shares]
        sizes = [2 ** round(each) if chance.random() < 1 / 3 else round(2**each) for each in bits]
        if min(sizes) > 1 and fewest <= math.prod(sizes) <= 4 * fewest:
            return sizes


def random_tensor(
    chance: random.Random, kind: str, sizes: list[int], dtype: torch.dtype
) -> torch.Tensor:
    """On the meta device."""
    if kind == "dense":
        return torch.empty(sizes, dtype=dtype, device="meta")
    # The view's order does not depend on the sizes, so a twin of `chance` can foretell it.
    twin = random.Random()
    twin.setstate(chance.getstate())
    order = random_view(twin, kind, sizes).order
    view = random_view(chance, kind, [sizes[order.index(dim)] for dim in range(len(sizes))])
    return view(torch.empty(view.stored, dtype=dtype, device="meta"))
