"""What tracers and exporters need of a function that is called by name."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def one_fx_node(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function a single node of an FX graph.

    `torch.fx.wrap` would hold only for calls from the module that calls it.
    """

    @functools.wraps(function)
    def traceable(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        for each in (*args, *kwargs.values()):
            if isinstance(each, torch.fx.Proxy):
                return each.tracer.create_proxy("call_function", traceable, args, kwargs)
        return function(*args, **kwargs)

    return traceable


def is_exporting_onnx() -> bool:
    """Return whether an ONNX export is running.

    Importing `torch.onnx` only to ask would take a while.
    """
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def is_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Return the shape in integers.

    Under `torch.jit.trace` sizes are tensors, which no rule could compare.
    """
    return tuple(map(int, tensor.shape)) if is_tracing() else tuple(tensor.shape)


def held_to_its_shape(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, so that a trace raises for another shape, for which its loops would be
    wrong.

    `expand` refuses any other size but 1, and the view refuses that.
    """
    return tensor.view_as(tensor.expand(shape_of(tensor)))
