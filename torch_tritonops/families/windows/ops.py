"""ATen's ops over sliding windows."""

import functools
import math
from typing import Any

import torch

from ...core.dtypes import COMPLEX, FLOATS
from ...core.integers import INT32_MAX
from ...core.operand import Operand
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.record import Op, wrapped_dim
from ...core.window import Slide, Window
from .plan import Folding, plan_fold, plan_overlap_add, plan_unfold

Pair = tuple[int, ...]

_NOT_PAIRS = "an argument does not have two entries"
_OUT_OF_RANGE = "a size, stride, dilation or padding is out of range"

_DTYPES = *FLOATS, *COMPLEX, torch.bool


def _lower_im2col(plan: PlanBuilder, image: Operand, *geometry: Pair) -> Operand:
    _check_dims(image, 3)
    *batch, channels = image.sizes[:-2]
    window, windows = _fitting_window(image.sizes[-2:], geometry)
    columns = plan.output((*batch, channels * window.taps, windows), image.dtype)
    plan_unfold(plan, columns, image, window)
    return columns


def _lower_col2im(plan: PlanBuilder, columns: Operand, size: Pair, *geometry: Pair) -> Operand:
    _check_dims(columns, 2)
    *batch, rows, given = columns.sizes
    window, windows = _fitting_window(size, geometry)
    if rows % window.taps:
        raise Decline("the rows are not a multiple of the window's size")
    if given != windows:
        raise Decline("the columns do not match the number of windows")
    image = plan.output((*batch, rows // window.taps, *size), columns.dtype)
    plan_fold(plan, image, columns, Folding(window))
    return image


def _lower_unfold_backward(
    plan: PlanBuilder, windows: Operand, sizes: tuple[int, ...], dim: int, taps: int, step: int
) -> Operand:
    if not sizes:
        raise Decline("the input has no dims")
    dim = wrapped_dim(dim, len(sizes))
    if min(sizes) < 0 or not 0 < taps <= min(sizes[dim], INT32_MAX) or not 0 < step <= INT32_MAX:
        raise Decline(_OUT_OF_RANGE)
    slide = Slide(taps, stride=step)
    if windows.sizes != (*sizes[:dim], slide.windows(sizes[dim]), *sizes[dim + 1 :], taps):
        raise Decline("the gradient does not match the windows")
    output = plan.output(sizes, windows.dtype)
    plan_overlap_add(plan, output, windows, dim, slide)
    return output


def _check_dims(tensor: Operand, after_batch: int) -> None:
    if len(tensor.sizes) - after_batch not in (0, 1):
        raise Decline("the input has the wrong number of dims")
    if 0 in tensor.sizes[-after_batch:]:
        raise Decline("a dim other than the batch is empty")


def _fitting_window(size: Pair, geometry: tuple[Pair, ...]) -> tuple[Window, int]:
    """Return the window, and how many fit."""
    if len(size) != 2:
        raise Decline(_NOT_PAIRS)
    window = _valid_window(geometry)
    if min(size) < 1:
        raise Decline(_OUT_OF_RANGE)
    counts = window.counts(size)
    if min(counts) < 1:
        raise Decline("the window is larger than the padded input")
    return window, math.prod(counts)


@functools.lru_cache(256)
def _valid_window(geometry: tuple[Pair, ...]) -> Window:
    if any(len(pair) != 2 for pair in geometry):
        raise Decline(_NOT_PAIRS)
    window = Window.of(*geometry)
    if not all(slide.is_valid for slide in window.slides):
        raise Decline(_OUT_OF_RANGE)
    # ATen's own arithmetic overflows near 2**63. Whatever it then does, it is the one to do it.
    if max(max(pair) for pair in geometry) > INT32_MAX:
        raise Decline(TOO_LARGE)
    return window


def _fold_tolerance(result: torch.Tensor, *_: Any) -> torch.Tensor:
    """Return a fold's tolerance.

    On a GPU the order is ATen's. On the CPU ATen has another, and adds in the tensor's dtype.
    """
    if result.is_cuda or result.dtype == torch.bool:
        return torch.zeros((), device=result.device)
    return 16 * torch.finfo(result.dtype).eps * result.abs().nan_to_num(posinf=0).max().double()


IM2COL = Op(
    name="im2col",
    overloads=("im2col", "im2col.out"),
    dtypes=_DTYPES,
    lower=_lower_im2col,
    reached_by=("`F.unfold`", "`nn.Unfold`", "the backward of fold"),
    example=lambda x: torch.nn.functional.unfold(x, 3, padding=1, stride=2),
)

COL2IM = Op(
    name="col2im",
    overloads=("col2im", "col2im.out"),
    dtypes=_DTYPES,
    lower=_lower_col2im,
    reached_by=("`F.fold`", "`nn.Fold`", "the backward of unfold"),
    example=lambda x: torch.nn.functional.fold(x, (8, 10), 3, padding=1, stride=2),
    tolerance=_fold_tolerance,
)

UNFOLD_BACKWARD = Op(
    name="unfold_backward",
    overloads=("unfold_backward",),
    dtypes=(*FLOATS, *COMPLEX),
    lower=_lower_unfold_backward,
    reached_by=("the backward of `Tensor.unfold`", "`torch.istft`"),
    example=lambda x: torch.ops.aten.unfold_backward(x, (2, 150), 1, 20, 5),
    free_plans=0,
)
