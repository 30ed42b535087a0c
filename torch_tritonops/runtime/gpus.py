"""This machine's GPUs, found without initialising CUDA: a child forked later may need to."""

import contextlib
import ctypes
import functools

import torch


@functools.cache  # until CUDA is initialised, each answer takes a round of NVML calls
def has_gpu() -> bool:
    return torch.cuda.device_count() > 0


@functools.cache
def capabilities() -> list[int]:
    """Return the GPUs' capabilities, 90 for sm_90, the newest first.

    It may include GPUs that this process cannot see.
    """
    found = []
    if has_gpu() and not torch.version.hip:
        if not torch.cuda.is_initialized():
            with contextlib.suppress(OSError):
                found = _by_nvml()
        # Without NVML, counting the devices has initialised CUDA already.
        with contextlib.suppress(RuntimeError):
            devices = range(torch.cuda.device_count())
            found = found or list(map(torch.cuda.get_device_capability, devices))
    return sorted({10 * major + minor for major, minor in found}, reverse=True)


def _by_nvml() -> list[tuple[int, int]]:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    count, major, minor, gpu = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()

    def call(name: str, *arguments: object) -> None:
        if status := nvml[name](*arguments):
            raise OSError(f"{name} failed with status {status}")

    call("nvmlInit_v2")
    call("nvmlDeviceGetCount_v2", ctypes.byref(count))
    found = []
    for index in range(count.value):
        call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(gpu))
        call("nvmlDeviceGetCudaComputeCapability", gpu, ctypes.byref(major), ctypes.byref(minor))
        found.append((major.value, minor.value))
    return found
