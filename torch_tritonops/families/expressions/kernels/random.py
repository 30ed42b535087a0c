"""Dropout's mask, from the numbers that ATen's own kernel would draw.

That kernel's threads take vectors in turn, each from a stream of its own in the Philox generator.
One draw gives a number for each of four neighbours, a *quad*. Those are one thread's in our kernels
too, and the compiler finds that they share their draw.
"""

from ....core.device.language import tl, triton
from .arithmetic import wide


@triton.jit
def is_kept(
    position: tl.tensor,
    seed: tl.tensor,
    offset: tl.tensor,
    probability: tl.tensor,
    threads: tl.tensor,
    quads: tl.tensor,
) -> tl.tensor:
    """Return whether the element at this place in memory is kept. A vector has so many `quads`."""
    place, threads, quads = position.to(tl.uint32), threads.to(tl.uint32), quads.to(tl.uint32)
    quad = place >> 2
    vector = quad // quads
    draw = (offset >> 2) + (vector // threads * quads + quad % quads)
    counter = draw.to(tl.uint32), (draw >> 32).to(tl.uint32), vector % threads, tl.zeros_like(quad)
    first, second, third, fourth = tl.philox(seed, *counter)
    is_odd = place & 1 != 0
    word = tl.where(
        place & 2 != 0, tl.where(is_odd, fourth, third), tl.where(is_odd, second, first)
    )
    return word.to(tl.float32) * 2.0**-32 + 2.0**-33 < probability


@triton.jit
def dropped(x: tl.tensor, is_kept: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return wide(x) * tl.where(is_kept != 0, 1.0, 0.0) * scale
