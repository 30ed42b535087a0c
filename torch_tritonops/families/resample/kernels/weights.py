"""The weights of a bicubic or an antialiased resizing, as a table for each dim.

A small kernel fills the tables, so that neither a polynomial nor a division is repeated for each
plane. A gradient's table is the forward one's transpose, and so needs no atomics.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import within
from ....core.device.language import tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.vectors import load_elements


class Table(NamedTuple):
    """A table has the terms of each of `targets` positions, which are neighbours in the source."""

    spans: Any  # each position's first term, and then each one's number of terms
    weights: Any  # a row for each term
    targets: Any


class Scaling(NamedTuple):
    radius: int  # of the filter: 1 for a tent, and 2 for a cubic
    is_antialiased: bool
    ratio: Any  # the bits of a float: the input's positions for each of the output's
    centre: Any  # likewise, of a pixel: 0.5, or 0 if corners are aligned
    size: Any
    outputs: Any
    taps: Any  # the most that an output has
    terms: Any  # the most that the table has for a position


@triton.jit
def _cubic(x: tl.tensor, A: tl.constexpr) -> tl.tensor:
    """Return Keys's cubic kernel at a distance. `A` is its slope at 1."""
    near, far = ((A + 2) * x - (A + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * A
    return tl.where(x < 1, near, tl.where(x < 2, far, 0))


@triton.jit
def _place(output: tl.tensor, shift: tl.tensor, scaling: Scaling) -> tl.tensor:
    """Return where an output lies among the input's pixels, plus a shift.

    It is rounded once, as ATen's is. Far from the origin, another rounding would move the filter.
    """
    centre = 0.5 if scaling.is_antialiased else scaling.centre.to(tl.float32, bitcast=True)
    shift = tl.cast(shift if scaling.is_antialiased else shift - centre, tl.float32)
    return tl.fma(scaling.ratio.to(tl.float32, bitcast=True), output + centre, shift)


@triton.jit
def _stretch(scaling: Scaling) -> tl.tensor:
    return tl.maximum(scaling.ratio.to(tl.float32, bitcast=True), 1)


@triton.jit
def _inside(position: tl.tensor, scaling: Scaling) -> tl.tensor:
    return tl.minimum(tl.maximum(position, 0), scaling.size - 1)


@triton.jit
def _span(output: tl.tensor, scaling: Scaling) -> tl.tuple:
    """Return an output's first tap, and the position after its last. Both grow with the output."""
    if scaling.is_antialiased:
        reach = scaling.radius * _stretch(scaling)
        first = tl.maximum((_place(output, -reach, scaling) + 0.5).to(tl.int32), 0)
        stop = tl.minimum((_place(output, reach, scaling) + 0.5).to(tl.int32), scaling.size)
    else:
        before = tl.floor(_place(output, 0, scaling)).to(tl.int32)
        first, stop = _inside(before - 1, scaling), _inside(before + 2, scaling) + 1
    return first, stop


@triton.jit
def _stretched(output: tl.tensor, position: tl.tensor, scaling: Scaling) -> tl.tensor:
    x = tl.abs((0.5 - _place(output, -position, scaling)) * tl.div_rn(1.0, _stretch(scaling)))
    return _cubic(x, -0.5) if scaling.radius == 2 else tl.maximum(1 - x, 0)


@triton.jit
def _weight(output: tl.tensor, position: tl.tensor, scaling: Scaling) -> tl.tensor:
    total = tl.zeros(output.shape, tl.float32)
    if scaling.is_antialiased:  # the taps that lie inside the image share all the weight
        first, stop = _span(output, scaling)
        for tap in tl.range(scaling.taps):
            own = _stretched(output, first + tap, scaling)
            total += tl.where(first + tap < stop, own, 0)
        own = _stretched(output, position, scaling)
        total = tl.where(total != 0, tl.div_rn(own, total), own)
    else:  # the edge stands for each tap beyond it
        place = _place(output, 0, scaling)
        before = tl.floor(place)
        for tap in tl.static_range(-1, 3):
            is_here = _inside(before.to(tl.int32) + tap, scaling) == position
            total += tl.where(is_here, _cubic(tl.abs(place - before - tap), -0.75), 0)
    return total


@triton.jit
def _readers(position: tl.tensor, scaling: Scaling) -> tl.tuple:
    """Search by halves for the first output that reads a position, and the one after the last."""
    first, stop, step = tl.zeros_like(position), tl.zeros_like(position), scaling.outputs
    while step > 0:
        half = (step + 1) // 2
        first += tl.where(_span(first + half - 1, scaling)[1] <= position, half, 0)
        stop += tl.where(_span(stop + half - 1, scaling)[0] <= position, half, 0)
        step -= half
    return first, stop


@triton.jit
def _fill(table: Table, lane: tl.tensor, scaling: Scaling, BACKWARD: tl.constexpr) -> None:
    spans, weights, targets = table
    term, position = lane // targets, lane % targets
    if BACKWARD:
        first, stop = _readers(position, scaling)
        weight = _weight(first + term, position, scaling)
    else:
        first, stop = _span(position, scaling)
        weight = _weight(position, first + term, scaling)
    count = tl.minimum(tl.maximum(stop - first, 0), scaling.terms)
    tl.store(spans + lane, first, term == 0)
    tl.store(spans + targets + lane, count, term == 0)
    tl.store(weights + lane, weight, term < scaling.terms)


@triton.jit(repr=lambda _: "tritonops_weights")
def tabulate(
    tables: tl.tuple,
    scalings: tl.tuple,
    BACKWARD: tl.constexpr,
    COUNT: tl.constexpr,
    overlap: Overlap,
) -> None:
    """Fill the table of each dim. Programs take the dims in turn, and a lane has one term."""
    wait_for_previous(overlap)
    release_next(overlap)  # at once, since this kernel leaves the GPU nearly empty
    lane = tl.program_id(0) // len(tables) * COUNT + tl.arange(0, COUNT)
    for dim in tl.static_range(len(tables)):
        if tl.program_id(0) % len(tables) == dim:
            _fill(tables[dim], lane, scalings[dim], BACKWARD)


@triton.jit
def span_in(output: tl.tensor, table: Table) -> tl.tuple:
    """Return an output's tag: its first term, how many it has, and where their weights are."""
    always = tl.full(output.shape, True, tl.int1)
    (first,) = load_elements(table.spans + output, always, 1, 0)
    (count,) = load_elements(table.spans + table.targets + output, always, 1, 0)
    return first, count, table.weights + output, table.targets


@triton.jit
def listed_term(output: tl.tensor, term: tl.tensor, table: Table) -> tl.tuple:
    first, count, _, _ = span_in(output, table)
    return first + term, term < count


@triton.jit
def listed_weight(span: tl.tuple, position: tl.tensor, _: tl.constexpr) -> tl.tensor:
    first, count, weights, targets = span
    term = position - first
    return load_elements(weights + term * targets, within(term, count), 1, 0)[0]


@triton.jit
def unit_weight(output: tl.tensor, position: tl.tensor, _: tl.constexpr) -> tl.tensor:
    return tl.full(position.shape, 1, tl.float32)
