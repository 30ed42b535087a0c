"""Indices that are read from a tensor, and the check that they are in bounds."""

from typing import Any, NamedTuple

from .language import tl, triton


class Lookup(NamedTuple):
    """This is an index tensor, and the dim that it chooses along. A mask's indices are ranks."""

    indices: Any
    extent: Any
    stride: Any
    wrap: Any  # added to a negative index: the extent where those count from the end, or else 0
    is_mask: bool


@triton.jit
def require(in_bounds: tl.tensor) -> None:
    tl.device_assert(in_bounds, "index out of bounds")


@triton.jit
def checked(lookup: Lookup, index: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Return each index, as wide as an offset, and whether it may be used.

    An assert does not stop other threads at once, so the caller masks by this as well. It asserts
    after its loads, which the assert's barrier would hold up, and before its stores.
    """
    if isinstance(lookup.wrap, tl.tensor):  # and no constant 0
        index += tl.where(index < 0, lookup.wrap, 0)
    valid = exists & (index >= 0) & (index < lookup.extent)
    return index.to(lookup.stride.dtype), valid


@triton.jit
def index_at(lookup: Lookup, places: tl.tensor, exists: tl.tensor) -> tl.tuple:
    return checked(lookup, tl.load(lookup.indices + places, exists), exists)
