"""Runs kernels in Triton's interpreter, on CPU memory."""

import functools
import operator

import torch

from ..core.operand import Operand
from ..core.plan import Device
from ..core.variant import Variant
from .compiler import Binary
from .cuda import HAS_BULK_SCATTER_ADD, PythonLauncher

DEVICE_TYPE, NEEDS_BINARIES = "cpu", False

FACTS = Device(DEVICE_TYPE, tile_scale=256, has_bulk_scatter_add=HAS_BULK_SCATTER_ADD)
"""It runs an H100's plans. Only the tiles are larger."""

holds = operator.attrgetter("is_cpu")


def default_device() -> torch.device:
    return torch.device(DEVICE_TYPE)


def describe(device: torch.device) -> Device:
    return FACTS


def load(
    variant: Variant, device: torch.device, by_driver: bool, binary: Binary | None
) -> PythonLauncher:
    from . import emulation  # it needs NumPy, which is no dependency of this package

    emulation.patches()  # fails here, and not in a launch, if the interpreter has changed
    return functools.partial(emulation.interpret, variant)


def allocate(like: Operand, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(like.sizes, like.strides, dtype=like.dtype, device=device)
