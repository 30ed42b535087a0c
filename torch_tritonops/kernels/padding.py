"""Padding that repeats the image: from a padded position to the one that it repeats, and back."""

import triton
import triton.language as tl


@triton.jit
def original(position: tl.tensor, size: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    """The position in the image. The padding is no wider than `F.pad` allows."""
    last = size - 1
    if MODE == "reflect":
        inside = last - tl.abs(last - tl.abs(position))
    elif MODE == "replicate":
        inside = tl.minimum(tl.maximum(position, 0), last)
    else:
        inside = position + tl.where(position < 0, size, tl.where(position > last, -size, 0))
    return inside


@triton.jit
def echo(
    position: tl.tensor, size: tl.tensor, number: tl.tensor, depth: tl.tensor, MODE: tl.constexpr
) -> tl.tuple:
    """A place outside the image that repeats `position`, and whether there is such a one.

    The first `depth` echoes come from the nearer edge, and the next `depth` from the other. Only a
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
