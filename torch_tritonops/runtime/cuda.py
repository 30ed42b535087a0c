"""Loads kernels on a GPU."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from triton.compiler import ASTSource, CompiledKernel

from ..core.operand import Operand
from ..core.plan import Decline, Device
from ..core.variant import Variant
from .compiler import compile_variant, is_launched_plainly

DEVICE_TYPE = "cuda"

_OLDEST_CAPABILITY = 80

# What torch.compile's own code allocates with. It skips the dispatcher, which saves microseconds.
_allocate_here = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

PythonLauncher = Callable[[int, Sequence[int]], None]
"""Takes the number of programs, and the arguments in order with pointers as addresses."""


class DriverLauncher(NamedTuple):
    """What `cuLaunchKernel` needs to know of a kernel."""

    function: int
    threads: int
    shared_bytes: int


holds = operator.attrgetter("is_cuda")


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device(DEVICE_TYPE, torch.cuda.current_device())


def describe(device: torch.device) -> Device:
    if torch.version.hip:
        raise Decline("ROCm is not supported")
    if _facts(device.index).capability < _OLDEST_CAPABILITY:
        raise Decline("the GPU is older than sm_80")
    return _facts(device.index)


def load(
    variant: Variant, device: torch.device, by_driver: bool
) -> PythonLauncher | DriverLauncher:
    kernel = compile_variant(variant, _facts(device.index).capability)
    with torch.cuda.device(device):
        if by_driver and is_launched_plainly(kernel, variant):
            return _driver_launcher(kernel, device.index)
        return _python_launcher(kernel, variant, device.index)


def allocate(like: Operand, device: torch.device) -> torch.Tensor:
    if torch._C._cuda_getDevice() != device.index:
        return torch.empty_strided(like.sizes, like.strides, dtype=like.dtype, device=device)
    tensor: torch.Tensor = _allocate_here(like.sizes, like.strides, like.dtype)
    return tensor


@functools.cache
def _facts(index: int) -> Device:
    gpu: Any = torch.cuda.get_device_properties(index)
    resources = gpu.multi_processor_count, gpu.shared_memory_per_block_optin
    return Device(DEVICE_TYPE, 10 * gpu.major + gpu.minor, *resources)


def _driver_launcher(kernel: CompiledKernel, index: int) -> DriverLauncher:
    """This spares the launcher that Triton 3.6 would build with the C compiler for each kernel."""
    shared_bytes, utilities = kernel.metadata.shared, triton.runtime.driver.active.utils
    _, function, *_ = utilities.load_binary(kernel.name, kernel.kernel, shared_bytes, index)
    return DriverLauncher(function, 32 * kernel.metadata.num_warps, shared_bytes)


def _python_launcher(kernel: CompiledKernel, variant: Variant, index: int) -> PythonLauncher:
    # Triton builds a kernel's launcher from its source's signature. One without the constants and
    # the nesting describes the same binary, and is quicker to call.
    signature = {str(at): each.type for at, each in enumerate(variant.passed)}
    kernel.src = ASTSource(variant.kernel, signature)
    run = kernel.run

    def launch(programs: int, arguments: Sequence[int]) -> None:
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return launch(programs, arguments)
        stream = torch._C._cuda_getCurrentRawStream(index)
        handles = kernel.function, kernel.packed_metadata, None, None, None  # no launch hooks
        run(programs, 1, 1, stream, *handles, *arguments)

    return launch
