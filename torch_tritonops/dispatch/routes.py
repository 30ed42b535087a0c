"""The choice between the native gate and the Python path, which is made once."""

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from ..locks import fork_safe_lock
from ..runtime import backend
from ..runtime.planning import Entry
from ..warn import warn_once
from .gate import Gate
from .gate.build import find_gate, load_gate
from .python_path import PythonPath
from .setting import Setting
from .untraced import untraced

Tally = dict[tuple[str, str | None], int]
"""Calls by op and by reason to decline; None for those that were accelerated."""


class Route(Protocol):
    """An executor with its plan cache, and what stands in the dispatcher to feed it."""

    description: str

    def register(self, names: frozenset[str]) -> frozenset[str]:
        """Returns those of the ops that it can stand in for. It is cheap to call again."""

    def unregister_all(self) -> None:
        """Give benchmarks PyTorch as it was. It is not safe while another thread runs ops."""

    def obey(self, setting: Setting) -> None: ...

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        """The results, or None for a decline. It waits for any compile, and counts nothing."""

    def tally(self) -> Tally: ...

    def cached_plans(self) -> int: ...

    def forget_plans(self) -> None: ...


_lock = fork_safe_lock()

chosen: Route | None = None
"""None until an op is first enabled."""


def execute(entry: Entry, *arguments: Any) -> torch.Tensor | None:
    """Run a function that is called by name, or return None. Its first argument is a tensor."""
    return untraced(_execute, entry, arguments) if backend.holds(arguments[0]) else None


def _execute(entry: Entry, arguments: Sequence[Any]) -> Any:
    return (chosen or _until_chosen()).call(entry, arguments)


@functools.cache
def _until_chosen() -> Route:
    """A function alone does not make its caller wait for the gate to be built."""
    with _lock, contextlib.suppress(OSError):
        if _is_gate_wanted() and (module := find_gate()):
            return _gate_from(module)
    return PythonPath("no op has been enabled")


_gate_from = functools.cache(Gate)


def _is_gate_wanted() -> bool:
    return os.environ.get("TORCH_TRITONOPS_GATE") != "0"


def choose() -> Route:
    global chosen
    with _lock:
        if chosen is None and not _is_gate_wanted():
            chosen = PythonPath("TORCH_TRITONOPS_GATE is 0")
        if chosen is None:
            try:
                chosen = _gate_from(load_gate())
            except (OSError, ImportError) as error:
                chosen = PythonPath(str(error))
                warn_once(
                    "gate",
                    "torch_tritonops could not build or load its native gate, so calls pass "
                    "through Python, with the same results but some microseconds slower, and "
                    "copy_ stays native. "
                    f"TORCH_TRITONOPS_GATE=0 silences this. {error}",
                )
        return chosen
