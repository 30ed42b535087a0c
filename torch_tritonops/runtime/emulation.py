"""A launch in Triton's interpreter, corrected where that differs from a GPU.

So the kernels need no branch of their own for it. The corrections last for one launch of ours.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from ..core.device.vectors import load_vectors
from ..core.variant import Passed, Variant, map_leaves
from ..errors import OutOfBoundsError
from ..locks import fork_safe_lock
from .compiler import ASSERT_OPTIONS

_NUMPY_TYPES = {"i32": "int32", "u32": "uint32", "i64": "int64"}
# What our inline assembly computes, by a mnemonic in it.
_ASSEMBLY: dict[str, Callable[..., tl.tensor | None]] = {
    "ex2": lambda x: _in_float64(np.exp2, x),
    "rcp": lambda x: _in_float64(np.reciprocal, x),
    "hi.u32": lambda a, b, base: base + a.to(tl.uint32).to(tl.int64) * b.to(tl.uint32).to(tl.int64),
    "hi.s32": lambda a, b, base: base + a.to(tl.int64) * b.to(tl.int64),
    "add.rn": lambda a, b: a + b,
    "fma.rn": lambda x, y: tl.where(x != x, 0x7FFFFFFF, (x * y + 0.0).to(tl.int32, bitcast=True)),
    "mov.b32": lambda x: x,
    "tf32": lambda x: x,  # its products are exact here
    "bf16x2": lambda x: x.to(tl.bfloat16).to(tl.float32),
    "griddepcontrol": lambda *_: tl.full((), 0, tl.int32),  # launches never overlap here
    "prefetch": lambda _: None,
    "popc": lambda x: _block(_bit_counts(x.handle.data), x.dtype),
    ".shared .align": lambda count: _shared.allocate(count),
    "red.shared": lambda addresses, terms: _shared.add(addresses, terms),
    "ld.shared": lambda addresses: _shared.load(addresses),
    "st.shared": lambda addresses, _: _shared.clear(addresses),
}
_LIBRARY = {name: getattr(np, name) for name in ("exp", "log", "log1p", "sin", "cos", "fmod")}
_LIBRARY["rsqrt"] = lambda x: 1 / np.sqrt(x)

_LOAD = re.compile(r"ld\.global(?:\.v(\d))?\.b(\d+)")

# The interpreter keeps its program id in a global, and patches `triton.language` while it runs.
_lock = fork_safe_lock()


class _SharedSums:
    """These are a program's sums in shared memory.

    They start as NaNs, and NumPy checks each address.
    """

    def allocate(self, count: tl.tensor) -> tl.tensor:
        self._sums = np.full(count.handle.data.item(), np.nan, np.float32)
        return count * 0

    def add(self, addresses: tl.tensor, terms: tl.tensor) -> None:
        places = addresses.handle.data // 4
        np.add.at(self._sums, places[places >= 0], terms.handle.data[places >= 0])

    def clear(self, addresses: tl.tensor) -> None:
        places = addresses.handle.data // 4
        self._sums[places[places >= 0, None] + np.arange(4)] = -0.0

    def load(self, addresses: tl.tensor) -> tl.tensor:
        return _block(self._sums[addresses.handle.data.astype(np.uint32) // 4], tl.float32)


_shared: _SharedSums = _SharedSums()


def interpret(variant: Variant, programs: int, arguments: Sequence[int]) -> None:
    values = dict(zip(variant.passed, arguments, strict=True))

    # Typed values rather than tensors and ints: the kernel gets exactly the types that it has on a
    # GPU, and nothing calls back into ATen.
    def typed(leaf: Any) -> Any:
        if not isinstance(leaf, Passed):
            return None if leaf is None else tl.constexpr(leaf)
        data = np.array([values[leaf]], _NUMPY_TYPES.get(leaf.type, "uint64"))
        dtype = tl.str_to_ty(leaf.type, None)
        return tl.tensor(TensorHandle(data, dtype), dtype)

    # A GPU is silent about inf - inf and overflow, and so is PyTorch.
    with _lock, np.errstate(all="ignore"):
        scope = interpreter._LangPatchScope()
        try:
            for patch in patches():
                scope.set_attr(*patch)
            variant.kernel[(programs,)](*map_leaves(typed, variant.parameters))
        except InterpreterError as error:
            cause: BaseException = error
            while cause.__cause__:  # each function on the way wraps it
                cause = cause.__cause__
            if isinstance(cause, OutOfBoundsError):
                raise cause.with_traceback(None) from None
            raise
        finally:
            scope.restore()


@functools.cache
def patches() -> list[tuple[Any, str, Any]]:
    """Return what to patch in the interpreter.

    Triton's own patches are made once here, where it would make them for every call inside a
    kernel.
    """
    with _lock:
        scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
        language = [(owner, name, vars(owner)[name]) for owner, name, _ in scope._changes]
        scope.restore()
    return [
        *language,
        (interpreter, "_patch_lang", lambda function: interpreter._LangPatchScope()),
        (interpreter, "_get_np_dtype", _once_for_a_type(interpreter._get_np_dtype)),
        (tl.block_type, "__init__", _once_for_a_block(tl.block_type.__init__)),
        (tl.tensor, "__init__", _once_for_a_tensor(tl.tensor.__init__)),
        (tl.tensor, "__index__", lambda scalar: scalar.handle.data.item()),  # for Triton 3.6
        (builder, "options", dataclasses.replace(builder.options, **ASSERT_OPTIONS)),
        (builder, "create_assert", _assert),
        (builder, "cast_impl", _cast),
        (builder, "create_dot", _dot),
        (builder, "create_atomic_rmw", _atomic),
        (builder, "create_fma", _fused),
        (builder, "create_maxnumf", functools.partial(_extremum, np.fmax, np.bitwise_and)),
        (builder, "create_minnumf", functools.partial(_extremum, np.fmin, np.bitwise_or)),
        *[(libdevice, name, functools.partial(_in_float64, x)) for name, x in _LIBRARY.items()],
        (tl, "reduce", _reduce),
        (tl, "inline_asm_elementwise", _instruction),
    ]


def _once_for_a_type(function: Callable[[tl.dtype], Any]) -> Callable[[tl.dtype], Any]:
    """Remember a function's results. With the next two, this saves a quarter of the time."""
    known: dict[str, Any] = {}
    return lambda x: known[x.name] if x.name in known else known.setdefault(x.name, function(x))


