"""Sliding windows: unfold and fold."""

import functools
import math

import torch

from ..integers import INT32_MAX
from ..layout import Layout
from ..plans.fold import plan_fold
from ..plans.fold_launch import Reduction
from ..plans.overlap_add import plan_overlap_add
from ..plans.plan import Decline, Plan, Request
from ..plans.unfold import plan_unfold
from ..window import Slide, Window
from . import leeway
from .dtypes import COMPLEX, FLOATS, SUMMANDS
from .record import Op, Operand, wrapped_dim

Pair = tuple[int, ...]

_NOT_PAIRS = "an argument does not have two entries"
_OUT_OF_RANGE = "a size, stride, dilation or padding is out of range"

_DTYPES = *FLOATS, *COMPLEX, torch.bool


def _lower_im2col(request: Request, image: Operand, *geometry: Pair) -> Plan:
    layout = _batched(image, 4)
    window, _ = _fitting_window(layout.sizes[2:], geometry)
    return _like_input(plan_unfold(layout, window, request), image, layout)


def _lower_col2im(request: Request, columns: Operand, size: Pair, *geometry: Pair) -> Plan:
    layout = _batched(columns, 3)
    window, counts = _fitting_window(size, geometry)
    if layout.sizes[1] % window.taps:
        raise Decline("the rows are not a multiple of the window's size")
    if layout.sizes[2] != math.prod(counts):
        raise Decline("the columns do not match the number of windows")
    plan = plan_fold(layout, size, window, Reduction(SUMMANDS[columns.dtype]), request)
    return _like_input(plan, columns, layout)


def _lower_unfold_backward(
    request: Request, windows: Operand, sizes: tuple[int, ...], dim: int, taps: int, step: int
) -> Plan:
    if not sizes:
        raise Decline("the input has no dims")
    dim = wrapped_dim(dim, len(sizes))
    if (
        min(sizes) < 0
        or not 0 < taps <= sizes[dim]
        or not 0 < step <= INT32_MAX
        or taps > INT32_MAX
    ):
        raise Decline(_OUT_OF_RANGE)
    count = Slide(taps, stride=step).windows(sizes[dim])
    if windows.layout.sizes != (*sizes[:dim], count, *sizes[dim + 1 :], taps):
        raise Decline("the gradient does not match the windows")
    return plan_overlap_add(windows.layout, sizes, dim, step, SUMMANDS[windows.dtype], request)


def _batched(tensor: Operand, rank: int) -> Layout:
    layout = tensor.layout.unsqueezed(0) if len(tensor.layout.sizes) == rank - 1 else tensor.layout
    if len(layout.sizes) != rank:
        raise Decline("the input has the wrong number of dims")
    if 0 in layout.sizes[1:]:
        raise Decline("a dim other than the batch is empty")
    return layout


def _like_input(plan: Plan, tensor: Operand, batched: Layout) -> Plan:
    """Drop the batch dim again if the input had none."""
    added = len(batched.sizes) - len(tensor.layout.sizes)
    return Plan(plan.sizes[added:], plan.strides[added:], plan.launches) if added else plan


def _fitting_window(size: Pair, geometry: tuple[Pair, ...]) -> tuple[Window, Pair]:
    """The window, and how many fit along each dim."""
    if len(size) != 2:
        raise Decline(_NOT_PAIRS)
    window = _valid_window(geometry)
    if min(size) < 1:
        raise Decline(_OUT_OF_RANGE)
    counts = window.counts(size)
    if min(counts) < 1:
        raise Decline("the window is larger than the padded input")
    return window, counts


@functools.lru_cache(256)
def _valid_window(geometry: tuple[Pair, ...]) -> Window:
    if any(len(pair) != 2 for pair in geometry):
        raise Decline(_NOT_PAIRS)
    window = Window.of(*geometry)
    if not all(slide.is_valid for slide in window.slides):
        raise Decline(_OUT_OF_RANGE)
    # ATen's own arithmetic overflows near 2**63. Whatever it then does, it is the one to do it.
    if max(max(pair) for pair in geometry) > INT32_MAX:
        raise Decline("the sizes are too large")
    return window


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
    leeway=leeway.of_fold,
)

UNFOLD_BACKWARD = Op(
    name="unfold_backward",
    overloads=("unfold_backward",),
    dtypes=(*FLOATS, *COMPLEX),
    lower=_lower_unfold_backward,
    reached_by=("the backward of `Tensor.unfold`", "`torch.istft`"),
    example=lambda x: torch.ops.aten.unfold_backward(x, (2, 150), 1, 20, 5),
    patient=True,
)
