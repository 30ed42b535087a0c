"""Models that train on real data stray from native training no more than one rounding makes it."""

import contextlib
from pydoc_data.topics import topics

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_tritonops as tto
from tests.support import DEVICE

STEPS, WIDTH, CONTEXT = 300, 64, 32


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def resnet():
    """And batches of the UCI digits that scikit-learn ships."""
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    images = torch.tensor(images, dtype=torch.float32, device=DEVICE).view(-1, 1, 8, 8) / 16 - 0.3
    labels = torch.tensor(labels, device=DEVICE)

    def convolution(channels=32):
        return nn.Conv2d(channels, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32)

    blocks = [Residual(*convolution(), nn.ReLU(), *convolution()) for _ in range(2)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    choices = torch.randint(len(images), (STEPS, 64), device=DEVICE)
    return (
        nn.Sequential(*convolution(1), nn.ReLU(), *blocks, *head),
        images[choices],
        labels[choices],
    )


class Block(nn.TransformerEncoderLayer):
    def forward(self, x):
        return super().forward(x, torch.full((CONTEXT,) * 2, -torch.inf, device=DEVICE).triu(1))


def transformer():
    """And batches of Python's reference manual, whose next byte it is to tell."""
    text = torch.tensor([*"".join(topics.values()).encode()], device=DEVICE)
    starts = torch.randint(len(text) - CONTEXT - 1, (STEPS, 16, 1), device=DEVICE)
    places = starts + torch.arange(CONTEXT, device=DEVICE)
    tokens, positions = (torch.randn(count, WIDTH, device=DEVICE) for count in (256, CONTEXT))
    blocks = [Block(WIDTH, 4, 128, 0, batch_first=True, norm_first=True) for _ in range(2)]
    model = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
    return model, tokens[text[places]] + positions / 2, text[places + 1]


def losses_of(make, scope, rounding=0):
    """With a `rounding`, that seeds a move of each input to the float above or below it."""
    torch.manual_seed(0)
    model, inputs, labels = make()
    if rounding:
        torch.manual_seed(rounding)
        inputs = inputs.nextafter(inputs + torch.randn_like(inputs).sign())
    optimizer, losses = torch.optim.Adam(model.to(DEVICE).parameters(), 2e-3), []
    with scope as report, torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False):
        for batch, targets in zip(inputs, labels, strict=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch).flatten(0, -2), targets.flatten())
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
    return torch.stack(losses), report


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "norm"), [(resnet, "cudnn_batch_norm"), (transformer, "native_layer_norm")]
)
def test_300_steps(make, norm):
    native, *rounded = (losses_of(make, contextlib.nullcontext(), seed)[0] for seed in range(5))
    losses, report = losses_of(make, tto.enable(mode="max"))
    assert all(report[op].accelerated >= STEPS for op in ("sum", norm, f"{norm}_backward")), report
    assert losses[-20:].mean() < losses[0] / 2
    ours, *others = (float((each - native).square().mean().sqrt()) for each in (losses, *rounded))
    print(f"{make.__name__}: ours strays by {ours:.2e}, and native runs by {others}")
    # Training is chaotic, so a fifth run may well stray a little further than four others did.
    assert ours <= 2 * max(others)
