"""The term of an address that is read from index tensors, or from a mask."""

from typing import Any, NamedTuple

from ....core.device.language import tl, triton
from .ranks import rank_at


class Addends(NamedTuple):
    """These are a sum's source, and the word that holds what scales it."""

    source: Any
    factor: Any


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
    index += tl.where(index < 0, lookup.wrap, 0)
    valid = exists & (index >= 0) & (index < lookup.extent)
    return index.to(lookup.stride.dtype), valid


@triton.jit
def index_at(lookup: Lookup, places: tl.tensor, exists: tl.tensor) -> tl.tuple:
    return checked(lookup, tl.load(lookup.indices + places, exists), exists)


@triton.jit
def look_up(lookups: tl.tuple, offsets: tl.tuple, exists: tl.tensor) -> tl.tuple:
    """Return the indices' term of an offset, the lanes that exist less any that a mask leaves out,
    and those that may use the term.

    `offsets` are in the target, in the source, and then in each index tensor.
    """
    term, valid = offsets[0] * 0, exists
    for at in tl.static_range(len(lookups)):
        if lookups[at].is_mask:
            index, exists = rank_at(lookups[at].indices, offsets[2 + at], exists)
            valid = exists
        else:
            index, in_bounds = index_at(lookups[at], offsets[2 + at], exists)
            valid &= in_bounds
        term += index * lookups[at].stride
    return term, exists, valid
