"""Loads kernels on a GPU and launches them."""

import functools
import logging
import threading
import time
import warnings
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from triton.compiler import ASTSource, CompiledKernel

from ..plans.plan import Decline, Launch, Passed, Plan, Pointer, Scalar, Variant, leaves
from .compiler import compile_variant

_OLDEST_CAPABILITY = 80

# What torch.compile's own code allocates with. It skips the dispatcher, which saves microseconds.
_allocate = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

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


def bind(
    plan: Plan, dtype: torch.dtype, device: torch.device
) -> Callable[[list[int], torch.Tensor | None], torch.Tensor]:
    """Every kernel is loaded before any runs, so a failure leaves nothing half written."""
    index, sizes, strides = device.index, plan.sizes, plan.strides
    launches = [_Bound.of(launch, index) for launch in plan.launches]

    def run(inputs: list[int], out: torch.Tensor | None) -> torch.Tensor:
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return run(inputs, out)
        if out is None:
            out = _allocate(sizes, strides, dtype)
        addresses = (*inputs, out.data_ptr())
        stream = torch._C._cuda_getCurrentRawStream(index)
        for launcher, handles, pointers, scalars in launches:
            launcher(stream, *handles, *pointers(addresses), *scalars)
        return out

    return run


class _Bound(NamedTuple):
    """A launch with all but its stream and its addresses."""

    launcher: Callable[..., None]
    handles: tuple[Any, ...]
    pointers: Callable[[tuple[int, ...]], tuple[int, ...]]
    scalars: tuple[int, ...]

    @classmethod
    def of(cls, launch: Launch, index: int) -> "_Bound":
        kernel = _load(launch.variant, index)
        arguments = [leaf for _, leaf in leaves(launch.arguments)]
        return cls(
            functools.partial(kernel.run, launch.programs, 1, 1),
            (kernel.function, kernel.packed_metadata, None, None, None),  # no launch hooks
            itemgetter(*(leaf.slot for leaf in arguments if isinstance(leaf, Pointer))),
            tuple(leaf.value for leaf in arguments if isinstance(leaf, Scalar)),
        )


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
    # Triton builds a kernel's launcher from its source's signature. One without the constants and
    # the nesting describes the same binary, and is quicker to call.
    passed = [leaf.type for _, leaf in leaves(variant.parameters) if isinstance(leaf, Passed)]
    kernel.src = ASTSource(variant.kernel, {str(at): type for at, type in enumerate(passed)})
    with torch.cuda.device(index):
        kernel._init_handles()
    return kernel
