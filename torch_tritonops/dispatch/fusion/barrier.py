"""What passes the barrier without a flush, and what flushes although it calls no op."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Container
from typing import Any

import torch
import torch.utils.dlpack

_KEY = "Fake"  # as in the gate's `barrier.hpp`

# The gate has kernels for these, which keep the view of a held result held.
_BASIC_VIEWS = "as_strided", "view", "_unsafe_view", "_reshape_alias", "alias"

# These read no data, or do nothing but call other ops, which may then be held.
_TRANSPARENT = (
    *("empty.memory_format", "empty_strided", "empty_like", "new_empty", "new_empty_strided"),
    *("is_same_size", "_has_same_storage_numel", "unsafe_split.Tensor", "stack", "sum", "mean"),
    "embedding",
    *(f"{name}.Scalar" for name in ("add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_")),
)

# Each may free, read or write memory, wait for it, or change where new memory comes from.
_FLUSHING: tuple[tuple[Any, str], ...] = (
    (torch.UntypedStorage, "resize_"),
    (torch.cuda.CUDAGraph, "capture_begin capture_end replay"),
    (torch.cuda.Stream, "query"),
    (torch.cuda.Event, "record"),
    (torch._C, "_cuda_emptyCache"),
    (torch.cuda.memory, "_cuda_beginAllocateCurrentThreadToPool _cuda_endAllocateToPool"),
)

# Each gives another library a pointer to its first argument, which that may keep.
_EXPORTING: tuple[tuple[Any, str], ...] = (
    (torch._C, "_to_dlpack _to_dlpack_versioned"),
    (torch.utils.dlpack, "to_dlpack"),
    (torch, "to_dlpack"),
)

# Each of these modules of torch.optim has a function that updates lists of tensors, by ops alone.
_OPTIMIZERS = "adam", "sgd", "adagrad", "rmsprop"

_libraries: list[torch.library.Library] = []  # one that is freed takes its kernels with it


def set_up(gate: Any, held: Container[str]) -> None:
    """Complete the barrier of the gate's module, which has kernels for the `held` overloads."""
    key = torch._C._dispatch_key_parse(_KEY)
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    for name in torch._C._dispatch_get_all_op_names():
        overload = name.removeprefix("aten::")
        if overload != name and overload not in held and _is_transparent(overload):
            library.m.impl(overload, _KEY, torch.library.fallthrough_kernel, False)  # type: ignore[union-attr]
    # Higher-order ops dispatch in Python, on the thread's keys.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for op in torch._ops._higher_order_ops.values():
        op.fallthrough(key)

    def flushing(name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        gate.flush(name)
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
            return function(*args, **kwargs)

    def exporting(name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        gate.note_export(next(iter([*args, *kwargs.values()])))
        return result

    def joining(name: str, function: Any, *args: Any) -> Any:
        gate.join()
        return function(*args)

    def updating(name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        try:
            gate.set_updating(True)
            return function(*args, **kwargs)
        finally:
            gate.set_updating(False)

    updates = [(sys.modules.get(f"torch.optim.{x}"), f"_multi_tensor_{x}") for x in _OPTIMIZERS]
    for wrapper, table in (flushing, _FLUSHING), (exporting, _EXPORTING), (updating, updates):
        for owner, names in table:
            for name in filter(functools.partial(hasattr, owner), names.split()):
                setattr(owner, name, _wrapped(getattr(owner, name), wrapper))
    interface = vars(torch.Tensor)["__cuda_array_interface__"]
    torch.Tensor.__cuda_array_interface__ = property(_wrapped(interface.fget, exporting))  # type: ignore[method-assign,assignment]
    threading.Thread._bootstrap_inner = _wrapped(threading.Thread._bootstrap_inner, joining)  # type: ignore[attr-defined]
    os.register_at_fork(before=functools.partial(gate.flush, "a fork"))
    atexit.register(gate.stop_fusing)


def _wrapped(function: Any, wrapper: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function.__name__, function, *args, **kwargs)

    return wrapped


def _is_transparent(overload: str) -> bool:
    """Return whether an op only makes a view, or only calls other ops.

    Autograd has decomposed the latter kind before it comes to the barrier, but in inference mode.
    """
    if overload in _BASIC_VIEWS or overload in _TRANSPARENT:
        return overload in _TRANSPARENT
    has_kernel = functools.partial(
        torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{overload}"
    )
    if has_kernel("CompositeImplicitAutograd"):
        return not any(map(has_kernel, ("CPU", "CUDA", "CompositeExplicitAutograd")))
    name, _, form = overload.partition(".")
    schema = torch._C._get_schema(f"aten::{name}", form)
    is_view = not schema.is_mutable and any(each.alias_info for each in schema.returns)
    return is_view and has_kernel("CompositeExplicitAutograd")
