"""Unfold: a strided copy whose source is padded."""

import triton
import triton.language as tl

from .access import load_tile, store_tile
from .addressing import Axis, Walk, dot, integer, locate, unravel
from .padding import confined


@triton.jit
def _advance(
    pointers: tl.tensor, turns: tl.tuple, strides: tl.tuple, BITS: tl.constexpr
) -> tl.tensor:
    # Loop by loop, so that a constant stride becomes the instruction's immediate offset.
    for loop in tl.static_range(len(turns)):
        pointers += integer(turns[loop], BITS) * strides[loop]
    return pointers


@triton.jit(repr=lambda _: "tritonops_unfold")
def unfold(
    source: tl.tensor,
    target: tl.tensor,
    origin: tl.tensor,
    bounds: tl.tuple,
    walk: Walk,
    steps: Axis,
    MODE: tl.constexpr,
) -> None:
    """Move one tile for each turn of `steps`, a short unrolled axis that reuses its offsets."""
    INDEX: tl.constexpr = walk.numbering.index_bits
    OFFSET: tl.constexpr = walk.numbering.offset_bits
    ZEROS: tl.constexpr = len(bounds) > 0 and MODE == "zeros"
    # Reading an element twice is cheaper than giving each scalar load a predicate.
    CLAMPED: tl.constexpr = 2 if walk.tile.load_vector == 1 and not ZEROS else 0

    # Every load precedes the first store: the compiler may not hoist a load above a store, and
    # only loads in flight together hide the latency of memory.
    offsets, _, positions, exists = locate(walk, walk.tile.transposed, CLAMPED)
    sources = source + (origin + offsets)
    tiles: tl.tuple = ()
    for step in tl.static_range(steps.length):
        turns = unravel(tl.full((), step, tl.int32), steps.divisors)
        pointers, readable = sources, exists
        for coordinate in tl.static_range(len(bounds)):
            shift = dot(turns, steps.positions[coordinate], INDEX) + bounds[coordinate].start
            pointers, readable = confined(
                pointers, readable, positions[coordinate] + shift, bounds[coordinate], MODE, OFFSET
            )
        pointers = _advance(pointers, turns, steps.source, OFFSET)
        tiles += (load_tile(pointers, readable, 0 if ZEROS else None, walk.tile),)

    _, offsets, _, exists = locate(walk, False)
    targets = target + offsets
    for step in tl.static_range(steps.length):
        turns = unravel(tl.full((), step, tl.int32), steps.divisors)
        store_tile(_advance(targets, turns, steps.target, OFFSET), tiles[step], exists, walk.tile)
