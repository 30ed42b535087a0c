"""Bicubic and antialiased resizing, by a table of weights for each dim.

At a factor of 2 or 4 the terms repeat along a dim, so the outputs of a block share their loads, and
one pass takes both dims. At other factors a thread sweeps down its column. With too many taps for
that, each dim has a pass.
"""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import torch

from ...core.arguments import Arguments
from ...core.device.addressing import Bits
from ...core.integers import INT32_MAX, ceil_div, maximum
from ...core.loops import vector_along
from ...core.operand import VECTOR_BYTES, Operand
from ...core.output_strides import suggested_strides
from ...core.periods import Period
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.rounding import float32_bits
from ...core.tiles import Tile
from ...core.window import Slide
from . import sweeping
from .blocks import UNROLLED_PERIODIC
from .checks import check_may_race, spatial_sizes
from .kernels import maps, weights
from .kernels.axes import Functions
from .kernels.interpolation import INTERPOLATION
from .plan import plan_resampling
from .pooling_maps import pooled
from .problem import Map, Resampling
from .scales import most_within, ratios
from .upsampling import Factor, Sizes, input_size, resized_output

_LISTED = Functions(weights.listed_term, maps.itself, weights.span_in, weight=weights.listed_weight)
_PERIODIC_RATIOS = tuple(map(Fraction, ("1/4", "1/2", "2", "4")))
_MOST_TAPS = 128  # from about 190, ATen runs out of shared memory and raises
_FEW_TAPS = 4
_TABLE_TILE = Tile(1, 128)


class Filter(NamedTuple):
    radius: int
    is_antialiased: bool  # it is then stretched where the image shrinks
    gradient_keeps_format: bool = False


BICUBIC, SMOOTH_BILINEAR, SMOOTH_BICUBIC = Filter(2, False), Filter(1, True, True), Filter(2, True)


def lower_filtered(
    filter: Filter, plan: PlanBuilder, x: Operand, outputs: Sizes, corners: bool, *factors: Factor
) -> Operand:
    size = spatial_sizes(x, len(factors), needs_batch=True)
    y = resized_output(plan, x, size, outputs)
    dims = zip(size, outputs, factors, strict=True)
    _plan(plan, x, y, [_Dim(plan, filter, *each, corners, False) for each in dims])
    return y


def lower_filtered_backward(
    filter: Filter,
    plan: PlanBuilder,
    gradient: Operand,
    outputs: Sizes,
    sizes: Sizes,
    corners: bool,
    *factors: Factor,
) -> Operand:
    size = input_size(gradient, outputs, sizes, len(factors))
    check_may_race(plan)
    result = resized_output(plan, gradient, outputs, size, filter.gradient_keeps_format)
    dims = zip(size, outputs, factors, strict=True)
    _plan(plan, gradient, result, [_Dim(plan, filter, *each, corners, True) for each in dims])
    return result


class _Dim:
    """This is one dim of a resizing or of its gradient, with the workspace for its table."""

    def __init__(
        self,
        plan: PlanBuilder,
        filter: Filter,
        size: int,
        outputs: int,
        factor: Factor,
        corners: bool,
        is_backward: bool,
    ) -> None:
        ratio, inverse = ratios(size, outputs, factor, corners)
        if not corners and outputs * ratio.numerator > (size + 1) * ratio.denominator:
            raise Decline("the factor puts outputs beyond the input")
        taps = width = 2 * filter.radius
        readers = most_within(width, inverse, outputs)
        if filter.is_antialiased:
            taps, readers = (
                maximum(most_within(width, ratio, size), width),
                maximum(readers, width + 1),
            )
        if taps > _MOST_TAPS:
            raise Decline("the image shrinks so much that ATen may refuse")
        source, target, terms = (outputs, size, readers) if is_backward else (size, outputs, taps)
        if terms * target > INT32_MAX // 2:
            raise Decline(TOO_LARGE)
        self.is_backward, self.lanes, self._filter = is_backward, terms * target, filter
        self._numbers = ratio.bits, float32_bits(0 if corners else 0.5), size, outputs, taps, terms
        self._spans = plan.allocate((2, target), torch.int32)
        self._weights = plan.allocate((terms, target), torch.float32)
        whole = (x for x in _PERIODIC_RATIOS if size * x.denominator == outputs * x.numerator)
        period = next((_period(filter, x, is_backward) for x in whole if _is(ratio.bits, x)), None)
        period = None if corners else period
        terms = len(period.terms[0]) if period else terms
        self.map = Map(source, target, terms, _LISTED, self.table, period)

    def table(self, arguments: Arguments) -> weights.Table:
        spans, values = map(arguments.pointer, (self._spans, self._weights))
        return weights.Table(spans, values, arguments.index(self._spans.sizes[1]))

    def scaling(self, arguments: Arguments) -> weights.Scaling:
        radius, is_antialiased, _ = self._filter
        return weights.Scaling(radius, is_antialiased, *map(arguments.index, self._numbers))


