"""Runs kernels in Triton's interpreter, on CPU memory."""

import functools
import operator
from collections.abc import Sequence

import torch

from ..core.operand import Operand
from ..core.plan import Device
from ..core.variant import Variant
from .cuda import PythonLauncher

DEVICE_TYPE = "cpu"

FACTS = Device(DEVICE_TYPE, tile_scale=256)
"""It runs an H100's plans. Only the tiles are larger."""

holds = operator.attrgetter("is_cpu")


def default_device() -> torch.device:
    return torch.device(DEVICE_TYPE)


def describe(device: torch.device) -> Device:
    return FACTS


def load(variant: Variant, device: torch.device, by_driver: bool) -> PythonLauncher:
    return functools.partial(_launch, variant)


def allocate(like: Operand, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(like.sizes, like.strides, dtype=like.dtype, device=device)


def _launch(variant: Variant, programs: int, arguments: Sequence[int]) -> None:
    from .emulation import interpret  # it needs NumPy, which is no dependency of this package

    interpret(variant, programs, arguments)
