"""The filters in plain PyTorch, for devices that the kernels do not run on.

Each takes an image that is padded already, a weight and an output, and fills the one
that `direction` computes.
"""

import torch

from ...core.dtypes import accumulator_of
from ...families.conv.problem import DGRAD, FPROP, WEIGHT, WGRAD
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
    """A tap at a time, so that this builds no columns either."""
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
