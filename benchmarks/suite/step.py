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


def inference(model: torch.nn.Module, step: Step) -> ModelStep:
    return ModelStep(model.bfloat16().eval(), torch.no_grad()(step))


def mean_square(output: torch.Tensor) -> torch.Tensor:
    return output.float().square().mean()
