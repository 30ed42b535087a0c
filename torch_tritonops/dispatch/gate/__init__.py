"""The native gate: a C++ override that replays cached plans without Python or the GIL."""

from .binding import Gate

__all__ = ["Gate"]
