"""Unfold and fold over signals, images and volumes. docs/windows.md describes their arguments."""

import torch

from ...errors import UnsupportedError
from ..geometry import (
    REDUCTIONS,
    Geometry,
    Padding,
    PerDim,
    one_of,
    parse_geometry,
    parse_size,
    rank_of,
)
from ..problem import check_tensor
from ..tracing import one_fx_node
from . import derivatives


@one_fx_node
def unfold(
    input: torch.Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
) -> torch.Tensor:
    """Return the sliding windows of a signal, an image or a volume, as a matrix.

    Args:
        input: (batch, channels, *size), or with no batch if `kernel_size`, `dilation` or `stride`
            has an entry for each dim.
        kernel_size: A window's taps along each dim, or one number for all.
        dilation: From one tap to the next.
        padding: On both sides, or pairs of (before, after), or `"valid"`, `"same"` or `"cover"`.
        stride: From one window to the next.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        layout: `"columns"` is (channels * taps, windows), `"patches"` its transpose, and
            `"patches_channels_last"` (windows, taps * channels).
    """
    check_tensor("input", input)
    rank = rank_of(kernel_size, dilation, stride, default=input.ndim - 2)
    geometry = parse_geometry(rank, kernel_size, dilation, padding, stride, padding_mode, layout)
    return derivatives.unfold(input, geometry)


@one_fx_node
def fold(
    input: torch.Tensor,
    output_size: PerDim,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return the adjoint of `unfold`, whose arguments it shares.

    `output_size`, or one of the window's sizes, must have an entry for each dim. Where windows
    overlap, `reduce` is their `"sum"` or their `"mean"`. A `weight` scales each tap.
    """
    rank = rank_of(output_size, kernel_size, dilation, stride)
    geometry = parse_geometry(rank, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _fold(input, output_size, geometry, reduce, weight)


@one_fx_node
def unfold1d(
    input: torch.Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
) -> torch.Tensor:
    """Return the sliding windows of ([batch,] channels, length), as a matrix in `layout`."""
    geometry = parse_geometry(1, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _unfold(input, geometry)


@one_fx_node
def unfold2d(
    input: torch.Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
) -> torch.Tensor:
    """Return the sliding windows of ([batch,] channels, height, width), as a matrix in `layout`."""
    geometry = parse_geometry(2, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _unfold(input, geometry)


@one_fx_node
def unfold3d(
    input: torch.Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
) -> torch.Tensor:
    """Return the sliding windows of ([batch,] channels, depth, height, width), as a matrix in
    `layout`.
    """
    geometry = parse_geometry(3, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _unfold(input, geometry)


@one_fx_node
def fold1d(
    input: torch.Tensor,
    output_size: PerDim,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return the adjoint of `unfold1d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(1, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _fold(input, output_size, geometry, reduce, weight)


@one_fx_node
def fold2d(
    input: torch.Tensor,
    output_size: PerDim,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return the adjoint of `unfold2d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(2, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _fold(input, output_size, geometry, reduce, weight)


@one_fx_node
def fold3d(
    input: torch.Tensor,
    output_size: PerDim,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: Padding = 0,
    stride: PerDim = 1,
    *,
    padding_mode: str = "zeros",
    layout: str = "columns",
    reduce: str = "sum",
    weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return the adjoint of `unfold3d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(3, kernel_size, dilation, padding, stride, padding_mode, layout)
    return _fold(input, output_size, geometry, reduce, weight)


def _unfold(image: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    check_tensor("input", image)
    return derivatives.unfold(image, geometry)


def _fold(
    matrix: torch.Tensor,
    output_size: PerDim,
    geometry: Geometry,
    reduce: str,
    weight: torch.Tensor | None,
) -> torch.Tensor:
    check_tensor("input", matrix)
    if weight is not None:
        check_tensor("weight", weight)
        if derivatives.is_differentiated(weight):
            raise UnsupportedError(
                "weight must be a constant, got one that is being differentiated"
            )
    size = parse_size("output_size", output_size, len(geometry.kernel_size))
    return derivatives.fold(matrix, weight, size, one_of("reduce", reduce, REDUCTIONS), geometry)
