"""The maps of one spatial dim: from an output's position to those of its terms.

A `source` function gives the position of term number `term`, and whether the output has it. A *tag*
is what a reducer needs to know of a position, such as its window's extent. Positions that come from
a scale are computed in float32, with ATen's roundings.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Divisor, divided, integer, within
from ....core.device.language import tl, triton
from ....core.device.padding import original


class Windows(NamedTuple):
    """This is the geometry of windows that slide.

    An extent counts the taps from `low` up to `high`.
    """

    kernel: Any
    stride: Divisor
    padding: Any
    dilation: Any
    windows: Any
    low: Any
    high: Any
    weight: Any  # of a position in a plane's linear index; or else the extent of every window


class Bins(NamedTuple):
    """This is the geometry of adaptive windows: so many `positions` of the input for so many `bins`
    of the output.
    """

    positions: Divisor
    bins: Divisor
    bits: int  # of the product of a position and a bin's number
    weight: Any  # of a position in a plane's linear index


class Scale(NamedTuple):
    """This is the geometry of a resizing. The first three fields are the bits of floats."""

    ratio: Any  # the input's positions for each of the output's
    inverse: Any
    centre: Any  # of a pixel, 0.5 or 0
    last: Any  # of the input's positions
    outputs: Any
    margin: Any  # the outputs beyond each end's input, at a whole factor


class Padding(NamedTuple):
    before: Any
    size: Any
    padded: Any


@triton.jit
def _always(position: tl.tensor) -> tl.tensor:
    return tl.full(position.shape, True, tl.int1)


@triton.jit
def itself(position: tl.tensor, geometry: tl.tuple) -> tl.tensor:
    return position


@triton.jit
def tap_of(window: tl.tensor, term: tl.tensor, slide: Windows) -> tl.tuple:
    position = window * slide.stride.size - slide.padding + term * slide.dilation
    return position, _always(window) & (term < slide.kernel)


@triton.jit
def _covering(position: tl.tensor, slide: Windows) -> tl.tuple:
    """Return the first and the last window whose taps lie around a position."""
    padded = position + slide.padding
    first = divided(tl.maximum(padded - slide.kernel + slide.stride.size, 0), slide.stride)
    return first, divided(padded, slide.stride)


@triton.jit
def window_over(position: tl.tensor, term: tl.tensor, slide: Windows) -> tl.tuple:
    first, last = _covering(position, slide)
    return first + term, first + term <= last


@triton.jit
def clipped_extent(window: tl.tensor, slide: Windows) -> tl.tensor:
    """Return a window's extent.

    It is at least 1, so that a window that does not exist divides its zero safely.
    """
    start = window * slide.stride.size - slide.padding
    return tl.maximum(
        tl.minimum(start + slide.kernel, slide.high) - tl.maximum(start, slide.low), 1
    )


@triton.jit
def fixed_extent(window: tl.tensor, slide: Windows) -> tl.tensor:
    return tl.zeros_like(window) + slide.weight


@triton.jit
def index_part(position: tl.tensor, geometry: Windows | Bins) -> tl.tensor:
    return position * geometry.weight


@triton.jit
def first_index_part(window: tl.tensor, slide: Windows) -> tl.tensor:
    """Return this dim's part of the index of a window's first tap that is no padding."""
    start = window * slide.stride.size - slide.padding
    return tl.maximum(start, 0) * slide.weight


@triton.jit
def first_dilated_index_part(window: tl.tensor, slide: Windows) -> tl.tensor:
    start = window * slide.stride.size - slide.padding
    skipped = (tl.maximum(-start, 0) + slide.dilation - 1) // slide.dilation
    return (start + skipped * slide.dilation) * slide.weight


@triton.jit
def index_part_and_is_lone(position: tl.tensor, slide: Windows) -> tl.tuple:
    """Return this dim's part of a position's index, and whether just one window covers the
    position.
    """
    first, last = _covering(position, slide)
    return position * slide.weight, first == tl.minimum(last, slide.windows - 1)


@triton.jit
def _overlapped(place: tl.tensor, theirs: Divisor, ours: Divisor, BITS: tl.constexpr) -> tl.tuple:
    """Return the range of their cells that overlap one of ours, if both divide the same length."""
    start = integer(place, BITS) * theirs.size
    stop = start + theirs.size + ours.size - 1
    return divided(start, ours).to(tl.int32), divided(stop, ours).to(tl.int32)


@triton.jit
def position_in_bin(number: tl.tensor, term: tl.tensor, bins: Bins) -> tl.tuple:
    start, stop = _overlapped(number, bins.positions, bins.bins, bins.bits)
    return start + term, start + term < stop


@triton.jit
def bin_over(position: tl.tensor, term: tl.tensor, bins: Bins) -> tl.tuple:
    start, stop = _overlapped(position, bins.bins, bins.positions, bins.bits)
    return start + term, start + term < stop


@triton.jit
def bin_extent(number: tl.tensor, bins: Bins) -> tl.tensor:
    start, stop = _overlapped(number, bins.positions, bins.bins, bins.bits)
    return tl.maximum(stop - start, 1)


@triton.jit
def first_index_part_of_bin(number: tl.tensor, bins: Bins) -> tl.tensor:
    return _overlapped(number, bins.positions, bins.bins, bins.bits)[0] * bins.weight


@triton.jit
def _float(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def nearest_to(output: tl.tensor, term: tl.tensor, scale: Scale) -> tl.tuple:
    place = (output.to(tl.float32) + _float(scale.centre)) * _float(scale.ratio)
    return tl.minimum(place.to(tl.int32), scale.last), _always(output)


@triton.jit
def _search_start(place: tl.tensor, scale: Scale) -> tl.tensor:
    """Return an output before a place, by more than rounding can move one. See `FUZZ_BITS`."""
    start = tl.ceil(tl.maximum(place - scale.outputs.to(tl.float32) * 2.0**-20, 0))
    return tl.minimum(start, scale.outputs.to(tl.float32)).to(tl.int32)


@triton.jit
def copy_of(position: tl.tensor, term: tl.tensor, scale: Scale) -> tl.tuple:
    """Return a candidate output, and whether it copies this position.

    Each candidate is put through the forward's own map, so the two agree whatever is rounded.
    """
    place = tl.fma(position.to(tl.float32), _float(scale.inverse), -_float(scale.centre))
    output = _search_start(place, scale) + term
    return output, nearest_to(output, term, scale)[0] == position


@triton.jit
def between(output: tl.tensor, scale: Scale) -> tl.tuple:
    """Return the input's position at or before an output, the next, and the weight of the next."""
    centre = _float(scale.centre)
    place = tl.maximum(tl.fma(output.to(tl.float32) + centre, _float(scale.ratio), -centre), 0)
    before = tl.minimum(place.to(tl.int32), scale.last)
    return before, tl.minimum(before + 1, scale.last), place - before.to(tl.float32)


