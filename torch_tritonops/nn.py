"""The functions over sliding windows, as modules."""

import torch

from .functional import windows
from .functional.geometry import (
    REDUCTIONS,
    Geometry,
    Padding,
    PerDim,
    one_of,
    parse_geometry,
    parse_size,
    plain,
)
from .functional.problem import check_tensor

__all__ = ["Fold1d", "Fold2d", "Fold3d", "Unfold1d", "Unfold2d", "Unfold3d"]


class _Windowed(torch.nn.Module):
    """Like torch's own modules, it keeps its arguments as attributes that a caller may change."""

    _rank: int
    _shown = "kernel_size", "dilation", "padding", "stride", "padding_mode", "layout"

    def __init__(
        self,
        kernel_size: PerDim,
        dilation: PerDim = 1,
        padding: Padding = 0,
        stride: PerDim = 1,
        *,
        padding_mode: str = "zeros",
        layout: str = "columns",
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.stride = map(plain, (kernel_size, dilation, stride))
        self.padding, self.padding_mode, self.layout = plain(padding), padding_mode, layout
        self._geometry()  # so that a mistake shows where it is made

    def _geometry(self) -> Geometry:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return parse_geometry(self._rank, *window, self.padding_mode, self.layout)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class _Unfold(_Windowed):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return windows.unfold(input, self._geometry())


class _Fold(_Windowed):
    weight: torch.Tensor | None

    def __init__(
        self,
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
    ) -> None:
        window = kernel_size, dilation, padding, stride
        super().__init__(*window, padding_mode=padding_mode, layout=layout)
        parse_size("output_size", output_size, self._rank)
        self.output_size, self.reduce = plain(output_size), one_of("reduce", reduce, REDUCTIONS)
        if weight is not None:
            check_tensor("weight", weight)
        # It follows the module to a device, but it is an argument like the others and not state.
        self.register_buffer("weight", weight, persistent=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return windows.fold(input, self.output_size, self._geometry(), self.reduce, self.weight)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size!r}, {super().extra_repr()}, reduce={self.reduce!r}"


class Unfold1d(_Unfold):
    """`functional.unfold1d` as a module."""

    _rank = 1


class Unfold2d(_Unfold):
    """`functional.unfold2d` as a module."""

    _rank = 2


class Unfold3d(_Unfold):
    """`functional.unfold3d` as a module."""

    _rank = 3


class Fold1d(_Fold):
    """`functional.fold1d` as a module."""

    _rank = 1


class Fold2d(_Fold):
    """`functional.fold2d` as a module."""

    _rank = 2


class Fold3d(_Fold):
    """`functional.fold3d` as a module."""

    _rank = 3
