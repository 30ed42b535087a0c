"""Triton kernels for PyTorch's data movement, under code that nobody edits.

The names below are the whole public API. Every submodule is private.
"""

from .dispatch.report import report
from .dispatch.switch import disable, enable, install, is_enabled, supported_ops, uninstall

__all__ = ["disable", "enable", "install", "is_enabled", "report", "supported_ops", "uninstall"]
