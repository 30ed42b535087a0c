"""Kernels that are called by name. They need no `enable()`."""

from .filters.api import conv1d, conv2d, conv3d, dynamic_filter2d
from .offset_calculator import offsets
from .windows import fold, fold1d, fold2d, fold3d, unfold, unfold1d, unfold2d, unfold3d
from .windows.mapping import map_windows

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "dynamic_filter2d",
    "fold",
    "fold1d",
    "fold2d",
    "fold3d",
    "map_windows",
    "offsets",
    "unfold",
    "unfold1d",
    "unfold2d",
    "unfold3d",
]
