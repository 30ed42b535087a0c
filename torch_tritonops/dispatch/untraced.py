"""Keeping torch.compile out of the switch."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch._compile import _disable_dynamo

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@_disable_dynamo  # unlike `torch.compiler.disable`, it imports Dynamo only when called
def untraced(
    function: Callable[_Parameters, _Result], *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """Call `function` as plain Python. Dynamo would try to trace it, and warn that it cannot."""
    return function(*args, **kwargs)
