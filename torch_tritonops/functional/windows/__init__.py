"""Unfold and fold over signals, images and volumes. docs/windows.md describes their arguments."""

import torch

from ...errors import UnsupportedError
from ..geometry import REDUCTIONS, Geometry, Padding, PerDim, one_of, parse_geometry, parse_size
from ..problem import check_tensor
from . import derivatives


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
    """The sliding windows of ([batch,] channels, length), as a matrix in `layout`."""
    geometry = parse_geometry(1, kernel_size, dilation, padding, stride, padding_mode, layout)
    return unfold(input, geometry)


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
    """The sliding windows of ([batch,] channels, height, width), as a matrix in `layout`."""
    geometry = parse_geometry(2, kernel_size, dilation, padding, stride, padding_mode, layout)
    return unfold(input, geometry)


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
    """The sliding windows of ([batch,] channels, depth, height, width), as a matrix in `layout`."""
    geometry = parse_geometry(3, kernel_size, dilation, padding, stride, padding_mode, layout)
    return unfold(input, geometry)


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
    """The adjoint of `unfold1d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(1, kernel_size, dilation, padding, stride, padding_mode, layout)
    return fold(input, output_size, geometry, reduce, weight)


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
    """The adjoint of `unfold2d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(2, kernel_size, dilation, padding, stride, padding_mode, layout)
    return fold(input, output_size, geometry, reduce, weight)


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
    """The adjoint of `unfold3d`: windows summed, or averaged, where they overlap."""
    geometry = parse_geometry(3, kernel_size, dilation, padding, stride, padding_mode, layout)
    return fold(input, output_size, geometry, reduce, weight)


def unfold(image: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    check_tensor("input", image)
    return derivatives.unfold(image, geometry)


def fold(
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
