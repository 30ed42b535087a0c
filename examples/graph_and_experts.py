"""A message-passing network and a top-2 mixture of experts, in plain PyTorch.

Each is trained twice from the same start: natively, and then with torch_tritonops enabled.
"""

import copy
import os
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

import torch_tritonops as tto  # noqa: E402

DEVICE, STEPS = ("cuda", 20) if GPU else ("cpu", 3)
NODES, EDGES, FEATURES = (200_000, 2_000_000, 64) if GPU else (50, 400, 8)
TOKENS, WIDTH, EXPERTS = (65_536, 1024, 8) if GPU else (40, 16, 4)


class MessagePassing(nn.Module):
    """Each node averages its neighbours' features, three times over."""

    def __init__(self, senders: Tensor, receivers: Tensor) -> None:
        super().__init__()
        self.senders, self.receivers = senders, receivers
        self.degrees = receivers.bincount(minlength=NODES).clamp(min=1)[:, None]
        self.embed = nn.Linear(FEATURES, FEATURES)
        self.layers = nn.ModuleList(nn.Linear(2 * FEATURES, FEATURES) for _ in range(3))

    def forward(self, features: Tensor) -> Tensor:
        x: Tensor = self.embed(features)
        for layer in self.layers:
            heard = torch.zeros_like(x).index_add_(0, self.receivers, x[self.senders])
            x = x + layer(torch.cat([x, heard / self.degrees], 1)).tanh()
        return x


class MixtureOfExperts(nn.Module):
    """Each token goes to the two experts that its router likes best."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.embed = nn.Linear(WIDTH, WIDTH)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH // 2), nn.GELU(), nn.Linear(WIDTH // 2, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            x: Tensor = self.embed(features)
            scores, chosen = self.router(x).topk(2)
            by_expert = chosen.flatten().argsort(stable=True)
            tokens, counts = by_expert // 2, chosen.flatten().bincount(minlength=EXPERTS)
            batches = zip(
                self.experts, x.index_select(0, tokens).split(counts.tolist()), strict=True
            )
            outputs = torch.cat([expert(batch) for expert, batch in batches])
            weights = scores.softmax(1).flatten()[by_expert].to(x.dtype)
            return x.index_add(0, tokens, outputs * weights[:, None]).float()


def trainer(model: nn.Module, inputs: Tensor) -> Callable[..., Tensor]:
    """Training steps on a copy of the model, towards a fixed function of its inputs."""
    model, targets = copy.deepcopy(model).to(DEVICE), inputs.roll(1, 1).sin()
    optimizer = torch.optim.Adam(model.parameters())

    def step(learning_rate: float = 1e-3) -> Tensor:
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.zero_grad()
        loss = F.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train_both_ways(title: str, model: nn.Module, inputs: Tensor) -> None:
    native, enabled = trainer(model, inputs), trainer(model, inputs)
    expected = torch.stack([native() for _ in range(STEPS)])
    # Without a GPU the sums are small, and would be left to PyTorch.
    with tto.enable(force=not GPU, compile="wait") as report:
        losses = torch.stack([enabled() for _ in range(STEPS)])
    print(f"\n{title}")
    print("  accelerated:", ", ".join(op for op, counts in report.items() if counts.accelerated))
    print(f"  loss: {losses[0]:.5f} to {losses[-1]:.5f} (natively {expected[-1]:.5f})")
    print(f"  largest relative difference in a loss: {(losses / expected - 1).abs().max():.1e}")
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    if GPU:
        # The weights stay put, or the first to meet each expert's new batch size would pay for it.
        print(f"\n{tto.compare(lambda: enabled(learning_rate=0.0))}")


def main() -> None:
    where = torch.cuda.get_device_name() if GPU else "Triton's interpreter: results, not speed"
    print(f"{STEPS} training steps on {where}")
    torch.manual_seed(0)
    features = torch.randn(NODES, FEATURES, device=DEVICE)
    uniform = torch.randint(NODES, (2, EDGES), device=DEVICE)
    train_both_ways("message passing, random edges", MessagePassing(*uniform), features)
    skewed = torch.pow(NODES, torch.rand(2, EDGES, device=DEVICE)).long() - 1
    train_both_ways("message passing, with hot rows", MessagePassing(*skewed), features)
    train_both_ways(
        "mixture of experts", MixtureOfExperts(), torch.randn(TOKENS, WIDTH, device=DEVICE)
    )


if __name__ == "__main__":
    main()
