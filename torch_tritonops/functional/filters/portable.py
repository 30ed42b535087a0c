"""The filters in plain PyTorch, for devices that the kernels do not run on.

Each takes an image that is padded already, a weight and an output, and fills the one wanted.
"""

import torch

from ...ops.dtypes import accumulator_of
from ...plans.filtering import IMAGE, OUTPUT, WEIGHT
from .problems import Filter


def convolution(tensors: list[torch.Tensor], wanted: int, filter: Filter) -> None:
    image, weight, output, *bias = tensors
    _, dilation, _, stride, _ = zip(*filter.windows.window.slides, strict=True)
    none = [0] * len(stride)
    options = stride, none, dilation, False, none, filter.groups
    if wanted == OUTPUT:
        result = torch.convolution(image, weight, next(iter(bias), None), *options)
    else:
        mask = wanted == IMAGE, wanted == WEIGHT, False
        backward = torch.ops.aten.convolution_backward
        result = backward(output, image, weight, None, *options, mask)[wanted]
    tensors[wanted].copy_(result)


def dynamic_filter(tensors: list[torch.Tensor], wanted: int, filter: Filter) -> None:
    """A tap at a time, so that this builds no columns either."""
    wide = [
        torch.zeros_like(each, dtype=accumulator_of(each.dtype))
        if role == wanted
        else each.to(accumulator_of(each.dtype))
        for role, each in enumerate(tensors)
    ]
    windows, output = (each.unflatten(1, (filter.groups, -1)) for each in wide[::2])
    for dim, slide in enumerate(filter.windows.window.slides, start=3):
        windows = windows.unfold(dim, slide.span, slide.stride)[..., :: slide.dilation]
    by_tap = [pixels for row in windows.unbind(-2) for pixels in row.unbind(-1)]
    for pixels, weight in zip(by_tap, wide[WEIGHT].split(1, dim=2), strict=True):
        if wanted == OUTPUT:
            output += pixels * weight
        elif wanted == IMAGE:
            pixels += output * weight
        else:
            weight += (pixels * output).sum(2, keepdim=True)
    tensors[wanted].copy_(wide[wanted])
