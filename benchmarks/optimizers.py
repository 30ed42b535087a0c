"""An optimizer's default step, natively and in chains, against its own `fused=True`."""

import functools
from typing import Any

import torch

from .fusion import both_clocks_of
from .results import Results
from .suite import build
from .tables import gpu_of, markdown
from .timing import enable_waiting, without_overrides

_MODELS = "gpt2", "resnet50", "swin_tiny_patch4_window7_224"  # few large weights, and many small
_OPTIMIZERS: dict[str, Any] = {
    "AdamW": torch.optim.AdamW,
    "SGD with momentum": functools.partial(torch.optim.SGD, momentum=0.9),
}
_CLOCKS = "device", "wall"


def measure_optimizers() -> dict[str, Any]:
    """Return the microseconds of a step, by contender and clock."""
    sides = {
        "aten": (without_overrides, None),
        "own": (without_overrides, True),
        "ours": (functools.partial(enable_waiting, mode="max", fuse=True), None),
    }
    figures: dict[str, Any] = {}
    for model in _MODELS:
        weights = list(build(model).model.parameters())
        for each in weights:
            each.grad = torch.randn_like(each)
        for name, optimizer in _OPTIMIZERS.items():
            steps = {
                side: (context, optimizer(weights, fused=is_fused).step)
                for side, (context, is_fused) in sides.items()
            }
            figures[f"{name}, {model}"] = both_clocks_of(steps)
    return figures


def table(results: Results) -> str:
    def speeds(figures: dict[str, Any], side: str) -> str:
        return " / ".join(f"{figures['aten'][by] / figures[side][by]:.2f}" for by in _CLOCKS)

    measured = results["optimizers"].items()
    rows = [[name, speeds(each, "ours"), speeds(each, "own")] for name, each in measured]
    title = f"speed-up, device / wall, on an {gpu_of(results, 'optimizers')}"
    return markdown([title, "ours, with `fuse=True`", "its own `fused=True`"], rows)
