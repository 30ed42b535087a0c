"""Triton, or where it is not installed a stand-in that lets the kernels' modules be imported."""

try:
    import triton
    import triton.language as tl
except ImportError:
    from unittest.mock import MagicMock

    triton, tl = MagicMock(), MagicMock()

__all__ = ["tl", "triton"]
