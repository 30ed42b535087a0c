"""Triton kernels for PyTorch's memory-bound ops, under code that nobody edits.

The names below are the whole public API. Every other submodule is private.
"""

__version__ = "0.1.0"

# Its autoload hook may import our submodules, so none of them may be half imported by then.
import torch as _torch  # noqa: F401

from . import functional, nn, shapes
from .dispatch.report import report
from .dispatch.switch import disable, enable, install, is_enabled, supported_ops, uninstall, wait
from .errors import InvalidProblemError, UnsupportedError
from .families.conv.kernels.matrix import load_im2col
from .im2col_layout import Im2colLayout
from .profiling.compare import compare
from .window_plans import Col2ImPlan, Im2ColDescriptor, Im2ColPlan

__all__ = [
    "Col2ImPlan",
    "Im2ColDescriptor",
    "Im2ColPlan",
    "Im2colLayout",
    "InvalidProblemError",
    "UnsupportedError",
    "compare",
    "disable",
    "enable",
    "functional",
    "install",
    "is_enabled",
    "load_im2col",
    "nn",
    "report",
    "shapes",
    "supported_ops",
    "uninstall",
    "wait",
]
