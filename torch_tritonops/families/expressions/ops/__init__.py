"""The ops' records. Each turns ATen's arguments into nodes and its results' metadata."""

from .cat import CAT
from .copies import COPIES
from .pointwise import ELEMENTWISE
from .reductions import REDUCTIONS
from .scans import SCANS
from .top import TOPK

__all__ = ["CAT", "COPIES", "ELEMENTWISE", "REDUCTIONS", "SCANS", "TOPK"]
