"""Kernels that are called by name. They need no `enable()`."""

from .offset_calculator import offsets

__all__ = ["offsets"]
