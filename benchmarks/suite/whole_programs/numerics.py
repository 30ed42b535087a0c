"""A recommender with large tables, and two differential equations on grids."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

from ..step import ModelStep, optimizing, skewed_ids

_TABLES = {400_000: 4, 40_000: 8, 2000: 8, 30: 6}  # how many have so many rows
_BAGS = 20, 8, 3, 1  # their sizes, which the tables take in turn


def _perceptron(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    return layers


def recommender() -> ModelStep:
    """DLRM sums bags from 26 tables with dense gradients, and trains with Adagrad."""
    batch, width = 32768, 128
    tables, bags = nn.ModuleList(), []
    heights = [rows for rows, count in _TABLES.items() for _ in range(count)]
    for rows, size in zip(heights, itertools.cycle(_BAGS)):
        tables.append(table := nn.EmbeddingBag(rows, width, mode="sum"))
        nn.init.normal_(table.weight, std=0.01)
        bags.append((skewed_ids(rows, batch * size), torch.arange(0, batch * size, size)))
    below, beside = torch.tril_indices(len(tables) + 1, len(tables) + 1, -1)
    bottom, top = (
        _perceptron(13, 512, 256, width),
        _perceptron(width + len(below), 1024, 1024, 512, 256),
    )
    model = nn.ModuleList([tables, bottom, top.append(nn.Linear(256, 1))])
    counts, clicks = 100 * torch.rand(batch, 13), torch.full((batch,), 0.25).bernoulli()

    def loss() -> torch.Tensor:
        own = bottom(counts.log1p())
        looked_up = [table(*bag) for table, bag in zip(tables, bags, strict=True)]
        vectors = torch.stack([own.float(), *looked_up], 1)
        products = vectors.bmm(vectors.mT)[:, below, beside]
        logits = top(torch.cat([own, products], 1))[:, 0]
        return F.binary_cross_entropy_with_logits(logits.float(), clicks)

    with torch.device("cpu"):  # where a program's optimizer keeps its counts of steps
        adagrad = torch.optim.Adagrad(model.parameters(), 1e-3)
    return optimizing(model, loss, adagrad)


def _laplacian_on_a_torus(field: torch.Tensor) -> torch.Tensor:
    total = field.roll(1, -1)
    for shift, dim in (-1, -1), (1, -2), (-1, -2):
        total = total + field.roll(shift, dim)
    return total - 4 * field


def _inside(field: torch.Tensor, dim: int = 0, shift: int = 0) -> torch.Tensor:
    """Return a volume without its faces, moved by `shift` along one dim."""
    starts = [1 + shift * (each == dim) for each in range(3)]
    return field[tuple(slice(at, at + n - 2) for at, n in zip(starts, field.shape, strict=True))]


def _laplacian_inside(field: torch.Tensor) -> torch.Tensor:
    first, *others = (_inside(field, dim, shift) for dim in range(3) for shift in (1, -1))
    return sum(others, first) - 6 * _inside(field)


def stencils() -> ModelStep:
    """Gray-Scott's reaction takes ten steps by `roll`, and a wave in a volume ten by slices."""
    plates, cube = (4, 2048, 2048), (256, 256, 256)
    reagents = 1 - torch.rand(plates) / 10, torch.rand(plates) / 4
    pressure, speeds = torch.randn([side + 2 for side in cube]), (1 + torch.rand(cube)) / 10

    def step() -> torch.Tensor:
        (food, eater), now, before = reagents, pressure.clone(), pressure.clone()
        for _ in range(10):
            eaten = food * eater * eater
            food = food + 0.16 * _laplacian_on_a_torus(food) - eaten + 0.035 * (1 - food)
            eater = eater + 0.08 * _laplacian_on_a_torus(eater) + eaten - 0.1 * eater
            curvature = _laplacian_inside(now)
            _inside(before).copy_(2 * _inside(now) - _inside(before) + speeds * curvature)
            now, before = before, now
        return torch.stack([food.mean(), eater.abs().amax(), now.square().mean()])

    return ModelStep(nn.Identity(), step)
