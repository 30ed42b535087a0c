"""The filters that users call. docs/convolutions.md describes their arguments."""

from typing import Any

import torch

from ...errors import InvalidProblemError
from ...plans.filtering import OUTPUT
from ..geometry import Padding, PerDim, parse_constant, parse_geometry
from ..windows import check_tensor
from .calls import CONVOLUTION, DYNAMIC_FILTER, Call, is_channels_last
from .derivatives import apply
from .ops import autocast


def conv1d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: PerDim = 1,
    padding: Padding = 0,
    dilation: PerDim = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> torch.Tensor:
    """`F.conv1d`, with any padding and no padded copy."""
    return _convolve(1, input, weight, bias, (dilation, padding, stride), groups, padding_mode)


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: PerDim = 1,
    padding: Padding = 0,
    dilation: PerDim = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> torch.Tensor:
    """`F.conv2d`, with any padding and no padded copy."""
    return _convolve(2, input, weight, bias, (dilation, padding, stride), groups, padding_mode)


def conv3d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: PerDim = 1,
    padding: Padding = 0,
    dilation: PerDim = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> torch.Tensor:
    """`F.conv3d`, with any padding and no padded copy."""
    return _convolve(3, input, weight, bias, (dilation, padding, stride), groups, padding_mode)


def dynamic_filter2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
) -> torch.Tensor:
    """Each window's sum under weights of its own: ([batch,] groups, taps, out_height, out_width).

    A group serves `channels / groups` consecutive channels.
    """
    check_tensor("input", input)
    check_tensor("weight", weight)
    geometry = parse_geometry(2, kernel_size, dilation, padding, stride, "zeros", "columns")
    call = Call(DYNAMIC_FILTER, OUTPUT, (), False, 1, geometry)
    if input.ndim == 3 and weight.ndim == 4:
        return apply(*autocast((input[None], weight[None], None)), call)[0]
    return apply(*autocast((input, weight, None)), call)


def _convolve(
    rank: int,
    image: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    window: tuple[PerDim, Padding, PerDim],
    groups: int,
    padding_mode: str,
) -> torch.Tensor:
    check_tensor("input", image)
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    if image.ndim == rank + 1:
        return _convolve(rank, image[None], weight, bias, window, groups, padding_mode)[0]
    if image.ndim != rank + 2 or weight.ndim != rank + 2:
        raise InvalidProblemError(
            f"weight must have {rank + 2} dims, and input as many or one fewer, "
            f"got shapes {tuple(weight.shape)} and {tuple(image.shape)}"
        )
    dilation, padding, stride = map(_alone, window)
    kernel = tuple(weight.shape)[2:]
    geometry = parse_geometry(rank, kernel, dilation, padding, stride, padding_mode, "columns")
    channels_last = is_channels_last(image) or is_channels_last(weight)
    groups = parse_constant("groups", groups, groups, 1)
    call = Call(CONVOLUTION, OUTPUT, (), channels_last, groups, geometry)
    return apply(*autocast((image, weight, bias)), call)


def _alone(given: Any) -> Any:
    """PyTorch's convolutions repeat a lone entry for every dim."""
    is_lone = isinstance(given, (tuple, list)) and len(given) == 1 and isinstance(given[0], int)
    return given[0] if is_lone else given
