"""The model suite: public models in plain PyTorch, with random weights and inputs."""

from collections.abc import Callable

import torch

from . import graphs_and_audio, language, vision
from .step import ModelStep
from .whole_programs import WHOLE_PROGRAMS

SUITE: dict[str, Callable[[], ModelStep]] = {
    **vision.MODELS,
    **language.MODELS,
    **graphs_and_audio.MODELS,
}

OTHERS: dict[str, Callable[[], ModelStep]] = {
    "llama_decode": language.llama_decode,
    **WHOLE_PROGRAMS,
}
"""They are measured too, but are not in the suite's means."""


def build(name: str, device: str = "cuda") -> ModelStep:
    torch.manual_seed(0)
    with torch.device(device):
        return (SUITE | OTHERS)[name]()
