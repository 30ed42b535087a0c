"""Triton, or where it is not installed a stand-in that lets the kernels' modules be imported."""

from typing import Any

try:
    import triton
    import triton.language as tl
    from triton.language.extra import libdevice
except ImportError:
    from unittest.mock import MagicMock

    triton, tl, libdevice = MagicMock(__version__="not installed"), MagicMock(), MagicMock()

__all__ = ["keeps_subnormals", "libdevice", "rounds_as_written", "tl", "triton"]


def keeps_subnormals(kernel: Any) -> Any:
    """Mark a kernel as keeping subnormals, which the compiler's library would flush."""
    kernel.fn.compiler_options = {"enable_reflect_ftz": False}
    return kernel


def rounds_as_written(kernel: Any) -> Any:
    """Mark a kernel as keeping subnormals, and as fusing no product with a sum."""
    keeps_subnormals(kernel).fn.compiler_options["enable_fp_fusion"] = False
    return kernel
