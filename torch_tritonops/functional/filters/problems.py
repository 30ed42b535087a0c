"""The rules that an image, a weight and a bias must keep. Sizes may be symbolic."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...core.dtypes import FLOATS
from ...errors import InvalidProblemError, UnsupportedError
from ..geometry import Geometry
from ..problem import Problem, surely, unfold_problem

Shape = Sequence[int]


class Filter(NamedTuple):
    windows: Problem
    groups: int
    output_shape: tuple[int, ...]

    @property
    def is_padded(self) -> bool:
        return any(slide.widest_padding for slide in self.windows.window.slides)


def convolution(image: Shape, weight: Shape, groups: int, geometry: Geometry) -> Filter:
    windows = _batched_windows(image, geometry)
    if tuple(weight[2:]) != tuple(geometry.kernel_size) or any(surely(n < 1) for n in weight):
        raise InvalidProblemError(
            f"weight must be (out_channels, in_channels / groups, *{geometry.kernel_size}), all "
            f"positive, got shape {tuple(weight)}"
        )
    if groups < 1 or surely(weight[0] % groups != 0):
        raise InvalidProblemError(
            f"groups must divide the {weight[0]} output channels of weight, got {groups}"
        )
    if surely(weight[1] * groups != windows.channels):
        raise InvalidProblemError(
            f"input must have {weight[1] * groups} channels for weight of shape {tuple(weight)} "
            f"with groups {groups}, got {windows.channels}"
        )
    return Filter(windows, groups, (image[0], weight[0], *windows.counts))


def dynamic_filter(image: Shape, weight: Shape, groups: int, geometry: Geometry) -> Filter:
    """Check a dynamic filter's shapes. The weight says how many groups there are."""
    windows = _batched_windows(image, geometry)
    needed = image[0], windows.window.taps, *windows.counts
    given = *weight[:1], *weight[2:]
    if _differ(given, needed):
        raise InvalidProblemError(
            "weight must be (batch, groups, taps, out_height, out_width), which for this input is "
            f"({needed[0]}, groups, {', '.join(map(str, needed[1:]))}), got shape {tuple(weight)}"
        )
    if surely(weight[1] < 1) or surely(windows.channels % weight[1] != 0):
        raise InvalidProblemError(
            f"weight's groups must divide the {windows.channels} channels of input, "
            f"got {weight[1]} in shape {tuple(weight)}"
        )
    return Filter(windows, weight[1], (*image[:2], *windows.counts))


def check_shape(name: str, given: Shape, needed: Shape) -> None:
    if _differ(given, needed):
        raise InvalidProblemError(f"{name} must have shape {tuple(needed)}, got {tuple(given)}")


def check_alike(first: torch.Tensor, second: torch.Tensor, bias: torch.Tensor | None) -> None:
    if first.dtype not in FLOATS:
        raise UnsupportedError(
            f"input must be float16, bfloat16, float32 or float64, got dtype {first.dtype}"
        )
    for name, other in ("weight", second), ("bias", bias):
        if other is not None and (other.dtype != first.dtype or other.device != first.device):
            raise InvalidProblemError(
                f"{name} must have the input's dtype {first.dtype} and device {first.device}, "
                f"got {other.dtype} on {other.device}"
            )


def _differ(given: Shape, needed: Shape) -> bool:
    pairs = zip(given, needed, strict=True)
    return len(given) != len(needed) or any(surely(a != b) for a, b in pairs)


def _batched_windows(image: Shape, geometry: Geometry) -> Problem:
    windows = unfold_problem(image, geometry)
    if not windows.batch:
        raise InvalidProblemError(
            f"input must have a batch as weight does, got shape {tuple(image)}"
        )
    return windows
