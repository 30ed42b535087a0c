"""ATen's convolution and its backward in `mode="max"`, against the same calls without us."""

import functools
from typing import Any

import torch

from benchmarks.timing import both_clocks, enable_waiting, without_overrides

from .layers import Layer, model_layers, random_layers

OPS = "convolution", "convolution_backward"

LAYERS = {each.name: each for each in model_layers()}
RANDOM_LAYERS = {each.name: each for each in random_layers()}

_TF32_EPS = 2**-10


def measure_layer(name: str) -> dict[str, Any]:
    """Return the microseconds of a step by contender and clock, and each result's errors."""
    layer = (LAYERS | RANDOM_LAYERS)[name]
    tensors = layer.tensors()
    step = functools.partial(layer.step, *tensors)
    figures: dict[str, Any] = {"errors": errors_of(layer, tensors)}
    with without_overrides():
        figures |= both_clocks({"aten": step})
    with enable_waiting(mode="max") as report:
        figures |= both_clocks({"ours": step})
    return figures | {"taken": [bool(report[op].accelerated) for op in OPS]}


def warm_caches(name: str) -> None:
    layer = (LAYERS | RANDOM_LAYERS)[name]
    for force in False, True:
        with enable_waiting(mode="max", force=force):
            layer.step(*layer.tensors())


def errors_of(layer: Layer, tensors: list[Any]) -> list[list[float]]:
    """Return each result's largest error against float64, first our kernels' and then ATen's.

    The unit is the last place of its largest element, which for float32 is that of TF32.
    """
    with without_overrides():
        exact = layer.step(*[None if each is None else each.double() for each in tensors])
        native = layer.step(*tensors)
    for each in native:
        torch.full_like(each, torch.nan)  # poisons the block that is recycled next
    with enable_waiting(mode="max", force=True) as report:
        ours = layer.step(*tensors)
    if any(report[op].declined for op in OPS):
        raise RuntimeError(f"{layer.name} did not run our kernels:\n{report}")
    errors = []
    for own, theirs, right in zip(ours, native, exact, strict=True):
        if own.stride() != theirs.stride():
            raise RuntimeError(f"{layer.name} has strides {own.stride()}, not {theirs.stride()}")
        eps = max(torch.finfo(own.dtype).eps, _TF32_EPS)
        unit = eps * 2 ** right.abs().max().log2().floor()
        errors.append([round(float((x - right).abs().max() / unit), 3) for x in (own, theirs)])
    return errors


def is_accurate(errors: list[list[float]]) -> bool:
    return all(ours <= max(1.25 * theirs, 1) for ours, theirs in errors)