@triton.jit
def neighbour_of(output: tl.tensor, term: tl.tensor, scale: Scale) -> tl.tuple:
    return between(output, scale)[0] + term, _always(output)


@triton.jit
def clamped_neighbour(position: tl.tensor, scale: Scale) -> tl.tensor:
    """Return the position inside the image that stands for a neighbour.

    A periodic map asks for -1 and 0 where ATen takes 0 and 1, with no weight on the 1.
    """
    return tl.minimum(tl.abs(position), scale.last)


@triton.jit
def interpolated_from(position: tl.tensor, term: tl.tensor, scale: Scale) -> tl.tuple:
    centre = _float(scale.centre)
    place = tl.fma((position - 1).to(tl.float32) + centre, _float(scale.inverse), -centre)
    output = _search_start(place, scale) + term
    return output, within(position - between(output, scale)[0], 2)


@triton.jit
def weight_of_neighbour(output: tl.tuple, position: tl.tensor, _: tl.constexpr) -> tl.tensor:
    before, _, fraction = output
    return tl.where(position == before, 1 - fraction, fraction)


@triton.jit
def weight_of_output(position: tl.tensor, output: tl.tuple, _: tl.constexpr) -> tl.tensor:
    before, after, fraction = output
    return tl.where(position == before, 1 - fraction, 0) + tl.where(position == after, fraction, 0)


