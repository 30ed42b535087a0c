"""What tracers and exporters need of a function that is called by name."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def one_fx_node(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`torch.fx.wrap` would hold only for calls from the module that calls it."""

    @functools.wraps(function)
    def traceable(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        for each in (*args, *kwargs.values()):
            if isinstance(each, torch.fx.Proxy):
                return each.tracer.create_proxy("call_function", traceable, args, kwargs)
        return function(*args, **kwargs)

    return traceable


def is_exporting_onnx() -> bool:
    """Importing `torch.onnx` only to ask would take a while."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Under `torch.jit.trace` sizes are tensors, which no rule could compare."""
    is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return tuple(map(int, tensor.shape)) if is_tracing else tuple(tensor.shape)
