"""What each op makes of an output's terms, with ATen's order and roundings.

A reducer's context is `tags`, which has an entry for each spatial dim. A term, a total or a result
is a tuple where it has several parts.
"""

from typing import Any, NamedTuple

from ....core.device import reducers
from ....core.device.language import tl, triton
from ....core.device.numbers import divided_by_count, rounded, to_accumulator
from ....core.device.patches import widened
from ....core.device.reducers import Reducer


class Recipe(NamedTuple):
    term: Any  # (the sources' values, the source's tags) -> term
    reducer: Reducer
    add_patch: Any  # (totals, patch, places, tags, axes, reducer) -> totals
    is_in_float32: bool = True  # or else its totals start from the elements' type


@triton.jit
def _combined(
    totals: tl.tuple,
    patch: tl.tuple,
    tags: tl.tuple,
    outer: tl.tuple,
    axes: tl.tuple,
    COMBINE: tl.constexpr,
) -> tl.tuple:
    """Combine each output's terms into its total.

    `outer` has the tags of the slower dims, which the totals and the patch no longer have.
    """
    DIM: tl.constexpr = len(outer)
    if DIM == len(axes):
        results = COMBINE(totals, patch, outer)
    else:
        results = ()
        for at in tl.static_range(len(totals)):
            total, own = totals[at], outer + (tags[DIM][at],)
            for use in tl.static_range(len(axes[DIM].block.uses[at])):
                terms = patch[axes[DIM].block.uses[at][use]]
                total = _combined(total, terms, tags, own, axes, COMBINE)
            results += (total,)
    return results


@triton.jit
def _in_order(
    totals: tl.tuple,
    patch: tl.tuple,
    places: tl.tuple,
    tags: tl.tuple,
    axes: tl.tuple,
    reducer: Reducer,
) -> tl.tuple:
    """Give each output its terms one by one, as they lie in a contiguous plane."""
    return _combined(totals, patch, tags, (), axes, reducer.combine)


@triton.jit
def _unchanged(values: tl.tuple, tags: tl.tuple) -> tl.tensor:
    return values[0]


@triton.jit
def _replace(total: tl.tensor, term: tl.tensor, tags: tl.tuple) -> tl.tensor:
    return term


@triton.jit
def _volume(extents: tl.tuple) -> tl.tensor:
    volume = extents[0]
    for dim in tl.static_range(1, len(extents)):
        volume *= extents[dim]
    return volume.to(tl.float32)


