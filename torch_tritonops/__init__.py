"""Triton kernels for PyTorch's data movement, under code that nobody edits.

The names below are the whole public API. Every other submodule is private.
"""

from . import functional, shapes
from .dispatch.report import report
from .dispatch.switch import disable, enable, install, is_enabled, supported_ops, uninstall

__all__ = [
    "disable",
    "enable",
    "functional",
    "install",
    "is_enabled",
    "report",
    "shapes",
    "supported_ops",
    "uninstall",
]
