"""The ops' records. Each turns ATen's arguments into nodes and its results' metadata."""

from .cat import CAT
from .copies import COPIES
from .pointwise import ELEMENTWISE
from .reductions import REDUCTIONS

__all__ = ["CAT", "COPIES", "ELEMENTWISE", "REDUCTIONS"]