@triton.jit
def is_early(output: tl.tensor, scale: Scale) -> tl.tensor:
    return output < scale.margin


@triton.jit
def is_in_margin(output: tl.tensor, scale: Scale) -> tl.tensor:
    return ~within(output - scale.margin, scale.outputs - 2 * scale.margin)


@triton.jit
def periodic_weight_of_neighbour(
    is_outer: tl.tensor, position: tl.tensor, WEIGHT: tl.constexpr
) -> tl.tensor:
    """Return a neighbour's weight under a periodic map.

    In the margin the nearer neighbour has it all.
    """
    return tl.where(is_outer, 1.0 if WEIGHT > 0.5 else 0.0, WEIGHT)


@triton.jit
def periodic_weight_of_output(
    position: tl.tensor, is_outer: tl.tensor, WEIGHT: tl.constexpr
) -> tl.tensor:
    return periodic_weight_of_neighbour(is_outer, position, WEIGHT)


@triton.jit
def reflected(output: tl.tensor, term: tl.tensor, padding: Padding) -> tl.tuple:
    return original(output - padding.before, padding.size, "reflect"), _always(output)


@triton.jit
def replicated(output: tl.tensor, term: tl.tensor, padding: Padding) -> tl.tuple:
    return original(output - padding.before, padding.size, "replicate"), _always(output)


@triton.jit
def _count(aliases: tl.tuple) -> tl.tensor:
    """Return how many places hold a position.

    `aliases` has a place before the image and one after it, and whether each exists.
    """
    return 1 + aliases[2].to(tl.int32) + aliases[3].to(tl.int32)


@triton.jit
def _alias(own: tl.tensor, term: tl.tensor, aliases: tl.tuple) -> tl.tuple:
    """Return the place of a position's term, and whether it has one.

    The position's own place comes first.
    """
    early, late, has_early, _ = aliases
    alias = tl.where(has_early & (term == 1), early, late)
    return tl.where(term == 0, own, alias), term < _count(aliases)


@triton.jit
def _reflections(position: tl.tensor, padding: Padding) -> tl.tuple:
    last = padding.size - 1
    early, late = padding.before - position, padding.before + last + (last - position)
    has_early = (position > 0) & within(early, padding.padded)
    return early, late, has_early, (position < last) & within(late, padding.padded)


@triton.jit
def count_reflections(position: tl.tensor, padding: Padding) -> tl.tensor:
    return _count(_reflections(position, padding))


@triton.jit
def reflection_of(position: tl.tensor, term: tl.tensor, padding: Padding) -> tl.tuple:
    return _alias(position + padding.before, term, _reflections(position, padding))


@triton.jit
def _wraps(position: tl.tensor, padding: Padding) -> tl.tuple:
    early, late = position + padding.before - padding.size, position + padding.before + padding.size
    return early, late, early >= 0, late < padding.padded


@triton.jit
def count_wraps(position: tl.tensor, padding: Padding) -> tl.tensor:
    return _count(_wraps(position, padding))


@triton.jit
def wrap_of(position: tl.tensor, term: tl.tensor, padding: Padding) -> tl.tuple:
    return _alias(position + padding.before, term, _wraps(position, padding))


@triton.jit
def _replicas(position: tl.tensor, padding: Padding) -> tl.tuple:
    own = position + padding.before
    stop = tl.where(position == padding.size - 1, padding.padded, own + 1)
    return tl.where(position == 0, 0, tl.maximum(own, 0)), tl.minimum(stop, padding.padded)


@triton.jit
def count_replicas(position: tl.tensor, padding: Padding) -> tl.tensor:
    start, stop = _replicas(position, padding)
    return stop - start


@triton.jit
def replica_of(position: tl.tensor, term: tl.tensor, padding: Padding) -> tl.tuple:
    start, stop = _replicas(position, padding)
    return start + term, start + term < stop
