"""Unfold: a strided copy whose source is padded."""

from ....core.device.access import load_tile, store_tile
from ....core.device.addressing import SOURCE, TARGET, Nest, dot, integer, unravel
from ....core.device.language import tl, triton
from ....core.device.padding import confined
from .walk import Walk, locate


@triton.jit
def _advance(
    pointers: tl.tensor, counters: tl.tuple, strides: tl.tuple, BITS: tl.constexpr
) -> tl.tensor:
    # Loop by loop, so that a constant stride becomes the instruction's immediate offset.
    for loop in tl.static_range(len(counters)):
        pointers += integer(counters[loop], BITS) * strides[loop]
    return pointers


@triton.jit(repr=lambda _: "tritonops_unfold")
def unfold(
    source: tl.tensor,
    target: tl.tensor,
    origin: tl.tensor,
    bounds: tl.tuple,
    walk: Walk,
    steps: Nest,
    MODE: tl.constexpr,
) -> None:
    """Move a tile for each iteration of `steps`, a short unrolled axis that reuses its offsets."""
    INDEX: tl.constexpr = steps.bits.indices
    OFFSET: tl.constexpr = steps.bits.offsets
    ZEROS: tl.constexpr = len(bounds) > 0 and MODE == "zeros"
    # Reading an element twice is cheaper than giving each scalar load a predicate.
    CLAMPED: tl.constexpr = 2 if walk.tile.load_vector == 1 and not ZEROS else 0

    # Every load precedes the first store: the compiler may not hoist a load above a store, and
    # only loads in flight together hide the latency of memory.
    offsets, _, positions, exists = locate(
        walk, walk.tile.transposed, CLAMPED, 1, walk.numbering.load_tables
    )
    sources = source + (origin + offsets)
    tiles: tl.tuple = ()
    for step in tl.static_range(steps.length):
        counters = unravel(tl.full((), step, tl.int32), steps.divisors)
        pointers, readable = sources, exists
        for coordinate in tl.static_range(len(bounds)):
            shift = dot(counters, steps.strides[2 + coordinate], INDEX) + bounds[coordinate].start
            pointers, readable = confined(
                pointers, readable, positions[coordinate] + shift, bounds[coordinate], MODE, OFFSET
            )
        pointers = _advance(pointers, counters, steps.strides[SOURCE], OFFSET)
        tiles += (load_tile(pointers, readable, 0 if ZEROS else None, walk.tile),)

    _, offsets, _, exists = locate(walk, False, 0, 1, walk.numbering.store_tables)
    targets = target + offsets
    for step in tl.static_range(steps.length):
        counters = unravel(tl.full((), step, tl.int32), steps.divisors)
        stepped = _advance(targets, counters, steps.strides[TARGET], OFFSET)
        store_tile(stepped, tiles[step], exists, walk.tile)
