"""Padding: from a padded position to the one that it repeats, if any, and back."""

from typing import Any, NamedTuple

from .addressing import integer, within
from .language import tl, triton


class Bound(NamedTuple):
    """An element lies in the image where 0 <= start + its position < size."""

    start: Any
    size: Any
    stride: Any  # the image's, if the padding repeats it


@triton.jit
def original(position: tl.tensor, size: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """Return the position in the image. The padding is no wider than `F.pad` allows."""
    last = size - 1
    if MODE == "reflect":
        inside = last - tl.abs(last - tl.abs(position))
    elif MODE == "replicate":
        inside = tl.minimum(tl.maximum(position, 0), last)
    else:
        inside = position + tl.where(position < 0, size, tl.where(position > last, -size, 0))
    return inside


@triton.jit
def confined(
    places: tl.tensor,
    mask: tl.tensor,
    position: tl.tensor,
    bound: Bound,
    MODE: tl.constexpr,
    BITS: tl.constexpr,
) -> tl.tuple:
    """Return pointers or offsets and their mask. Any in the padding are masked or moved inside."""
    if MODE == "zeros":
        mask &= within(position, bound.size)
    else:
        places += integer(original(position, bound.size, MODE) - position, BITS) * bound.stride
    return places, mask


@triton.jit
def alias(
    position: tl.tensor, size: tl.tensor, number: tl.tensor, depth: tl.tensor, MODE: tl.constexpr
) -> tl.tuple:
    """Return a place outside the image that repeats `position`, and whether there is such a one.

    The first `depth` aliases come from the nearer edge, and the next `depth` from the other. Only a
    replicated edge has more than one.
    """
    last, is_far = size - 1, number >= depth
    at_start = (position <= last - position) != is_far
    if MODE == "reflect":
        outside = tl.where(at_start, -position, last + (last - position))
        exists = outside != position
    elif MODE == "replicate":
        distance = tl.where(is_far, number - depth, number) + 1
        outside = tl.where(at_start, -distance, last + distance)
        exists = position == tl.where(at_start, 0, last)
    else:
        outside = position + tl.where(at_start, size, -size)
        exists = position <= last
    return outside, exists
