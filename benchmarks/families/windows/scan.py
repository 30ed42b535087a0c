"""Sliding-window inference over a CT scan, beside MONAI's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.timing import profiled_milliseconds, wall_microseconds, without_overrides
from torch_tritonops.functional import map_windows

_SHAPE, _WINDOW, _CLASSES, _BATCH = (1, 1, 512, 512, 300), 96, 14, 4


@torch.no_grad()
def measure_scan() -> dict[str, Any]:
    """No override is on, so the model takes as long under both."""
    from monai.inferers import sliding_window_inference

    scan, model = torch.randn(_SHAPE, device="cuda"), torch.nn.Conv3d(1, _CLASSES, 1).cuda()
    ours = functools.partial(map_windows, model, scan, _WINDOW, _WINDOW // 2, batch_size=_BATCH)
    monai = functools.partial(sliding_window_inference, scan, _WINDOW, _BATCH, model, 0.5)
    windows = math.prod(math.ceil(2 * size / _WINDOW) - 1 for size in _SHAPE[2:])

    def model_alone() -> None:
        batch = scan.new_ones(_BATCH, 1, *[_WINDOW] * 3)
        for _ in range(windows // _BATCH):
            model(batch)

    contests: dict[str, dict[str, Callable[[], Any]]] = {
        "constant": {"MONAI": monai, "ours": ours, "the model alone": model_alone},
        "gaussian": {"MONAI": lambda: monai("gaussian"), "ours": lambda: ours(weight="gaussian")},
    }
    figures: dict[str, Any] = {}
    with without_overrides():
        for weight, calls in contests.items():
            torch.testing.assert_close(calls["ours"](), calls["MONAI"]())
            times = wall_microseconds(calls)
            figures[weight] = {
                name: {"wall_ms": times[name] / 1000, "peak": _peak_bytes(call)}
                for name, call in calls.items()
            }
        # Last, since a profile leaves the launches that follow it slower.
        for weight, calls in contests.items():
            for name, call in calls.items():
                figures[weight][name]["device_ms"] = round(profiled_milliseconds(call), 2)
    return figures


def _peak_bytes(call: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated()
