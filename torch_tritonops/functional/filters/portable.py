"""The filters in plain PyTorch, for ONNX and for devices that the kernels do not run on.

Those for a device take an image that is padded already, a weight and an output, and fill the one
that `direction` computes. Those for ONNX are the forward pass alone, with nothing in place.
"""

import torch
import torch.nn.functional as F

from ...core.dtypes import accumulator_of
from ...families.conv.problem import DGRAD, FPROP, WEIGHT, WGRAD
from ..geometry import Geometry
from ..problem import unfold_problem
from ..tracing import shape_of
from ..windows.portable import unfold, with_padding
from .problems import Filter


def convolution(tensors: list[torch.Tensor], direction: int, filter: Filter) -> None:
    image, weight, output, *bias = tensors
    _, dilation, _, stride, _ = zip(*filter.windows.window.slides, strict=True)
    none = [0] * len(stride)
    options = stride, none, dilation, False, none, filter.groups
    if direction == FPROP:
        result = torch.convolution(image, weight, next(iter(bias), None), *options)
    else:
        mask = direction == DGRAD, direction == WGRAD, False
        backward = torch.ops.aten.convolution_backward
        result = backward(output, image, weight, None, *options, mask)[direction]
    tensors[direction].copy_(result)


def dynamic_filter(tensors: list[torch.Tensor], direction: int, filter: Filter) -> None:
    """Filter a tap at a time, so that this builds no columns either."""
    wide = [
        torch.zeros_like(each, dtype=accumulator_of(each.dtype))
        if role == direction
        else each.to(accumulator_of(each.dtype))
        for role, each in enumerate(tensors)
    ]
    windows, output = (each.unflatten(1, (filter.groups, -1)) for each in wide[::2])
    for dim, slide in enumerate(filter.windows.window.slides, start=3):
        windows = windows.unfold(dim, slide.span, slide.stride)[..., :: slide.dilation]
    by_tap = [pixels for row in windows.unbind(-2) for pixels in row.unbind(-1)]
    for pixels, weight in zip(by_tap, wide[WEIGHT].split(1, dim=2), strict=True):
        if direction == FPROP:
            output += pixels * weight
        elif direction == DGRAD:
            pixels += output * weight
        else:
            weight += (pixels * output).sum(2, keepdim=True)
    tensors[direction].copy_(wide[direction])


def exported_convolution(
    image: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    groups: int,
    geometry: Geometry,
) -> torch.Tensor:
    window = unfold_problem(shape_of(image), geometry).window
    padding = []
    for dim, slide in enumerate(window.slides, start=2):
        is_own = window.mode == "zeros" and geometry.rule == "valid" and not slide.surplus
        image = image if is_own else with_padding(image, dim, slide, window.mode)
        padding.append(slide.padding if is_own else 0)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(padding) - 1]
    return convolve(image, weight, bias, geometry.stride, padding, geometry.dilation, groups)


def exported_dynamic_filter(
    image: torch.Tensor, weight: torch.Tensor, geometry: Geometry
) -> torch.Tensor:
    (_, groups, *taps_and_windows), channels = shape_of(weight), shape_of(image)[1]
    columns = unfold(image, unfold_problem(shape_of(image), geometry))
    columns = columns.reshape(-1, groups, channels // groups, *taps_and_windows)
    return (columns * weight[:, :, None]).sum(3).flatten(1, 2)