def _once_for_a_block(initialise: Any) -> Any:
    known: dict[Any, dict[str, Any]] = {}

    def remembering(block: tl.block_type, element: tl.dtype, shape: Sequence[Any]) -> None:
        key = element.name, *map(int, shape)
        if key not in known:
            initialise(block, element, shape)
        block.__dict__ = known.setdefault(key, vars(block))

    return remembering


def _once_for_a_tensor(initialise: Any) -> Any:
    known: dict[str, dict[str, Any]] = {}

    def remembering(tensor: tl.tensor, handle: TensorHandle, type: tl.dtype) -> None:
        if type.name not in known:
            initialise(tensor, handle, type)
            known[type.name] = vars(tensor).copy()
        tensor.__dict__ = known[type.name] | {"handle": handle}

    return remembering


def _assert(condition: TensorHandle, message: str) -> None:
    if not condition.data.all():
        raise OutOfBoundsError(message)


def _cast(source: TensorHandle, to: tl.dtype) -> TensorHandle:
    """Cast as a GPU does.

    The interpreter keeps a bfloat16 as its bits and rounds it wrongly. A GPU also saturates.
    """
    if (source.dtype.scalar, to.scalar) == (tl.float32, tl.int32):
        return TensorHandle(
            source.data.astype(np.float64).clip(-(2**31), 2**31 - 1).astype(np.int32), tl.int32
        )
    if source.dtype.scalar == tl.bfloat16:
        source = TensorHandle((source.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
    if to.scalar != tl.bfloat16:
        return InterpreterBuilder.cast_impl(builder, source, to)
    single = source.data.astype(np.float32)
    bits = single.view(np.uint32)
    rounded = np.where(np.isnan(single), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return TensorHandle(rounded.astype(np.uint16), tl.bfloat16)


def _fused(a: TensorHandle, b: TensorHandle, c: TensorHandle) -> TensorHandle:
    """Multiply and add with one rounding.

    The interpreter rounds the product, which in float64 is exact. The sum is not always exact, so
    it is rounded to an odd last bit. It then cannot pass for a tie between two float32 values.
    """
    product = a.data.astype(np.float64) * b.data
    total = product + c.data
    if c.dtype.scalar != tl.float64:
        added = total - product
        error = (product - (total - added)) + (c.data - added)
        inexact_and_even = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0)
        total = np.where(inexact_and_even, np.nextafter(total, error * np.inf), total)
    return TensorHandle(total.astype(c.data.dtype), c.dtype)


def _extremum(choose: Any, signs: Any, a: TensorHandle, b: TensorHandle) -> TensorHandle:
    """Return the extremum as a GPU does, which has -0 below +0."""
    tied = np.copysign(a.data, np.where(signs(np.signbit(a.data), np.signbit(b.data)), -1, 1))
    chosen = np.where(a.data == b.data, tied, choose(a.data, b.data))
    return TensorHandle(chosen.astype(a.data.dtype), a.dtype)


def _in_float64(function: Callable[..., Any], x: tl.tensor, *others: tl.tensor) -> tl.tensor:
    """Stand in for a function of CUDA's library, which it lacks. The last bit may differ."""
    arguments = (each.handle.data.astype(np.float64) for each in (x, *others))
    data = function(*arguments).astype(x.handle.data.dtype)
    return tl.tensor(TensorHandle(data, x.handle.dtype), x.type)


def _reduce(values: tl.tensor, axis: int, combine: Any) -> Any:
    """Combine along an axis of two, as our kernels do. It would call Python for each element."""
    return combine(*(_block(values.handle.data.take(at, axis), values.dtype) for at in (0, 1)))


def _bit_counts(words: Any) -> Any:
    bits = np.unpackbits(np.ascontiguousarray(words)[..., None].view(np.uint8), axis=-1)
    return bits.sum(-1).astype(words.dtype)


def _block(data: Any, dtype: tl.dtype) -> tl.tensor:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _load_words(
    count: int, bits: int, starts: tl.tensor, mask: tl.tensor, absent: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Load by way of `tl.load`, so that the interpreter sees each vector."""
    length = count * bits // starts.dtype.element_ty.primitive_bitwidth
    starts, mask = tl.broadcast(starts, mask)
    vectors = load_vectors(tl.ravel(starts), tl.ravel(mask), tl.constexpr(length))
    loaded = np.ascontiguousarray(vectors.handle.data).view(f"uint{bits}")
    words = np.where(mask.handle.data.reshape(-1, 1), loaded, absent.handle.data)
    return tuple(_block(each.reshape(mask.handle.data.shape), absent.dtype) for each in words.T)


def _instruction(assembly: str, _: str, arguments: list[tl.tensor], *rest: Any) -> Any:
    if load := _LOAD.search(str(assembly)):
        return _load_words(int(load[1] or 1), int(load[2]), *arguments)
    (function,) = (each for mnemonic, each in _ASSEMBLY.items() if mnemonic in str(assembly))
    return function(*arguments)


def _dot(left: TensorHandle, right: TensorHandle, total: TensorHandle, *rest: Any) -> TensorHandle:
    factors = (_cast(each, total.dtype) for each in (left, right))
    return InterpreterBuilder.create_dot(builder, *factors, total, *rest)


def _atomic(
    op: Any, pointers: TensorHandle, terms: TensorHandle, mask: TensorHandle, *rest: Any
) -> TensorHandle:
    """Apply an atomic.

    The interpreter misreads what is broadcast or strided, and cannot add bfloat16.
    """
    waiting, terms = mask.data.copy(), TensorHandle(terms.data.copy(), terms.dtype)
    if terms.dtype.scalar != tl.bfloat16:
        whole = TensorHandle(waiting, tl.int1)
        return InterpreterBuilder.create_atomic_rmw(builder, op, pointers, terms, whole, *rest)
    while waiting.any():  # the first term that waits for each address
        places = np.flatnonzero(waiting)
        places = places[np.unique(pointers.data.flat[places], return_index=True)[1]]
        waiting.flat[places] = False
        at, term = (TensorHandle(x.data.flat[places], x.dtype) for x in (pointers, terms))
        every = TensorHandle(np.ones(len(places), bool), tl.int1)
        before = builder.create_masked_load(at, every, None, None, None, False)
        total = builder.create_fadd(_cast(before, tl.float32), _cast(term, tl.float32))
        builder.create_masked_store(at, _cast(total, tl.bfloat16), every, None, None)
    return terms  # no kernel reads what was there before
