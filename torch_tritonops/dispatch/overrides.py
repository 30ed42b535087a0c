"""The kernels that stand in the dispatcher, and their way back to the native ones."""

import threading
import warnings
from dataclasses import dataclass
from typing import Any

import torch

from ..ops.record import Op
from ..runtime import INTERPRETED
from .calls import accelerate
from .report import count

_DISPATCH_KEY = "CPU" if INTERPRETED else "CUDA"

# No key lies beneath a backend's, so every call's set is this one. Asking for it would cost time.
_KEYSET = torch.DispatchKeySet(getattr(torch.DispatchKey, _DISPATCH_KEY))


@dataclass(frozen=True)
class Setting:
    ops: frozenset[str] = frozenset()
    force: bool = False


setting = Setting()
"""What the overrides obey. They stay registered, since removing one can crash a concurrent call."""


class _ThreadState(threading.local):
    declined: Op | None = None


_thread = _ThreadState()
_lock = threading.Lock()
_registered: dict[str, "_Override"] = {}


def register(op: Op) -> None:
    with _lock:
        for overload in op.overloads:
            if overload not in _registered:
                _registered[overload] = _Override(op, overload)


def unregister_all() -> None:
    """Give benchmarks PyTorch as it was. It is not safe while another thread runs ops."""
    with _lock:
        while _registered:
            _registered.popitem()[1].library._destroy()


class _Override:
    def __init__(self, op: Op, overload: str) -> None:
        self._op = op
        self._overload = overload
        self._own_kernels: list[Any] = []
        self._register()

    def _register(self) -> None:
        name = f"aten::{self._overload}"
        self._native = torch.library.get_kernel(name, _DISPATCH_KEY)
        self.library = torch.library.Library("aten", "IMPL")
        # Dynamo would otherwise trace into an override that runs eagerly in a compiled region.
        kernel = torch.compiler.disable(self._call)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self.library.impl(self._overload, kernel, _DISPATCH_KEY, allow_override=True)
        # Keeps this registration's C++ object alive for calls that are inside it during `_renew`.
        self._own_kernels.append(torch.library.get_kernel(name, _DISPATCH_KEY))

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        op, current = self._op, setting
        if op.name not in current.ops or _thread.declined is op:
            return self._call_native(args, kwargs)
        result = accelerate(op, current.force, args, kwargs.get("out"))
        if not isinstance(result, str):
            count(op.name, None)
            return result

        count(op.name, result)
        # A native `.out` form may call the plain one. That is the same call, already declined.
        outer, _thread.declined = _thread.declined, op
        try:
            return self._call_native(args, kwargs)
        finally:
            _thread.declined = outer

    def _call_native(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        native = self._native
        try:
            return native.call_boxed(_KEYSET, *args, **kwargs)
        except RuntimeError as error:
            if "SafeKernelFunction has been invalidated" not in str(error):
                raise
        self._renew(expired=native)
        return self._native.call_boxed(_KEYSET, *args, **kwargs)

    def _renew(self, expired: Any) -> None:
        """Another library removed its override from beneath ours, and with it our way back.

        The dispatcher shows only its topmost kernel, so ours has to step aside for a moment.
        """
        with _lock:
            if self._native is expired:
                self.library._destroy()
                self._register()
