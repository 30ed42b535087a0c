"""The model suite: public models in plain PyTorch, with random weights and inputs."""

from collections.abc import Callable

import torch

from . import graphs_and_audio, language, vision
from .step import ModelStep

SUITE: dict[str, Callable[[], ModelStep]] = {
    **vision.MODELS,
    **language.MODELS,
    **graphs_and_audio.MODELS,
}

OTHERS: dict[str, Callable[[], ModelStep]] = {"llama_decode": language.llama_decode}
"""They are measured too, but are in no mean."""


def build(name: str, device: str = "cuda") -> ModelStep:
    torch.manual_seed(0)
    with torch.device(device):
        return (SUITE | OTHERS)[name]()
