"""Weighted sums, a dim at a time from the fastest. The outputs of a block share the early sums."""

from ....core.device.language import tl, triton
from .axes import Axis
from .reducers import Reducer, negative_zero, whole_total, widened


@triton.jit
def _scaled_add(
    totals: tl.tuple, part: tl.tuple, weight: tl.tensor, DEPTH: tl.constexpr
) -> tl.tuple:
    """Of blocks with so many dims. Without `totals` it is just the product."""
    results: tl.tuple = ()
    for at in tl.static_range(len(part)):
        if DEPTH > 0:
            inner = totals[at] if len(totals) > 0 else totals
            results += (_scaled_add(inner, part[at], weight, DEPTH - 1),)
        elif len(totals) > 0:
            results += (tl.fma(tl.broadcast_to(weight, part[at].shape), part[at], totals[at]),)
        else:
            results += (weight * part[at],)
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
    """One dim's sums. ATen's machine code rounds the last term's product and fuses the first's."""
    COUNT: tl.constexpr = len(axis.block.uses[0])
    ORDER: tl.constexpr = -1 if LAST_FIRST else 1
    results: tl.tuple = ()
    for at in tl.static_range(len(tags)):
        total = totals[at] if len(totals) > 0 else totals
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
            parts += (_interpolate((), patch[at], places, tags, axes, reducer, DIM + 1),)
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
    """In two dims, with the upper row summed in the other order."""
    results: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        above, below = patch[axes[0].block.uses[at][0]], patch[axes[0].block.uses[at][1]]
        upper = _along((), above, places[1], tags[1], axes[1], 0, False)
        lower = _along((), below, places[1], tags[1], axes[1], 0)
        if axes[0].block.offsets[axes[0].block.uses[at][0]] < 0:
            # At the image's top the rows come the other way round. See `clamped_neighbour`.
            top = _along((), below, places[1], tags[1], axes[1], 0, False)
            row: tl.tuple = ()
            for column in tl.static_range(len(lower)):
                row += ((tl.where(tags[0][at], top[column][0], lower[column][0]),),)
            lower = row
        total = _scaled_add((), lower, _weight(places[0], tags[0], axes[0], at, 1), 1)
        results += (_scaled_add(total, upper, _weight(places[0], tags[0], axes[0], at, 0), 1),)
    return results


INTERPOLATION = Reducer(negative_zero, widened, _interpolate, None, whole_total)
UNEVEN_INTERPOLATION = INTERPOLATION._replace(add_patch=_interpolate_unevenly)