def _is(bits: int, ratio: Fraction) -> bool:
    return bits == float32_bits(float(ratio))


@functools.cache
def _period(filter: Filter, ratio: Fraction, is_backward: bool) -> Period | None:
    """Return the terms of a map's first positions, unless there are none or too many to share."""
    reach = filter.radius * (ratio if filter.is_antialiased and ratio > 1 else 1)

    def is_a_term(target: int, source: int) -> bool:
        output, position = (source, target) if is_backward else (target, source)
        return abs((output + Fraction(1, 2)) * ratio - position - Fraction(1, 2)) < reach

    advance, count = ratio.as_integer_ratio()[:: -1 if is_backward else 1]
    nearby = range(-UNROLLED_PERIODIC, UNROLLED_PERIODIC)
    terms = tuple(tuple(x for x in nearby if is_a_term(at, x)) for at in range(count))
    return Period(advance, terms, tuple((0.0,) * len(each) for each in terms)) if terms[0] else None


def _plan(plan: PlanBuilder, source: Operand, target: Operand, dims: Sequence[_Dim]) -> None:
    if source.sizes == target.sizes:
        raise Decline("the size does not change")
    lanes = maximum(*[each.lanes for each in dims])
    tile = _TABLE_TILE.scaled(plan.tile_scale, 1, lanes)
    arguments = Arguments(Bits(32, 32), len(dims) * ceil_div(lanes, tile.width), tile)
    tables = tuple([each.table(arguments) for each in dims])
    scalings = tuple([each.scaling(arguments) for each in dims])
    parameters = tables, scalings, dims[0].is_backward, tile.width
    arguments.add_overlapping(plan, weights.tabulate, *parameters, has_next=True)
    down, across = found = tuple([each.map for each in dims])
    whole = Resampling((source,), (target,), found, INTERPOLATION)
    if down.period and across.period and _suits_blocks(source, down.terms * across.terms):
        return plan_resampling(plan, whole)
    if maximum(down.terms, across.terms) <= sweeping.MOST_TAPS:
        return sweeping.plan_sweep(plan, whole)
    # The pass down the columns loads vectors, so it is the one that meets more rows.
    if down.target < down.source:
        first, second = (down, _unchanged(across.source)), (_unchanged(down.target), across)
    else:
        first, second = (_unchanged(down.source), across), (down, _unchanged(across.target))
    sizes = *source.sizes[:2], *[each.target for each in first]
    between = plan.allocate(sizes, torch.float32, suggested_strides(sizes, [source]))
    plan_resampling(plan, Resampling((source,), (between,), first, INTERPOLATION))
    plan_resampling(plan, Resampling((between,), (target,), second, INTERPOLATION))


def _suits_blocks(source: Operand, taps: int) -> bool:
    """Return whether periodic blocks, whose outputs have so many taps, are faster than a sweep."""
    has_vectors = vector_along(source, -1) * source.itemsize >= VECTOR_BYTES
    if source.itemsize == 2:  # a block then moves few bytes for the weights that it loads
        return has_vectors and _FEW_TAPS < taps <= UNROLLED_PERIODIC
    # Without whole vectors along its rows, a patch of 8 by 8 taps spills its registers.
    return taps <= (UNROLLED_PERIODIC if has_vectors else UNROLLED_PERIODIC // 2)


def _unchanged(size: int) -> Map:
    same = pooled(Slide(1), size, (maps.itself, maps.itself))
    functions = same.functions._replace(weight=weights.unit_weight)
    return same._replace(functions=functions, period=Period(1, ((0,),), ((1.0,),)))