@triton.jit
def _reciprocal(count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Return the reciprocal that ATen gets when it divides a 1 of that type by an int."""
    return rounded(tl.div_rn(tl.full(count.shape, 1, tl.float32), rounded(count, ELEMENT)), ELEMENT)


@triton.jit
def _narrow_quotient(x: tl.tensor, count: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    """Divide an element by an int, which becomes an element first."""
    if ELEMENT == tl.bfloat16:
        # A quotient of two such short numbers is too far from a tie for the product to cross one.
        quotient = x * _reciprocal(rounded(count, ELEMENT), tl.float32)
    else:
        quotient = divided_by_count(x, rounded(count, ELEMENT), ELEMENT)
    return rounded(quotient, ELEMENT)


@triton.jit
def _mean(total: tl.tensor, extents: tl.tuple, ELEMENT: tl.constexpr) -> tl.tensor:
    return divided_by_count(total, _volume(extents), ELEMENT)


@triton.jit
def _mean_by_product(total: tl.tensor, extents: tl.tuple, ELEMENT: tl.constexpr) -> tl.tensor:
    return total * _reciprocal(_volume(extents), tl.float32)


@triton.jit
def _mean_by_narrow_product(
    total: tl.tensor, extents: tl.tuple, ELEMENT: tl.constexpr
) -> tl.tensor:
    return total * _reciprocal(_volume(extents), ELEMENT)


@triton.jit
def _mean_dim_by_dim(total: tl.tensor, extents: tl.tuple, ELEMENT: tl.constexpr) -> tl.tensor:
    mean = divided_by_count(total, extents[0].to(tl.float32), ELEMENT)
    return divided_by_count(mean, extents[1].to(tl.float32), tl.float32)


@triton.jit
def _share(values: tl.tuple, extents: tl.tuple) -> tl.tensor:
    share = divided_by_count(to_accumulator(values[0], True), _volume(extents), values[0].dtype)
    return rounded(share, values[0].dtype)


@triton.jit
def _narrow_share(values: tl.tuple, extents: tl.tuple) -> tl.tensor:
    return _narrow_quotient(to_accumulator(values[0], True), _volume(extents), values[0].dtype)


@triton.jit
def _share_by_product(values: tl.tuple, extents: tl.tuple) -> tl.tensor:
    share = to_accumulator(values[0], True) * _reciprocal(_volume(extents), tl.float32)
    return rounded(share, values[0].dtype)


@triton.jit
def _share_dim_by_dim(values: tl.tuple, extents: tl.tuple) -> tl.tensor:
    share = to_accumulator(values[0], True)
    share = _narrow_quotient(share, extents[1].to(tl.float32), values[0].dtype)
    return _narrow_quotient(share, extents[0].to(tl.float32), values[0].dtype)


@triton.jit
def _with_factor(values: tl.tuple, extents: tl.tuple) -> tl.tuple:
    ELEMENT: tl.constexpr = values[0].dtype
    down = _reciprocal(extents[0].to(tl.float32), ELEMENT)
    return values[0], rounded(down * _reciprocal(extents[1].to(tl.float32), ELEMENT), ELEMENT)


@triton.jit
def _add_narrow_product(total: tl.tensor, term: tl.tuple, tags: tl.tuple) -> tl.tensor:
    value, factor = term
    if value.dtype == tl.float32:
        result = tl.fma(value, factor, total)
    else:
        product = rounded(to_accumulator(value, True) * factor, value.dtype)
        result = rounded(total + product, value.dtype)
    return result


@triton.jit
def _sum_of(parts: tl.tuple) -> tl.tensor:
    total = parts[0]
    for dim in tl.static_range(1, len(parts)):
        total += parts[dim]
    return total


@triton.jit
def _comparable(value: tl.tensor) -> tl.tensor:
    """Return the value in a type that can be compared, and that keeps the bits of a NaN."""
    return to_accumulator(value, True) if value.dtype == tl.bfloat16 else value


@triton.jit
def _lowest_at_first(SHAPE: tl.constexpr, ELEMENT: tl.constexpr, parts: tl.tuple) -> tl.tuple:
    lowest = tl.full(SHAPE, float("-inf"), tl.float16 if ELEMENT == tl.float16 else tl.float32)
    return lowest, tl.zeros(SHAPE, tl.int32) + _sum_of(parts)


@triton.jit
def _with_index(values: tl.tuple, parts: tl.tuple) -> tl.tuple:
    return _comparable(values[0]), _sum_of(parts)


@triton.jit
def _keep_greater(best: tl.tuple, term: tl.tuple, tags: tl.tuple) -> tl.tuple:
    """Keep the greater value and its index. The first of equals wins, and the last of NaNs."""
    wins = (term[0] > best[0]) | (term[0] != term[0])
    return tl.where(wins, term[0], best[0]), tl.where(wins, term[1], best[1])


@triton.jit
def _greatest(best: tl.tuple, tags: tl.tuple, ELEMENT: tl.constexpr) -> tl.tuple:
    value, index = best
    if ELEMENT == tl.bfloat16:
        value = (value.to(tl.uint32, bitcast=True) >> 16).to(tl.uint16).to(ELEMENT, bitcast=True)
    return value, index.to(tl.uint32)


@triton.jit
def _gradient_and_index(values: tl.tuple, tags: tl.tuple) -> tl.tuple:
    return to_accumulator(values[0], True), values[1].to(tl.int32)


@triton.jit
def _add_if_chosen(total: tl.tensor, term: tl.tuple, parts: tl.tuple) -> tl.tensor:
    return tl.where(term[1] == _sum_of(parts), total + term[0], total)


@triton.jit
def _add_or_copy_if_chosen(total: tl.tensor, term: tl.tuple, tags: tl.tuple) -> tl.tensor:
    """Add a window's gradient where its index is this position.

    A lone term meets a total of -0, and so keeps the sign of its own zero.
    """
    sign = tl.where(tags[0][1] & tags[1][1], -1.0, 1.0)
    is_chosen = term[1] == tags[0][0] + tags[1][0]
    return tl.where(is_chosen, tl.fma(total, sign, term[0]), total)


def _sum_of_terms(term: Any, **functions: Any) -> Recipe:
    return Recipe(term, reducers.SUM._replace(**functions), _in_order)


COPY = _sum_of_terms(_unchanged, combine=_replace)._replace(is_in_float32=False)
SUM = _sum_of_terms(widened)

MEAN = _sum_of_terms(widened, finish=_mean)
MEAN_BY_PRODUCT = _sum_of_terms(widened, finish=_mean_by_product)
MEAN_BY_NARROW_PRODUCT = _sum_of_terms(widened, finish=_mean_by_narrow_product)
MEAN_DIM_BY_DIM = _sum_of_terms(widened, finish=_mean_dim_by_dim)

# The gradients of those. A window gives each of its taps a share.
SHARES = _sum_of_terms(_share)
LONE_SHARE = _sum_of_terms(_share, combine=_replace)
NARROW_SHARES = _sum_of_terms(_narrow_share)
SHARES_BY_PRODUCT = _sum_of_terms(_share_by_product)
SHARES_BY_NARROW_PRODUCT = _sum_of_terms(_with_factor, combine=_add_narrow_product)
SHARES_DIM_BY_DIM = _sum_of_terms(_share_dim_by_dim)

MAXIMUM = Recipe(_with_index, Reducer(_lowest_at_first, _keep_greater, _greatest), _in_order, False)

CHOSEN = _sum_of_terms(_gradient_and_index, combine=_add_if_chosen)
CHOSEN_OR_COPIED = _sum_of_terms(_gradient_and_index, combine=_add_or_copy_if_chosen)
