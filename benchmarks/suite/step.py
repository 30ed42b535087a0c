"""One step of a model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

Step = Callable[[], object]


@dataclass(frozen=True)
class ModelStep:
    model: torch.nn.Module
    step: Step

    def __call__(self) -> object:
        return self.step()


def training(
    model: torch.nn.Module, loss: Callable[[], torch.Tensor], autocast: bool = True
) -> ModelStep:
    """Forward and backward, with no optimizer."""

    def step() -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            value = loss()
        value.backward()

    return ModelStep(model.train(), step)


def optimizing(
    model: torch.nn.Module,
    loss: Callable[[], torch.Tensor],
    optimizer: torch.optim.Optimizer | None = None,
) -> ModelStep:
    """Forward, backward and an update. Without an `optimizer` it clips, and then uses AdamW."""
    gradients, trained = training(model, loss), [x for x in model.parameters() if x.requires_grad]
    update = optimizer or torch.optim.AdamW(trained, 1e-4)

    def step() -> None:
        gradients()
        if not optimizer:
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
        update.step()

    return ModelStep(model, step)


def inference(model: torch.nn.Module, step: Step) -> ModelStep:
    return ModelStep(model.bfloat16().eval(), torch.no_grad()(step))


def mean_square(output: torch.Tensor) -> torch.Tensor:
    return output.float().square().mean()


def skewed_ids(count: int, *shape: int) -> torch.Tensor:
    """Return numbers below `count`, of which a few are very common, as words are in text."""
    return torch.pow(count, torch.rand(shape)).long().clamp_max(count - 1)
