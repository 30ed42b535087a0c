"""Loads kernels on a GPU."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..core.device.language import triton
from ..core.operand import Operand
from ..core.plan import Decline, Device
from ..core.variant import Variant
from ..warn import warn_once
from .compiler import Binary, binary_of, compile_variant

DEVICE_TYPE, NEEDS_BINARIES = "cuda", True

OLDEST_CAPABILITY = 80

HAS_BULK_SCATTER_ADD = torch.__version__ >= "2.13.0.dev0"  # compared as a version
_OLDEST_WITH_BULK_COPIES = 90

PythonLauncher = Callable[[int, Sequence[int]], None]
"""Takes the number of programs, and the arguments in order with pointers as addresses."""


class DriverLauncher(NamedTuple):
    """This is what `cuLaunchKernel` needs to know of a kernel."""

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
    if _facts(device.index).capability < OLDEST_CAPABILITY:
        warn_once("device", f"torch_tritonops leaves {device}, older than sm_80, to PyTorch.")
        raise Decline("the GPU is older than sm_80")
    return _facts(device.index)


def load(
    variant: Variant, device: torch.device, by_driver: bool, binary: Binary | None
) -> PythonLauncher | DriverLauncher:
    """Load a variant's kernel.

    With a worker's `binary`, this process need not even start Triton's compiler.
    """
    capability = _facts(device.index).capability
    with torch.cuda.device(device):
        if by_driver and (binary := binary or binary_of(variant, capability)).is_plain:
            return _driver_launcher(binary, device.index)
        return _python_launcher(compile_variant(variant, capability), variant, device.index)


def allocate(like: Operand, device: torch.device) -> torch.Tensor:
    if torch._C._cuda_getDevice() != device.index:
        return torch.empty_strided(like.sizes, like.strides, dtype=like.dtype, device=device)
    # What torch.compile's own code allocates with. It skips the dispatcher.
    guards: Any = torch._C._dynamo.guards
    tensor: torch.Tensor = guards._empty_strided_cuda(like.sizes, like.strides, like.dtype)
    return tensor


@functools.cache
def _facts(index: int) -> Device:
    gpu: Any = torch.cuda.get_device_properties(index)
    capability = 10 * gpu.major + gpu.minor
    return Device(
        capability=capability,
        processors=gpu.multi_processor_count,
        shared_bytes=gpu.shared_memory_per_block_optin,
        l2_bytes=gpu.L2_cache_size,
        memory_bytes=gpu.total_memory,
        has_bulk_scatter_add=HAS_BULK_SCATTER_ADD and capability >= _OLDEST_WITH_BULK_COPIES,
    )


def _driver_launcher(binary: Binary, index: int) -> DriverLauncher:
    """Load a binary by the driver.

    This spares the launcher that Triton 3.6 would build with the C compiler for each kernel.

    It makes that launcher's checks, since a launch that fails may follow others of its plan.
    """
    name, cubin, threads, shared_bytes, _ = binary
    if shared_bytes > (most := _facts(index).shared_bytes):
        raise triton.OutOfResources(shared_bytes, most, "shared memory")
    load_binary = triton.runtime.driver.active.utils.load_binary
    _, function, _, _, most, *_ = load_binary(name, cubin, shared_bytes, index)
    if threads > most:
        raise triton.OutOfResources(threads, most, "threads")
    return DriverLauncher(function, threads, shared_bytes)


def _python_launcher(kernel: Any, variant: Variant, index: int) -> PythonLauncher:
    # Triton builds a kernel's launcher from its source's signature. One without the constants and
    # the nesting describes the same binary, and is quicker to call.
    signature = {str(at): each.type for at, each in enumerate(variant.passed)}
    kernel.src = triton.compiler.ASTSource(variant.kernel, signature)
    run = kernel.run

    def launch(programs: int, arguments: Sequence[int]) -> None:
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return launch(programs, arguments)
        stream = torch._C._cuda_getCurrentRawStream(index)
        handles = kernel.function, kernel.packed_metadata, None, None, None  # no launch hooks
        run(programs, 1, 1, stream, *handles, *arguments)

    return launch
