"""A small model that uses the ops trains as it does natively."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_tritonops as tto
from tests.support import DEVICE
from torch_tritonops.families import OPS

STEPS = 50
MOVES = {"copy_", "cat", "roll", "flip", "constant_pad_nd", "im2col", "index"}
SUMS = {"col2im", "unfold_backward", "index_put"}


class ShiftedWindows(nn.Module):
    """Patches, a shifted mixing of neighbours, overlapping pools, and a choice of tokens."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2, 1, 1))
        self.embed, self.mix, self.head = nn.Linear(18, 8), nn.Linear(16, 8), nn.Linear(24, 4)
        self.register_buffer("tokens", torch.tensor([5, 0, 2]))

    def forward(self, images):
        patches = F.unfold(images * self.scale, 3, padding=1, stride=2)
        grid = self.embed(patches.mT).view(-1, 4, 4, 8)
        grid = self.mix(torch.cat([grid.roll((1, -1), (1, 2)), grid.transpose(1, 2)], -1)).tanh()
        line = F.pad(grid.transpose(1, 2).reshape(-1, 16, 8), (0, 0, 1, 1)).flip(1)
        return self.head(line.unfold(1, 4, 2).mean(-1)[:, self.tokens].flatten(1))


def train(scope):
    torch.manual_seed(0)
    images, labels = torch.randn(8, 2, 8, 8, device=DEVICE), torch.arange(8, device=DEVICE) % 4
    model, losses = ShiftedWindows().to(DEVICE), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    with scope as report:
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, report


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("ops", "tolerance"), [(MOVES, 0), (MOVES | SUMS, 1e-5)], ids=["moves", "all"]
)
def test_fifty_steps_give_the_native_losses(ops, tolerance):
    with tto.enable():
        ops = set(filter(tto.is_enabled, ops))  # `copy_` is off without the gate
    expected, _ = train(contextlib.nullcontext())
    losses, report = train(tto.enable(include=OPS if tolerance else ops, force=True))
    assert all(report[op].accelerated >= STEPS for op in ops), report
    assert losses == pytest.approx(expected, rel=tolerance, abs=0)
    assert losses[-1] < losses[0] / 4
