"""Overrides written in Python, for a machine that cannot build the gate."""

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..core.record import Op
from ..families import OPS
from ..locks import fork_safe_lock
from ..runtime import backend
from ..runtime.executor import Call, look_up
from ..runtime.planning import Entry
from . import verify
from .schema import entry_for, schema_of
from .setting import Setting
from .untraced import untraced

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
                new = {x: entry_for(op, x) for x in op.overloads if x not in self._overrides}
                for overload, entry in new.items():
                    self._overrides[overload] = _Override(self, op, overload, entry)
        return frozenset([op.name for op in ops])

    def unregister_all(self) -> None:
        with _lock:
            while self._overrides:
                self._overrides.popitem()[1].library._destroy()

    def obey(self, setting: Setting) -> None:
        self.setting = setting

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        call = Call(entry, arguments)
        return None if call.prepare(force=True, compile=True) else call.run()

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
    def __init__(self, path: PythonPath, op: Op, overload: str, entry: Entry) -> None:
        self._path, self._op, self._overload, self._entry = path, op, overload, entry
        self._own_kernels: list[Any] = []
        self._defaults = [(each.name, each.default_value) for each in schema_of(overload).arguments]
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
        call = Call(self._entry, arguments)
        if reason := call.prepare(setting.force, setting.compile):
            self._path.count(op, reason)
            # A native `.out` form may call the plain one. That is the same call, already declined.
            with _Bypass((op.name,)):
                return self._call_native(args, kwargs)
        if setting.verify:
            with _Bypass(OPS):
                copies = {id(each): each.clone() for each in call.written}
                twins = tree_map_only(torch.Tensor, lambda x: copies.get(id(x), x), (args, kwargs))
                native = tree_leaves((self._call_native(*twins), list(copies.values())))
                results = call.run()
                inputs = arguments[: len(arguments) - self._entry.outs]
                verify.compare(op, inputs, tree_leaves((results, call.written)), native)
        else:
            results = call.run()
        self._path.count(op, None)
        return results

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
