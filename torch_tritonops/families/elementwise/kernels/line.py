"""The elementwise kernel for inputs that can be read in the target's order.

A thread computes whole vectors of the target, wherever the rows end. Each operand has its own way
to reach those elements, which is passed at run time so that all layouts share a binary.
"""

import enum
from typing import Any, NamedTuple

from ....core.device.addressing import Nest, divided, dot, quotients
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .evaluate import Formula, evaluate


class Access(enum.IntEnum):
    """How an operand holds the elements of one vector, from the cheapest to reach."""

    STREAMED = 0  # as a vector, which nothing reads again
    VECTOR = 1
    BROADCAST = 2  # as one element
    RUNS = 3  # evenly spaced, in at most two rows
    SCATTERED = 4


_STREAMED, _VECTOR, _BROADCAST, _RUNS, _SCATTERED = (tl.constexpr(int(each)) for each in Access)


class Strided(NamedTuple):
    pointer: Any
    origin: Any
    access: Any


@triton.jit
def _offsets(index: tl.tensor, nest: Nest, NUMBER: tl.constexpr, operand: Strided) -> tl.tensor:
    return (
        dot(quotients(index, nest.divisors), nest.strides[NUMBER], nest.bits.offsets)
        + operand.origin
    )


@triton.jit
def _in_two_runs(
    firsts: tl.tensor, nest: Nest, NUMBER: tl.constexpr, operand: Strided, VECTOR: tl.constexpr
) -> tl.tensor:
    """Those before a row's end count from the vector's first, and the others from its last."""
    lane, stride = tl.arange(0, VECTOR)[None, :], nest.strides[NUMBER][0]
    in_the_row = (divided(firsts, nest.divisors[0]) + 1) * nest.divisors[0].size - firsts
    before = _offsets(firsts, nest, NUMBER, operand)
    after = _offsets(firsts + (VECTOR - 1), nest, NUMBER, operand) - (VECTOR - 1) * stride
    return tl.where(lane < in_the_row[:, None], before[:, None], after[:, None]) + lane * stride


@triton.jit
def _load(
    start: tl.tensor,
    firsts: tl.tensor,
    is_ragged: tl.tensor,
    nest: Nest,
    NUMBER: tl.constexpr,
    source: Strided,
    tile: Tile,
) -> tl.tensor:
    """A row for each vector. Triton gives the result the layout of the last branch."""
    VECTOR: tl.constexpr = tile.store_vector
    SHAPE: tl.constexpr = (tile.width // VECTOR, VECTOR)
    starts = source.pointer + _offsets(firsts, nest, NUMBER, source)
    every = tl.full(firsts.shape, True, tl.int1)
    if is_ragged | (source.access == _SCATTERED):
        each = tl.minimum(start + tl.arange(0, tile.width), nest.length - 1)
        values = tl.reshape(tl.load(source.pointer + _offsets(each, nest, NUMBER, source)), SHAPE)
    elif source.access == _RUNS:
        values = tl.load(source.pointer + _in_two_runs(firsts, nest, NUMBER, source, VECTOR))
    elif source.access == _BROADCAST:
        values = tl.broadcast_to(tl.load(starts)[:, None], SHAPE)
    elif source.access == _STREAMED:
        values = load_vectors(starts, every, VECTOR, True)
    else:
        values = load_vectors(starts, every, VECTOR)
    return values


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_elementwise")
def elementwise_line(
    target: Strided, sources: tl.tuple, formula: Formula, nest: Nest, tile: Tile
) -> None:
    VECTOR: tl.constexpr = tile.store_vector
    start = last_first() * tile.width
    index = start + VECTOR * tl.arange(0, tile.width // VECTOR)
    # Spare lanes read the last vector again. If that one is partial, its tile has no vectors.
    firsts = tl.minimum(index, nest.length - VECTOR)
    is_ragged = (nest.length & (VECTOR - 1) != 0) & (start + tile.width > nest.length)

    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        loaded += (_load(start, firsts, is_ragged, nest, at + 1, sources[at], tile),)
    values = evaluate(loaded, formula, target.pointer.dtype.element_ty)

    if is_ragged | (target.access != _VECTOR):
        each = start + tl.arange(0, tile.width)
        pointers = target.pointer + _offsets(each, nest, 0, target)
        tl.store(pointers, tl.ravel(values), each < nest.length)
    else:
        starts = target.pointer + _offsets(firsts, nest, 0, target)
        store_vectors(starts, values, index < nest.length)
