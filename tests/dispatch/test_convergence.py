"""A small model that uses the ops trains as it does natively."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import ELEMENTWISE, deterministic
from torch_tritonops.dispatch.switch import ops_of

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
    losses, report = train(
        tto.enable(include=set(ops_of("default")) - ELEMENTWISE if tolerance else ops, force=True)
    )
    assert all(report[op].accelerated >= STEPS for op in ops), report
    assert losses == pytest.approx(expected, rel=tolerance, abs=0)
    assert losses[-1] < losses[0] / 4


class GatedBlock(nn.Module):
    """A norm, a masked attention and a gated layer, written out in elementwise ops."""

    def __init__(self):
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(6, 6))
        self.mix, self.gates, self.head = nn.Linear(16, 32), nn.Linear(16, 64), nn.Linear(16, 4)

    def forward(self, x):
        x = x / (x.abs().mean(-1, keepdim=True) + 1e-3).clamp(min=0.1) * self.scale
        queries, keys = self.mix(x).chunk(2, -1)
        places = torch.arange(6, device=x.device)
        scores = (queries @ keys.mT - self.bias.T).masked_fill(places > places[:, None], -1e4)
        a, b, c, d = self.gates(x + scores.softmax(-1) @ x).chunk(4, -1)
        gated = torch.addcmul(F.silu(a) * F.gelu(b), c.sigmoid(), d.tanh()) + a.relu()
        return self.head(gated.mean(1))


def train_gated(scope, in_halves):
    torch.manual_seed(0)
    tokens, labels = torch.randn(8, 6, 16, device=DEVICE), torch.arange(8, device=DEVICE) % 4
    model, losses = GatedBlock().to(DEVICE), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    with scope as report:
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=in_halves):
                loss = F.cross_entropy(model(tokens), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, report


@pytest.mark.gpu
@pytest.mark.gate
@pytest.mark.parametrize("in_halves", [False, True], ids=["float32", "autocast"])
def test_fifty_steps_of_arithmetic_give_identical_losses(in_halves):
    expected, _ = train_gated(contextlib.nullcontext(), in_halves)
    losses, report = train_gated(tto.enable(force=True), in_halves)
    activations = "silu", "gelu", "sigmoid", "tanh"
    ops = "add", "mul", "div", "masked_fill", *activations, *(f"{x}_backward" for x in activations)
    assert all(report[op].accelerated >= STEPS for op in ops), report
    assert losses == expected
    assert losses[-1] < losses[0] / 4


def convolutional():
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(
            nn.Conv2d(32, 64, 3, padding=1),
            nn.SiLU(),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=2),
        ),
        *(nn.ZeroPad2d(1), nn.AvgPool2d(3, 2), nn.Flatten(), nn.LazyLinear(10)),
    )
    return model, [torch.randn(32, 3, 64, 64)], torch.arange(32) % 10


def transformer():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.1, "gelu", batch_first=True)
    layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(500, 256), layers, nn.Linear(256, 500), nn.Flatten(0, 1))
    tokens = torch.randint(500, (32, 257))
    return model, [tokens[:, :-1]], tokens[:, 1:].flatten()


class MessagePassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 64), nn.Linear(64, 8)

    def forward(self, x, sources, targets, weights):
        x = self.first(x).float()
        x = x.index_add(0, targets, x[sources] * weights).relu()
        messages = x.index_select(0, sources) * weights
        return self.second(x.scatter_add(0, targets[:, None].expand_as(messages), messages))


def graph_network():
    features, edges = torch.randn(20_000, 32), torch.randint(20_000, (2, 400_000))
    return (
        MessagePassing(),
        [features, *edges, torch.rand(400_000, 1) / 20],
        features[:, :8].argmax(1),
    )


def train_deterministically(make, scope, in_halves):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, inputs, labels = make()
    model(*inputs)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    with deterministic(), scope as report:
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=in_halves):
                loss = F.cross_entropy(model(*inputs), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, report


@pytest.mark.gpu
@pytest.mark.gate
@pytest.mark.parametrize("in_halves", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize(
    ("make", "ops"),
    [
        (convolutional, ["max_pool2d_with_indices", "upsample_nearest2d_backward", "copy_"]),
        (transformer, ["copy_", "index_select"]),
        (graph_network, ["index", "index_select", "gather", "mul"]),
    ],
    ids=["cnn", "transformer", "graph"],
)
def test_fifty_deterministic_steps_have_the_native_bits(make, ops, in_halves, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    expected, _ = train_deterministically(make, contextlib.nullcontext(), in_halves)
    losses, report = train_deterministically(make, tto.enable(), in_halves)
    assert all(report[op].accelerated >= STEPS // 2 for op in ops), report
    assert losses == expected
    assert losses[-1] < losses[0]
