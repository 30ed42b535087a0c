"""The random words that ATen's dropout would draw for each element.

That kernel's threads take vectors in turn, each from a stream of its own in the Philox generator.
One draw gives a word for each of four neighbours in memory, a *quad*.
"""

from typing import Any, NamedTuple

from ....core.device.language import tl, triton
from ....core.device.vectors import vectors_of
from .arithmetic import wide


class Generator(NamedTuple):
    seed: Any
    offset: Any
    threads: int
    quads: int  # in a vector of ATen's


@triton.jit
def _draw(place: tl.tensor, generator: Generator) -> tl.tuple:
    quad = place.to(tl.uint32) >> 2
    vector = quad // generator.quads
    turn, thread = vector // generator.threads, vector % generator.threads
    number = (generator.offset >> 2) + (turn * generator.quads + quad % generator.quads)
    counter = number.to(tl.uint32), (number >> 32).to(tl.uint32), thread, tl.zeros_like(thread)
    words: tl.tuple = tl.philox(generator.seed, *counter)
    return words


@triton.jit
def drawn(starts: tl.tensor, generator: Generator, COUNT: tl.constexpr) -> tl.tensor:
    """Return a row of words for each start. A row is one element, or whole quads."""
    if COUNT == 1:
        first, second, third, fourth = _draw(starts, generator)
        is_odd, is_late = starts & 1 != 0, starts & 2 != 0
        early, late = tl.where(is_odd, second, first), tl.where(is_odd, fourth, third)
        words = (tl.where(is_late, late, early),)
    else:
        words = ()  # type: ignore[assignment]
        for quad in tl.static_range(0, COUNT, 4):
            words += _draw(starts + quad, generator)
    return vectors_of(words, 0, COUNT)


@triton.jit
def is_kept(word: tl.tensor, probability: tl.tensor) -> tl.tensor:
    return word.to(tl.float32) * 2.0**-32 + 2.0**-33 < probability


@triton.jit
def dropped(x: tl.tensor, is_kept: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return wide(x) * tl.where(is_kept != 0, 1.0, 0.0) * scale
