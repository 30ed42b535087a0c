"""The filters that users call. docs/convolutions.md describes their arguments."""

import functools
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
from .calls import CONVOLUTION, DYNAMIC_FILTER, Call
from .derivatives import apply, record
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
    """Compute `F.conv1d`, with any padding and no padded copy."""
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
    """Compute `F.conv2d`, with any padding and no padded copy."""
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
    """Compute `F.conv3d`, with any padding and no padded copy."""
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
    """Return each window's sum under weights of its own: ([batch,] groups, taps, out_height,
    out_width).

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
    if is_unobserved(image, weight, bias) and isinstance(image, torch.Tensor):
        output: torch.Tensor | None = _convolve_as_written(image, weight, bias, rank, *options)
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
    call = _parse(shape_of(weight)[2:], *options).in_format_of(image, weight)
    return apply(*autocast((image, weight, bias)), call)


def _convolve_as_written(image: Any, weight: Any, bias: Any, rank: int, *options: Any) -> Any:
    """Key a plain call as it was written, since parsing takes longer than a small layer does."""
    if torch._C._is_any_autocast_enabled():
        image, weight, bias = autocast((image, weight, bias))
    output = routes.execute(_AS_WRITTEN, image, weight, bias, uses_tf32(image), rank, *options)
    if output is None or not is_recorded(image, weight, bias):
        return output
    try:
        call = _parse_again(weight.shape[2:], *options)
    except TypeError:  # one of them is a list
        call = _parse(weight.shape[2:], *options)
    return record(image, weight, bias, call, output)


def _lower_as_written(
    plan: PlanBuilder, image: Operand, weight: Any, bias: Any, tf32: bool, rank: int, *options: Any
) -> Operand:
    operands = (image, weight) if bias is None else (image, weight, bias)
    are_tensors = all(isinstance(each, Operand) for each in operands)
    if not are_tensors or not len(image.sizes) == len(weight.sizes) == rank + 2:
        raise Decline("the operands are not a batch and its filters")
    call = _parse(weight.sizes[2:], *options).in_format_of(image, weight)
    return call.lower(plan, tf32, *operands)


_AS_WRITTEN = Entry(Function("convolution", _lower_as_written))


def _parse(kernel: tuple[int, ...], *options: Any) -> Call:
    *window, groups, mode = options
    stride, padding, dilation = map(_alone, window)
    geometry = parse_geometry(len(kernel), kernel, dilation, padding, stride, mode, "columns")
    groups = parse_constant("groups", groups, groups, 1)
    return Call(CONVOLUTION, FPROP, (), False, groups, geometry)


_parse_again = functools.lru_cache(1024)(_parse)


def _alone(given: Any) -> Any:
    """Return a sequence of one as its entry.

    PyTorch's convolutions repeat a lone entry for every dim.
    """
    is_lone = isinstance(given, (tuple, list)) and len(given) == 1 and isinstance(given[0], int)
    return given[0] if is_lone else given
