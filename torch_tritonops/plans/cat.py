"""Launches for a concatenation: each is a copy from a few inputs to their slice of the output."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..layout import LINE_BYTES, WIDEST_ELEMENT, Layout
from .copy import launch_copy
from .dealing import LAUNCH_BOUND_TURNS, Dealer
from .plan import Decline, Launch, Request
from .rearrangement import Buffer, Rearrangement, loops_over

# Each source costs every lane a load, if only a masked one.
_MOST_SOURCES = 4

# From these sizes a piece hides the cost of its own launch, and writes whole pages by itself.
_ELEMENTS_FOR_A_LAUNCH, _BYTES_IN_A_RUN = 2**20, 1024


class Piece(NamedTuple):
    layout: Layout
    buffer: Buffer


def launch_cat(
    pieces: Sequence[Piece], dim: int, output: Layout, slot: int, element: str, request: Request
) -> tuple[Launch, ...]:
    """No piece is empty. `slot` and `element` are the output's."""
    target = Buffer.of(slot, output, element)
    problems: list[Rearrangement] = []
    for group in _groups(pieces, dim, output):
        joint = _problem(group, dim, output, target)
        apart = len(group) > 1 and _are_better_apart(group, dim, output, joint)
        for sources in [[piece] for piece in group] if apart else [group]:
            problems.append(_problem(sources, dim, output, target) if apart else joint)
            length = sum([piece.layout.sizes[dim] for piece in sources])
            target = target._replace(origin=target.origin + length * output.strides[dim])
    # Beyond four dims, or with a cast, ATen too makes a launch for each input.
    if len(output.sizes) <= 4 and not element and not request.force:
        _check_gain(problems, pieces, dim, output)
    return tuple([launch_copy(problem, request) for problem in problems])


def _check_gain(
    problems: Sequence[Rearrangement], pieces: Sequence[Piece], dim: int, output: Layout
) -> None:
    """Against ATen's one launch, which is bound by the number of elements and not their size."""
    elements = math.prod(output.sizes)
    few = LAUNCH_BOUND_TURNS < elements < 2 * len(problems) * _ELEMENTS_FOR_A_LAUNCH
    if (few or output.itemsize >= WIDEST_ELEMENT) and not all(map(_moves_in_vectors, problems)):
        raise Decline("ATen is as fast for few or wide elements that move one at a time")
    shortest = min([piece.layout.sizes[dim] for piece in pieces]) * output.strides[dim]
    if len(problems) > 1 and (
        elements < (len(problems) - 1) * _ELEMENTS_FOR_A_LAUNCH
        or shortest * output.itemsize < LINE_BYTES
    ):
        raise Decline("ATen is as fast for small or thin inputs that would take several launches")


def _moves_in_vectors(problem: Rearrangement) -> bool:
    return Dealer(problem.simplified()).line().shape.tile.load_vector > 1


def _groups(pieces: Sequence[Piece], dim: int, output: Layout) -> Iterator[Sequence[Piece]]:
    """Neighbours share a launch if they run fastest along the same dim, or are all small."""

    def fastest_dim(piece: Piece) -> int | None:
        if math.prod(output.sizes) < _ELEMENTS_FOR_A_LAUNCH:
            return None
        steps = [(step, at) for at, step in enumerate(piece.layout.steps) if step]
        return min(steps, default=(0, dim))[1]

    for _, alike in itertools.groupby(pieces, fastest_dim):
        run = list(alike)
        yield from (run[at : at + _MOST_SOURCES] for at in range(0, len(run), _MOST_SOURCES))


def _are_better_apart(
    group: Sequence[Piece], dim: int, output: Layout, joint: Rearrangement
) -> bool:
    """Masked loads are free only when they are as wide as can be."""
    turns = sum([piece.layout.sizes[dim] for piece in group]) / len(group)
    run = turns * output.strides[dim] * output.itemsize
    each = turns / output.sizes[dim] * math.prod(output.sizes)
    if run < _BYTES_IN_A_RUN or each < _ELEMENTS_FOR_A_LAUNCH:
        return False
    return not _moves_in_vectors(joint)


def _problem(group: Sequence[Piece], dim: int, output: Layout, target: Buffer) -> Rearrangement:
    lengths = [piece.layout.sizes[dim] for piece in group]
    sizes = *output.sizes[:dim], sum(lengths), *output.sizes[dim + 1 :]
    cuts = tuple(zip(itertools.accumulate(lengths, initial=0), lengths, strict=False))
    strides = output.strides, *[piece.layout.steps for piece in group]
    loops = loops_over(sizes, strides, {dim: cuts} if len(group) > 1 else None)
    return Rearrangement("cat", loops, (target, *[piece.buffer for piece in group]))
