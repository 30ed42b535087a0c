"""The term of an address that is read from an index tensor."""

from typing import Any, NamedTuple

from ....core.device.language import tl, triton


class Lookup(NamedTuple):
    """An index tensor, and the dim that it chooses along."""

    indices: Any
    extent: Any
    stride: Any
    wrap: Any  # added to a negative index: the extent where those count from the end, or else 0


@triton.jit
def require(in_bounds: tl.tensor) -> None:
    tl.device_assert(in_bounds, "index out of bounds")


@triton.jit
def look_up(lookup: Lookup, places: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Each index, as wide as an offset, and whether it may be used.

    An assert does not stop other threads at once, so the caller masks by this as well. It asserts
    after its loads, which the assert's barrier would hold up, and before its stores.
    """
    index = tl.load(lookup.indices + places, exists)
    index += tl.where(index < 0, lookup.wrap, 0)
    valid = exists & (index >= 0) & (index < lookup.extent)
    return index.to(lookup.stride.dtype), valid
