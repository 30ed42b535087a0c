"""Runs kernels in Triton's interpreter, on CPU memory."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from triton.runtime.errors import InterpreterError

from ..kernels.lookup import OutOfBoundsError
from ..locks import fork_safe_lock
from ..plans.plan import Passed, Plan, Variant, map_leaves
from ..plans.product_tiles import Gpu
from .launchers import Launcher

DEVICE_TYPE = "cpu"

_NUMPY_TYPES = {"i32": "int32", "u32": "uint32", "i64": "int64"}

# The interpreter keeps its program id in a global, and patches `triton.language` while it runs.
_lock = fork_safe_lock()


def check_device(device: torch.device) -> None:
    """Any CPU will do."""


def default_device() -> torch.device:
    return torch.device(DEVICE_TYPE)


def architecture(device: torch.device) -> str:
    return "interpreter"


def has_vector_atomics(device: torch.device) -> bool:
    return True


def resources(device: torch.device) -> Gpu:
    """An H100's."""
    return Gpu(132, 227 * 1024)


def load(variant: Variant, device: torch.device, by_driver: bool) -> Launcher:
    return functools.partial(_interpret, variant)


def allocate(plan: Plan, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(plan.sizes, plan.strides, dtype=dtype, device=device)


def _interpret(variant: Variant, programs: int, arguments: Sequence[int]) -> None:
    # Only the interpreter needs NumPy, which is no dependency of this package.
    import numpy
    from triton.runtime.interpreter import TensorHandle

    values = dict(zip(variant.passed, arguments, strict=True))

    # Typed values rather than tensors and ints: the kernel gets exactly the types that it has on a
    # GPU, and nothing calls back into ATen.
    def typed(leaf: Any) -> Any:
        if leaf is None:
            return None
        if not isinstance(leaf, Passed):
            return tl.constexpr(leaf)
        stored_as = "uint64" if leaf.is_pointer else _NUMPY_TYPES[leaf.type]
        dtype = tl.str_to_ty(leaf.type, None)
        return tl.tensor(TensorHandle(numpy.array([values[leaf]], stored_as), dtype), dtype)

    # A GPU is silent about inf - inf and overflow, and so is PyTorch.
    with _lock, numpy.errstate(all="ignore"):
        try:
            variant.kernel[(programs,)](*map_leaves(typed, variant.parameters))
        except InterpreterError as error:
            cause: BaseException = error
            while cause.__cause__:  # each function on the way wraps it
                cause = cause.__cause__
            if isinstance(cause, OutOfBoundsError):
                raise cause.with_traceback(None) from None
            raise
