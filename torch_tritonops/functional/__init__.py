"""Kernels that are called by name. They need no `enable()`."""

from .filters.api import conv1d, conv2d, conv3d, dynamic_filter2d
from .offset_calculator import offsets
from .windows import fold1d, fold2d, fold3d, unfold1d, unfold2d, unfold3d

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "dynamic_filter2d",
    "fold1d",
    "fold2d",
    "fold3d",
    "offsets",
    "unfold1d",
    "unfold2d",
    "unfold3d",
]
