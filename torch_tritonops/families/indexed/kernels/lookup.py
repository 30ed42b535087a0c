"""The term of an address that is read from index tensors, or from a mask."""

from typing import Any, NamedTuple

from ....core.device.indices import index_at
from ....core.device.language import tl, triton
from .ranks import rank_at


class Addends(NamedTuple):
    """These are a sum's source, and the word that holds what scales it."""

    source: Any
    factor: Any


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
