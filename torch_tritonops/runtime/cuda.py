"""Loads kernels on a GPU and launches them."""

import functools
import logging
import threading
import time
import warnings
from collections.abc import Callable, Sequence

import torch
from triton.compiler import CompiledKernel

from ..plans.plan import Decline, Launch, Pointer, Scalar, Variant, map_leaves
from .compiler import compile_variant

_OLDEST_CAPABILITY = 80

_log = logging.getLogger("torch_tritonops")
_lock = threading.Lock()

# Never evicted: a captured CUDA graph may launch a kernel long after its plan is gone. None marks
# a variant that failed, which is not tried again.
_loaded: dict[tuple[Variant, int], CompiledKernel | None] = {}


def check_device(device: torch.device) -> None:
    if torch.version.hip:
        raise Decline("ROCm is not supported")
    if _capability(device.index) < _OLDEST_CAPABILITY:
        raise Decline("the GPU is older than sm_80")


def bind(launch: Launch, device: torch.device) -> Callable[[Sequence[int]], None]:
    """A function that runs `launch` on the current stream, given the address in each slot."""
    index = device.index
    kernel = _load(launch.variant, index)
    slots = [argument.slot for argument in launch.arguments if isinstance(argument, Pointer)]
    values = map_leaves(
        lambda leaf: leaf.value if isinstance(leaf, Scalar) else leaf,
        launch.arguments[len(slots) :],
    )
    launcher, programs = kernel.run, launch.programs
    # The three Nones are Triton's launch metadata and hooks.
    handles = kernel.function, kernel.packed_metadata, None, None, None

    def run(addresses: Sequence[int]) -> None:
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return run(addresses)
        stream = torch._C._cuda_getCurrentRawStream(index)
        launcher(programs, 1, 1, stream, *handles, *[addresses[slot] for slot in slots], *values)

    return run


@functools.cache
def _capability(index: int) -> int:
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


def _load(variant: Variant, index: int) -> CompiledKernel:
    if (variant, index) not in _loaded:
        with _lock:
            if (variant, index) not in _loaded:
                _try_loading(variant, index)
    kernel = _loaded[variant, index]
    if kernel is None:
        raise Decline("the kernel could not be compiled or loaded")
    return kernel


def _try_loading(variant: Variant, index: int) -> None:
    name, start = variant.kernel.__name__, time.perf_counter()
    try:
        _loaded[variant, index] = _compile_and_load(variant, index)
    except Exception as error:  # Triton, the C compiler and the cache each fail in their own way
        first_failure = None not in _loaded.values()
        _loaded[variant, index] = None
        _log.debug("could not compile or load %s", name, exc_info=True)
        if first_failure:
            warnings.warn(
                "torch_tritonops could not compile or load a kernel, so the calls that need it "
                f"run natively. {type(error).__name__}: {error}",
                RuntimeWarning,
                stacklevel=1,
            )
    else:
        _log.debug("compiled %s in %.2f s", name, time.perf_counter() - start)


def _compile_and_load(variant: Variant, index: int) -> CompiledKernel:
    kernel = compile_variant(variant, _capability(index))
    with torch.cuda.device(index):
        kernel._init_handles()
    return kernel
