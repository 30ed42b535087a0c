"""Convolutions against cuDNN and against unfold with matmul, and the dynamic filter."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.cases import WORKLOADS
from benchmarks.timing import Functions, both_clocks, without_overrides
from torch_tritonops.functional.filters.calls import CONVOLUTION, DYNAMIC_FILTER

Filter = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Workload = dict[str, Any]

CONVOLUTIONS = {
    each["name"]: each for each in WORKLOADS["convolutions"] + WORKLOADS["other_convolutions"]
}
DYNAMIC_FILTERS = {each["name"]: each for each in WORKLOADS["dynamic_filters"]}


class Contest(NamedTuple):
    image: torch.Tensor
    weight: torch.Tensor
    contenders: dict[str, Filter]  # the first is the reference
    taps: int


def measure_filter(name: str) -> dict[str, Any]:
    """Microseconds by pass, contender and clock; and megabytes."""
    image, weight, contenders, taps = _contest(name)
    with (
        without_overrides(),
        torch.backends.cudnn.flags(enabled=True, benchmark=True),
        mock.patch.dict(vars(CONVOLUTION), portable=None),  # so a fallback fails
        mock.patch.dict(vars(DYNAMIC_FILTER), portable=None),
    ):
        gradient = torch.randn_like(contenders["ours"](image, weight))
        forwards: Functions = {
            key: functools.partial(f, image, weight) for key, f in contenders.items()
        }
        steps = {
            key: functools.partial(_step, f, image, weight, gradient)
            for key, f in contenders.items()
        }
        expected = next(iter(steps.values()))()
        for key, step in steps.items():
            _check(f"{name} by {key}", step(), expected)
        windows = gradient.numel() // gradient.size(1)
        return {
            "forward": both_clocks(forwards),
            "step": both_clocks(dict(steps)),
            "memory": {key: _peak_megabytes(step) for key, step in steps.items()},
            "results": sum(each.nbytes for each in expected) / 1e6,
            "columns": windows * taps * image.size(1) * image.itemsize / 1e6,
        }


def warm_caches(name: str) -> None:
    image, weight, contenders, _ = _contest(name)
    for key in {"ours", "compile"} & contenders.keys():
        _step(contenders[key], image, weight, torch.ones_like(contenders[key](image, weight)))


def _contest(name: str) -> Contest:
    if name in CONVOLUTIONS:
        return _convolution(CONVOLUTIONS[name])
    return _dynamic_filter(DYNAMIC_FILTERS[name])


def _convolution(workload: Workload) -> Contest:
    shape, kernel, groups = workload["shape"], workload["kernel"], workload.get("groups", 1)
    rank, mode = len(shape) - 2, workload.get("padding_mode", "zeros")
    stride, padding = workload["stride"], workload["padding"]

    def padded(image: torch.Tensor) -> tuple[torch.Tensor, int]:
        return (
            (image, padding) if mode == "zeros" else (F.pad(image, [padding] * 2 * rank, mode), 0)
        )

    def cudnn(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        image, zeros = padded(image)
        if rank == 1:  # `F.conv1d` would first undo channels last
            image, weight = (each.mT[:, None].movedim(-1, 1) for each in (image, weight))
            return F.conv2d(image, weight, None, (1, stride), (0, zeros), 1, groups).squeeze(2)
        return (F.conv2d, F.conv3d)[rank - 2](image, weight, None, stride, zeros, 1, groups)

    def by_unfold(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        image, zeros = padded(image)
        counts = [(size + 2 * zeros - kernel) // stride + 1 for size in image.shape[2:]]
        weights = weight.flatten(1).expand(len(image), -1, -1)
        return (weights @ F.unfold(image, kernel, 1, zeros, stride)).view(len(image), -1, *counts)

    ours = functools.partial(
        getattr(tto.functional, f"conv{rank}d"),
        stride=stride,
        padding=padding,
        groups=groups,
        padding_mode=mode,
    )
    unfolding = {"unfold": by_unfold} if rank == 2 and groups == 1 else {}
    weight_shape = workload["out_channels"], shape[1] // groups, *[kernel] * rank
    image, weight = _random(shape, workload), _random(weight_shape, workload)
    return Contest(image, weight, {"cudnn": cudnn, **unfolding, "ours": ours}, kernel**rank)


def _dynamic_filter(workload: Workload) -> Contest:
    (batch, _, *size), kernel, groups = workload["shape"], workload["kernel"], workload["groups"]

    def recipe(image: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        columns = F.unfold(image, kernel, padding=kernel // 2)
        by_group = columns.view(batch, groups, -1, kernel**2, *size)
        return (by_group * weight[:, :, None]).sum(3).flatten(1, 2)

    torch.compiler.reset()
    contenders: dict[str, Filter] = {
        "unfold": recipe,
        "compile": torch.compile(recipe, dynamic=False, fullgraph=True),
        "ours": functools.partial(
            tto.functional.dynamic_filter2d, kernel_size=kernel, padding=kernel // 2
        ),
    }
    shapes = workload["shape"], (batch, groups, kernel**2, *size)
    return Contest(
        _random(shapes[0], workload), _random(shapes[1], workload), contenders, kernel**2
    )


def _random(shape: Any, workload: Workload) -> torch.Tensor:
    dtype = getattr(torch, workload.get("dtype", "bfloat16"))
    if workload.get("contiguous"):
        return torch.randn(shape, dtype=dtype, device="cuda")
    return torch.randn(shape[0], *shape[2:], shape[1], dtype=dtype, device="cuda").movedim(-1, 1)


def _step(
    function: Filter, image: torch.Tensor, weight: torch.Tensor, gradient: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Forward, and backward to both operands."""
    operands = image.detach().requires_grad_(), weight.detach().requires_grad_()
    output = function(*operands)
    return output.detach(), *torch.autograd.grad(output, operands, gradient)


def _check(
    name: str, results: tuple[torch.Tensor, ...], expected: tuple[torch.Tensor, ...]
) -> None:
    for result, right in zip(results, expected, strict=True):
        error = (result - right).norm(dtype=torch.float64) / right.norm(dtype=torch.float64)
        # The recipes round many times in bfloat16.
        if not error < 0.03:
            raise RuntimeError(f"{name} is wrong: its relative error is {error:.3g}")


def _peak_megabytes(step: Callable[[], object]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return round((torch.cuda.max_memory_allocated() - before) / 1e6, 1)
