"""Keeping torch.compile out of this package's Python."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..internals import MISSING
from ..tracebacks import without_our_frames

_Result = TypeVar("_Result")


def untraced(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Call `function` as plain Python, also from inside a compiled region."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        error.__traceback__ = without_our_frames(error.__traceback__)
        raise  # which, unlike raising it by name, does not add this frame again


# What `torch.compiler.disable` achieves, without the seconds that it takes to import Dynamo: the
# tracer does not inline this function, and the frame hook skips it and all that it calls.
untraced._torchdynamo_disable = True  # type: ignore[attr-defined]
try:
    _hook: Any = torch._C._dynamo.eval_frame
    _skip = _hook._FrameAction.SKIP
    _hook.set_code_exec_strategy(untraced.__code__, _hook._FrameExecStrategy(_skip, _skip))
except (AttributeError, TypeError):
    if not MISSING:
        MISSING.append("Dynamo's frame hook")
