"""Loads kernels on a GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import triton
from triton.compiler import ASTSource, CompiledKernel

from ..plans.plan import Decline, Plan, Variant
from ..plans.product_tiles import Gpu
from .compiler import compile_variant, is_launched_plainly
from .launchers import DriverLauncher, Launcher, PythonLauncher

DEVICE_TYPE = "cuda"

_OLDEST_CAPABILITY = 80

# What torch.compile's own code allocates with. It skips the dispatcher, which saves microseconds.
_allocate_here = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def check_device(device: torch.device) -> None:
    if torch.version.hip:
        raise Decline("ROCm is not supported")
    if _capability(device.index) < _OLDEST_CAPABILITY:
        raise Decline("the GPU is older than sm_80")


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device(DEVICE_TYPE, torch.cuda.current_device())


def architecture(device: torch.device) -> str:
    return f"sm_{_capability(device.index)}"


def has_vector_atomics(device: torch.device) -> bool:
    return _capability(device.index) >= 90


def resources(device: torch.device) -> Gpu:
    properties: Any = torch.cuda.get_device_properties(device)
    return Gpu(properties.multi_processor_count, properties.shared_memory_per_block_optin)


def load(variant: Variant, device: torch.device, by_driver: bool) -> Launcher:
    kernel = compile_variant(variant, _capability(device.index))
    with torch.cuda.device(device):
        if by_driver and is_launched_plainly(kernel, variant):
            return _driver_launcher(kernel, device.index)
        return _python_launcher(kernel, variant, device.index)


def allocate(plan: Plan, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if torch._C._cuda_getDevice() != device.index:
        return torch.empty_strided(plan.sizes, plan.strides, dtype=dtype, device=device)
    output: torch.Tensor = _allocate_here(plan.sizes, plan.strides, dtype)
    return output


@functools.cache
def _capability(index: int) -> int:
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor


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
