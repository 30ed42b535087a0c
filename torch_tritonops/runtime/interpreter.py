"""Runs kernels in Triton's interpreter, on CPU memory."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton.language as tl

from ..plans.plan import Launch, Pointer, Scalar, map_leaves

# The interpreter keeps its program id in a global, and patches `triton.language` while it runs.
_lock = threading.Lock()


def check_device(device: torch.device) -> None:
    """Any CPU will do."""


def bind(launch: Launch, device: torch.device) -> Callable[[Sequence[int]], None]:
    """A function that runs `launch`, given the address in each slot."""
    # Only the interpreter needs NumPy, which is no dependency of this package.
    import numpy
    from triton.runtime.interpreter import TensorHandle

    def scalar(value: int, triton_type: str, stored_as: str) -> tl.tensor:
        dtype = tl.str_to_ty(triton_type, None)
        data = numpy.array([value], f"{stored_as[0]}{int(stored_as[1:]) // 8}")
        return tl.tensor(TensorHandle(data, dtype), dtype)

    def run(addresses: Sequence[int]) -> None:
        # Typed values rather than tensors and ints: the kernel gets exactly the types that it has
        # on a GPU, and nothing calls back into ATen.
        def typed(leaf: Any) -> Any:
            if isinstance(leaf, Pointer):
                return scalar(addresses[leaf.slot], "*" + leaf.element, "u64")
            if isinstance(leaf, Scalar):
                return scalar(leaf.value, leaf.type, leaf.type)
            return tl.constexpr(leaf)

        # A GPU is silent about inf - inf and overflow, and so is PyTorch.
        with _lock, numpy.errstate(all="ignore"):
            launch.kernel[(launch.programs,)](*map_leaves(typed, launch.arguments))

    return run
