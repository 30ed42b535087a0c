"""The maps of upsampling and their inverses, from scales that are ATen's to the bit.

With a factor other than 1, 2, 4 or 8, or with `align_corners`, each term's position and weight is
computed at run time, which is slower.
"""

import functools
import math
from typing import NamedTuple

from ...core.arguments import Arguments
from ...core.integers import ceil_div, maximum, minimum
from ...core.periods import Period
from ...core.plan import Decline
from ...core.rounding import float32_bits, nearest_float32
from ...core.window import Slide
from .kernels import maps
from .kernels.axes import Functions
from .pooling_maps import pooled
from .problem import Map

FUZZ_BITS = 20
"""Rounding in float32 moves a place among `n` outputs by well under `n / 2**FUZZ_BITS`."""

_FRACTION = 2**24
_MOST_FACTOR = 2**12

EXACT_POSITIONS = 2**24
"""float32 holds every position below this."""

# With fewer outputs, a product with the ratio errs by less than half the distance between them.
_WELL_SPACED_OUTPUTS = 2**21

_NEAREST = Functions(maps.nearest_to, maps.itself, maps.itself, confine=maps.itself)
_COPIES = Functions(maps.copy_of, maps.itself, maps.itself)
_LINEAR = Functions(
    maps.neighbour_of,
    maps.itself,
    maps.between,
    maps.clamped_neighbour,
    0,
    maps.weight_of_neighbour,
)
_SPREAD = Functions(maps.interpolated_from, maps.between, maps.itself, weight=maps.weight_of_output)


_PERIODIC = {
    factor: float32_bits(factor) for factor in (1, 2, 4, 8)
}  # at these no place is rounded


class Ratio(NamedTuple):
    """This is a float32, and a fraction that is as near to it as its own rounding."""

    bits: int
    numerator: int
    denominator: int

    @classmethod
    def of(cls, numerator: int, denominator: int) -> "Ratio":
        """Return the ratio of two integers below 2**24.

        Integer arithmetic divides them, so one trace serves all sizes.
        """
        if numerator == 0:
            return cls(0, 0, 1)
        exponent = numerator.bit_length() - denominator.bit_length()
        a, b = [each << 24 - each.bit_length() for each in (numerator, denominator)]
        below = 1 - a // b
        mantissa = (a << 24 + below) // b + 1 >> 1  # such short numbers leave no tie
        return cls((exponent - below + 126 << 23) + mantissa, numerator, denominator)

    @classmethod
    def near(cls, value: float) -> "Ratio":
        return cls(float32_bits(value), round(value * _FRACTION), _FRACTION)


def ratios(size: int, outputs: int, factor: float | None, corners: bool) -> tuple[Ratio, Ratio]:
    """Return the input's positions for each of the output's, and the other way round."""
    if not has_ratios(size, outputs, None if corners else factor):
        raise Decline("the scale is out of range")
    if corners:
        if size == 1 or outputs == 1:
            return Ratio.of(0, 1), Ratio.of(outputs, 1)
        size, outputs = size - 1, outputs - 1
    elif factor is not None and factor > 0:
        return Ratio.near(1 / factor), Ratio.near(factor)
    return Ratio.of(size, outputs), Ratio.of(outputs, size)


def nearest(size: int, outputs: int, factor: float | None, is_exact: bool) -> Map:
    ratio, inverse = ratios(size, outputs, factor, False)
    whole = _whole_factor(size, outputs, inverse)
    geometry = functools.partial(_scale, ratio, inverse, is_exact, size, outputs, whole)
    period = Period(1, ((0,),) * whole) if whole else None
    return Map(size, outputs, 1, _NEAREST, geometry, period, _NEAREST._replace(confine=0))


def nearest_inverse(size: int, outputs: int, factor: float | None, is_exact: bool) -> Map:
    """Return the map from each position to the outputs that the forward copied it to."""
    if copies := copies_of_each(size, outputs, factor):
        return pooled(Slide(copies, stride=copies), outputs, (maps.itself, maps.itself))
    if has_ratios(size, outputs, factor):
        ratio, inverse = ratios(size, outputs, factor, False)
    else:
        ratio, inverse = _extreme_ratios(size, outputs, factor)
    # The last position also has every output that would lie beyond it.
    place = ((size - 1) * inverse.numerator << FUZZ_BITS) // inverse.denominator
    first = ceil_div(place - (is_exact << FUZZ_BITS - 1) - 2 * outputs - 4, 2**FUZZ_BITS)
    terms = maximum(most_within(1, inverse, outputs), outputs - maximum(first, 0))
    geometry = functools.partial(_scale, ratio, inverse, is_exact, size, outputs, 0)
    return Map(outputs, size, terms, _COPIES, geometry)


