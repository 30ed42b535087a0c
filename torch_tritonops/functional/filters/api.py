"""The filters that users call. docs/convolutions.md describes their arguments."""

from typing import Any

import torch

from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.record import Function
from ...dispatch import routes
from ...errors import InvalidProblemError
from ...families.conv.problem import FPROP
from ...runtime.planning import Entry
from ..geometry import Padding, PerDim, parse_constant, parse_geometry
from ..library import is_recorded, is_unobserved
from ..problem import check_tensor
from ..tracing import one_fx_node, shape_of
from .calls import CONVOLUTION, DYNAMIC_FILTER, Call, is_channels_last
from .derivatives import apply
from .ops import autocast, uses_tf32


@one_fx_node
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
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups, padding_mode)


@one_fx_node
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
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups, padding_mode)


@one_fx_node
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
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups, padding_mode)


@one_fx_node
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
    call = Call(DYNAMIC_FILTER, FPROP, (), False, 1, geometry)
    if input.ndim == 3 and weight.ndim == 4:
        return apply(*autocast((input[None], weight[None], None)), call)[0]
    return apply(*autocast((input, weight, None)), call)


def _convolve(rank: int, image: Any, weight: Any, bias: Any, *options: Any) -> torch.Tensor:
    # Parsing takes longer than a small layer does, so a plain call is keyed as it was written.
    if (
        is_unobserved(image, weight, bias)
        and isinstance(image, torch.Tensor)
        and not is_recorded(image, weight, bias)
        and not torch._C._is_any_autocast_enabled()
    ):
        output = routes.execute(_AS_WRITTEN, image, weight, bias, uses_tf32(image), rank, *options)
        if output is not None:
            return output
    check_tensor("input", image)
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    if image.ndim == rank + 1:
        return _convolve(rank, image[None], weight, bias, *options)[0]
    if image.ndim != rank + 2 or weight.ndim != rank + 2:
        raise InvalidProblemError(
            f"weight must have {rank + 2} dims, and input as many or one fewer, "
            f"got shapes {tuple(weight.shape)} and {tuple(image.shape)}"
        )
    call = _parse(image, weight, shape_of(weight)[2:], *options)
    return apply(*autocast((image, weight, bias)), call)


def _lower_as_written(
    plan: PlanBuilder, image: Operand, weight: Any, bias: Any, tf32: bool, rank: int, *options: Any
) -> Operand:
    operands = (image, weight) if bias is None else (image, weight, bias)
    are_tensors = all(isinstance(each, Operand) for each in operands)
    if not are_tensors or not len(image.sizes) == len(weight.sizes) == rank + 2:
        raise Decline("the operands are not a batch and its filters")
    return _parse(image, weight, weight.sizes[2:], *options).lower(plan, tf32, *operands)


_AS_WRITTEN = Entry(Function("convolution", _lower_as_written))


def _parse(image: Any, weight: Any, kernel: tuple[int, ...], *options: Any) -> Call:
    *window, groups, mode = options
    stride, padding, dilation = map(_alone, window)
    geometry = parse_geometry(len(kernel), kernel, dilation, padding, stride, mode, "columns")
    channels_last = is_channels_last(image) or is_channels_last(weight)
    groups = parse_constant("groups", groups, groups, 1)
    return Call(CONVOLUTION, FPROP, (), channels_last, groups, geometry)


def _alone(given: Any) -> Any:
    """PyTorch's convolutions repeat a lone entry for every dim."""
    is_lone = isinstance(given, (tuple, list)) and len(given) == 1 and isinstance(given[0], int)
    return given[0] if is_lone else given
