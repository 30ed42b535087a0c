"""Runs kernels in Triton's interpreter, on CPU memory."""

import threading
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl

from ..plans.plan import Launch, Plan, Pointer, Scalar, map_leaves

_NUMPY_TYPES = {"i32": "int32", "u32": "uint32", "i64": "int64"}

# The interpreter keeps its program id in a global, and patches `triton.language` while it runs.
_lock = threading.Lock()


def check_device(device: torch.device) -> None:
    """Any CPU will do."""


def bind(
    plan: Plan, dtype: torch.dtype, device: torch.device
) -> Callable[[list[int], torch.Tensor | None], torch.Tensor]:
    def run(inputs: list[int], out: torch.Tensor | None) -> torch.Tensor:
        if out is None:
            out = torch.empty_strided(plan.sizes, plan.strides, dtype=dtype, device=device)
        for launch in plan.launches:
            _interpret(launch, [*inputs, out.data_ptr()])
        return out

    return run


def _interpret(launch: Launch, addresses: list[int]) -> None:
    # Only the interpreter needs NumPy, which is no dependency of this package.
    import numpy
    from triton.runtime.interpreter import TensorHandle

    # Typed values rather than tensors and ints: the kernel gets exactly the types that it has on a
    # GPU, and nothing calls back into ATen.
    def typed(leaf: Any) -> Any:
        if isinstance(leaf, Pointer):
            name, data = "*" + leaf.element, numpy.array([addresses[leaf.slot]], numpy.uint64)
        elif isinstance(leaf, Scalar):
            name, data = leaf.type, numpy.array([leaf.value], _NUMPY_TYPES[leaf.type])
        else:
            return tl.constexpr(leaf)
        dtype = tl.str_to_ty(name, None)
        return tl.tensor(TensorHandle(data, dtype), dtype)

    # A GPU is silent about inf - inf and overflow, and so is PyTorch.
    with _lock, numpy.errstate(all="ignore"):
        launch.kernel[(launch.programs,)](*map_leaves(typed, launch.arguments))
