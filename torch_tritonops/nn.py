"""The functions over sliding windows, and the convolutions, as modules."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from . import functional
from .core.dtypes import FLOATS
from .errors import InvalidProblemError
from .functional.geometry import (
    REDUCTIONS,
    Padding,
    PerDim,
    one_of,
    parse_geometry,
    parse_size,
    plain,
)
from .functional.problem import check_tensor

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Fold1d",
    "Fold2d",
    "Fold3d",
    "Unfold1d",
    "Unfold2d",
    "Unfold3d",
    "convert",
]

_Model = TypeVar("_Model", bound=torch.nn.Module)


class _Windowed(torch.nn.Module):
    """Like torch's own modules, a window module keeps its arguments as attributes that a caller may
    change.
    """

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
        # So that a mistake shows where it is made.
        parse_geometry(self._rank, **self._window())

    def _window(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


class _Unfold(_Windowed):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        unfold = functional.unfold1d, functional.unfold2d, functional.unfold3d
        return unfold[self._rank - 1](input, **self._window())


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
        fold = (functional.fold1d, functional.fold2d, functional.fold3d)[self._rank - 1]
        return fold(
            input, self.output_size, **self._window(), reduce=self.reduce, weight=self.weight
        )

    def _apply(self, fn: Callable[..., torch.Tensor], recurse: bool = True) -> Any:
        """No cast narrows the weight, whose smallest entries would become zeros."""
        before = self.weight
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if before is not None and self.weight is not None and self.weight.dtype != before.dtype:
            wide = torch.promote_types(before.dtype, self.weight.dtype.to_real())
            self.weight = before.to(self.weight.device, wide)
        return self

    def extra_repr(self) -> str:
        return f"output_size={self.output_size!r}, {super().extra_repr()}, reduce={self.reduce!r}"


class Unfold1d(_Unfold):
    """This module applies `functional.unfold1d`."""

    _rank = 1


class Unfold2d(_Unfold):
    """This module applies `functional.unfold2d`."""

    _rank = 2


class Unfold3d(_Unfold):
    """This module applies `functional.unfold3d`."""

    _rank = 3


class Fold1d(_Fold):
    """This module applies `functional.fold1d`."""

    _rank = 1


class Fold2d(_Fold):
    """This module applies `functional.fold2d`."""

    _rank = 2


class Fold3d(_Fold):
    """This module applies `functional.fold3d`."""

    _rank = 3


class _Convolution:
    _function: Callable[..., torch.Tensor]

    def _conv_forward(self: Any, input: torch.Tensor, weight: Any, bias: Any) -> Any:
        window = self.stride, self.padding, self.dilation, self.groups
        return self._function(input, weight, bias, *window, padding_mode=self.padding_mode)


class Conv1d(_Convolution, torch.nn.Conv1d):
    """This is `torch.nn.Conv1d`, with its arguments and `state_dict`, on `functional.conv1d`."""

    _function = staticmethod(functional.conv1d)


class Conv2d(_Convolution, torch.nn.Conv2d):
    """This is `torch.nn.Conv2d`, with its arguments and `state_dict`, on `functional.conv2d`."""

    _function = staticmethod(functional.conv2d)


class Conv3d(_Convolution, torch.nn.Conv3d):
    """This is `torch.nn.Conv3d`, with its arguments and `state_dict`, on `functional.conv3d`."""

    _function = staticmethod(functional.conv3d)


_CONVOLUTIONS: dict[type, type] = {
    torch.nn.Conv1d: Conv1d,
    torch.nn.Conv2d: Conv2d,
    torch.nn.Conv3d: Conv3d,
}


def convert(model: _Model) -> _Model:
    """Turn each `torch.nn` convolution, `Unfold` and `Fold` in `model` into ours, and return it.

    Each module stays the same object, so its parameters, its hooks and any optimizer carry over. A
    subclass may do more than convolve, and is left as it is. So is a complex convolution.
    """
    if not isinstance(model, torch.nn.Module):
        raise InvalidProblemError(f"model must be a module, got {type(model).__name__}")
    module: Any
    for module in model.modules():
        kind = type(module)
        if kind in _CONVOLUTIONS and module.weight.dtype in FLOATS:
            module.__class__ = _CONVOLUTIONS[kind]
        elif kind in (torch.nn.Unfold, torch.nn.Fold):
            module.__class__ = Unfold2d if kind is torch.nn.Unfold else Fold2d
            module.padding_mode, module.layout = "zeros", "columns"
        if kind is torch.nn.Fold:
            module.reduce = "sum"
            module.register_buffer("weight", None, persistent=False)
    return model