def copies_of_each(size: int, outputs: int, factor: float | None) -> int:
    """Return how often the nearest kinds repeat each position, or 0 unless that is always the same.

    It takes a whole factor whose reciprocal is not rounded down: in float32, 41 * (1 / 41) < 1.
    """
    if outputs % size or outputs >= _WELL_SPACED_OUTPUTS:
        return 0
    copies = int(outputs // size)
    is_whole = factor is None or factor <= 0 or factor == copies
    return copies if is_whole and nearest_float32(1 / copies) * copies >= 1 else 0


def has_ratios(size: int, outputs: int, factor: float | None) -> bool:
    """Return whether `ratios` takes these."""
    is_moderate = factor is None or not factor > 0 or 1 / _MOST_FACTOR <= factor <= _MOST_FACTOR
    return is_moderate and size < EXACT_POSITIONS and outputs < EXACT_POSITIONS


def _extreme_ratios(size: int, outputs: int, factor: float | None) -> tuple[Ratio, Ratio]:
    """Return `ratios` for any sizes and factor, by arithmetic that holds for this shape alone."""
    ratio = (
        1 / factor
        if factor is not None and factor > 0
        else nearest_float32(size) / nearest_float32(outputs)
    )
    ratio = min(max(ratio, 2.0**-32), 2.0**32)  # beyond these every output reads the same position
    pair = [(float32_bits(each), *each.as_integer_ratio()) for each in (ratio, 1 / ratio)]
    return Ratio(*pair[0]), Ratio(*pair[1])


def linear(size: int, outputs: int, factor: float | None, corners: bool) -> Map:
    ratio, inverse = ratios(size, outputs, factor, corners)
    whole = 0 if corners else _whole_factor(size, outputs, inverse)
    geometry = functools.partial(_scale, ratio, inverse, not corners, size, outputs, whole)
    periodic = _LINEAR._replace(target_tag=maps.is_early, weight=maps.periodic_weight_of_neighbour)
    return Map(size, outputs, 2, _LINEAR, geometry, _neighbours(whole), periodic)


def linear_inverse(size: int, outputs: int, factor: float | None, corners: bool) -> Map:
    ratio, inverse = ratios(size, outputs, factor, corners)
    whole = 0 if corners else _whole_factor(size, outputs, inverse)
    geometry = functools.partial(_scale, ratio, inverse, not corners, size, outputs, whole)
    terms = 2 * whole or most_within(2, inverse, outputs)
    periodic = _SPREAD._replace(source_tag=maps.is_in_margin, weight=maps.periodic_weight_of_output)
    return Map(outputs, size, terms, _SPREAD, geometry, _interpolated(whole), periodic)


def _place(output: int, factor: int) -> float:
    return (output + 0.5) / factor - 0.5


@functools.cache
def _neighbours(factor: int) -> Period | None:
    places = [_place(each, factor) for each in range(factor)]
    terms = tuple((math.floor(x), math.floor(x) + 1) for x in places)
    return Period(1, terms, tuple((1 - x % 1, x % 1) for x in places)) if factor else None


@functools.cache
def _interpolated(factor: int) -> Period | None:
    outputs = tuple(range(factor // 2 - factor, factor // 2 + factor))
    weights = tuple(1 - abs(_place(each, factor)) for each in outputs)
    return Period(factor, (outputs,), (weights,)) if factor else None


def _whole_factor(size: int, outputs: int, inverse: Ratio) -> int:
    """Return the whole factor of an upsampling if it has a periodic map, or else 0."""
    if outputs % size or outputs >= 2**22:
        return 0
    return next((n for n, x in _PERIODIC.items() if outputs == n * size and inverse.bits == x), 0)


def most_within(positions: int, inverse: Ratio, outputs: int) -> int:
    """Return the outputs whose places may lie within so many positions of the input."""
    length = (positions * inverse.numerator << FUZZ_BITS) // inverse.denominator
    return minimum((length + 2 * outputs + 4 >> FUZZ_BITS) + 1, outputs)


def _scale(
    ratio: Ratio,
    inverse: Ratio,
    is_centred: bool,
    size: int,
    outputs: int,
    whole: int,
    arguments: Arguments,
) -> maps.Scale:
    numbers = (
        ratio.bits,
        inverse.bits,
        float32_bits(0.5 * is_centred),
        size - 1,
        outputs,
        whole // 2,
    )
    return maps.Scale(*map(arguments.index, numbers))
