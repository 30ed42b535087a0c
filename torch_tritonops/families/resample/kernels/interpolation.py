"""Weighted sums, a dim at a time from the fastest. The outputs of a block share the early sums."""

from ....core.device.language import tl, triton
from ....core.device.patches import widened
from ....core.device.reducers import SIGNED_ZERO_SUM, Reducer
from .axes import Axis
from .recipes import Recipe


@triton.jit
def _scaled_add(
    totals: tl.tuple, part: tl.tuple, weight: tl.tensor, DEPTH: tl.constexpr
) -> tl.tuple:
    """Return `totals + weight * part` for blocks of `DEPTH` dims. The totals may be None."""
    if DEPTH > 0:
        results: tl.tuple = ()
        for at in tl.static_range(len(part)):
            results += (
                _scaled_add(None if totals is None else totals[at], part[at], weight, DEPTH - 1),
            )
    elif totals is None:
        results = weight * part
    else:
        results = tl.fma(tl.broadcast_to(weight, part.shape), part, totals)
    return results


@triton.jit
def _weight(
    places: tl.tuple, tags: tl.tuple, axis: Axis, OUTPUT: tl.constexpr, USE: tl.constexpr
) -> tl.tensor:
    tag = places[axis.block.uses[OUTPUT][USE]][2]
    return axis.functions.weight(tags[OUTPUT], tag, axis.block.weights[OUTPUT][USE])


@triton.jit
def _along(
    totals: tl.tuple,
    parts: tl.tuple,
    places: tl.tuple,
    tags: tl.tuple,
    axis: Axis,
    DEPTH: tl.constexpr,
    LAST_FIRST: tl.constexpr = True,
) -> tl.tuple:
    """Return one dim's weighted sums.

    ATen's machine code rounds the last term's product and fuses the first's.
    """
    COUNT: tl.constexpr = len(axis.block.uses[0])
    ORDER: tl.constexpr = -1 if LAST_FIRST else 1
    results: tl.tuple = ()
    for at in tl.static_range(len(tags)):
        total = None if totals is None else totals[at]
        for use in tl.static_range((COUNT - 1) * LAST_FIRST, -1 if LAST_FIRST else COUNT, ORDER):
            weight = _weight(places, tags, axis, at, use)
            total = _scaled_add(total, parts[axis.block.uses[at][use]], weight, DEPTH)
        results += (total,)
    return results


@triton.jit
def _interpolate(
    totals: tl.tuple,
    patch: tl.tuple,
    places: tl.tuple,
    tags: tl.tuple,
    axes: tl.tuple,
    reducer: Reducer,
    DIM: tl.constexpr = 0,
) -> tl.tuple:
    if DIM + 1 == len(axes):
        parts = patch
    else:
        parts = ()
        for at in tl.static_range(len(patch)):
            parts += (_interpolate(None, patch[at], places, tags, axes, reducer, DIM + 1),)
    return _along(totals, parts, places[DIM], tags[DIM], axes[DIM], len(axes) - DIM - 1)


@triton.jit
def _interpolate_unevenly(
    totals: tl.tuple,
    patch: tl.tuple,
    places: tl.tuple,
    tags: tl.tuple,
    axes: tl.tuple,
    reducer: Reducer,
) -> tl.tuple:
    """Interpolate in two dims, with the upper row summed in the other order."""
    results: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        above, below = patch[axes[0].block.uses[at][0]], patch[axes[0].block.uses[at][1]]
        upper = _along(None, above, places[1], tags[1], axes[1], 0, False)
        lower = _along(None, below, places[1], tags[1], axes[1], 0)
        if axes[0].block.offsets[axes[0].block.uses[at][0]] < 0:
            # At the image's top the rows come the other way round. See `clamped_neighbour`.
            top = _along(None, below, places[1], tags[1], axes[1], 0, False)
            row: tl.tuple = ()
            for column in tl.static_range(len(lower)):
                row += (tl.where(tags[0][at], top[column], lower[column]),)
            lower = row
        total = _scaled_add(None, lower, _weight(places[0], tags[0], axes[0], at, 1), 1)
        results += (_scaled_add(total, upper, _weight(places[0], tags[0], axes[0], at, 0), 1),)
    return results


INTERPOLATION = Recipe(widened, SIGNED_ZERO_SUM, _interpolate)
UNEVEN_INTERPOLATION = INTERPOLATION._replace(add_patch=_interpolate_unevenly)
