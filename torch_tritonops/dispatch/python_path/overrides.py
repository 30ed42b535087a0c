"""The kernels that stand in the dispatcher, and their way back to the native ones."""

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Container
from typing import Any

import torch

from ...locks import fork_safe_lock
from ...ops import OPS
from ...ops.record import Op
from ...runtime import backend
from .. import verify
from ..setting import Setting
from ..untraced import untraced
from .calls import look_up, prepare

_DISPATCH_KEY = backend.DEVICE_TYPE.upper()

# No key lies beneath a backend's, so every call's set is this one. Asking for it would cost time.
_KEYSET = torch.DispatchKeySet(getattr(torch.DispatchKey, _DISPATCH_KEY))


class _ThreadState(threading.local):
    bypassed: Container[str] = ()


_thread = _ThreadState()
_lock = fork_safe_lock()


class _Bypass:
    """Runs `ops` natively on this thread alone."""

    def __init__(self, ops: Container[str]) -> None:
        self._ops = ops

    def __enter__(self) -> None:
        self._outer, _thread.bypassed = _thread.bypassed, self._ops

    def __exit__(self, *exception: object) -> None:
        _thread.bypassed = self._outer


class PythonPath:
    def __init__(self, why: str) -> None:
        self.description = f"off, so calls pass through Python: {why}"
        self.setting = Setting()
        self._overrides: dict[str, _Override] = {}
        self._tally: Counter[tuple[str, str | None]] = Counter()

    def register(self, names: frozenset[str]) -> frozenset[str]:
        ops = [OPS[name] for name in names if not OPS[name].needs_gate]
        with _lock:
            for op in ops:
                for overload in op.overloads:
                    if overload not in self._overrides:
                        self._overrides[overload] = _Override(self, op, overload)
        return frozenset([op.name for op in ops])

    def unregister_all(self) -> None:
        with _lock:
            while self._overrides:
                self._overrides.popitem()[1].library._destroy()

    def obey(self, setting: Setting) -> None:
        self.setting = setting

    def count(self, op: Op, reason: str | None) -> None:
        with _lock:
            self._tally[op.name, reason] += 1

    def tally(self) -> dict[tuple[str, str | None], int]:
        with _lock:
            return dict(self._tally)

    def cached_plans(self) -> int:
        return look_up.cache_info().currsize

    def forget_plans(self) -> None:
        look_up.cache_clear()


class _Override:
    def __init__(self, path: PythonPath, op: Op, overload: str) -> None:
        self._path = path
        self._op = op
        self._overload = overload
        self._own_kernels: list[Any] = []
        name, _, form = overload.partition(".")
        parameters = torch._C._get_schema(f"aten::{name}", form).arguments
        self._defaults = [(each.name, each.default_value) for each in parameters]
        self._written = -1 if parameters[-1].is_out else 0 if parameters[0].is_write else None
        self._register()

    def _register(self) -> None:
        name = f"aten::{self._overload}"
        self._native = torch.library.get_kernel(name, _DISPATCH_KEY)
        self.library = torch.library.Library("aten", "IMPL")
        kernel = functools.partial(untraced, self._call)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self.library.impl(self._overload, kernel, _DISPATCH_KEY, allow_override=True)
        # Keeps this registration's C++ object alive for calls that are inside it during `_renew`.
        self._own_kernels.append(torch.library.get_kernel(name, _DISPATCH_KEY))

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        op, setting = self._op, self._path.setting
        if op.name not in setting.ops or op.name in _thread.bypassed:
            return self._call_native(args, kwargs)
        arguments = (*args, *[kwargs.get(*each) for each in self._defaults[len(args) :]])
        ready = prepare(op, setting, arguments, self._written)
        if isinstance(ready, str):
            self._path.count(op, ready)
            # A native `.out` form may call the plain one. That is the same call, already declined.
            with _Bypass((op.name,)):
                return self._call_native(args, kwargs)

        prepared, addresses = ready
        out = None if self._written is None else arguments[self._written]
        if setting.verify:
            with _Bypass(OPS):
                native = self._call_on_a_copy(args, kwargs)
                result = prepared.run(addresses, out)
                verify.compare(op, arguments[: -1 if self._written else None], result, native)
        else:
            result = prepared.run(addresses, out)
        self._path.count(op, None)
        return result

    def _call_on_a_copy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._written == 0:
            args = (args[0].clone(), *args[1:])
        elif self._written:
            kwargs = kwargs | {"out": kwargs["out"].clone()}
        return self._call_native(args, kwargs)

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
