"""The skeleton that applies one expression to each of several sets of dense tensors.

A set is a *lane*, such as a weight with its gradient and its moments. Each has its own programs.
"""

from typing import Any, NamedTuple

from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.numbers import from_word
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .evaluator import Program, run


class Extent(NamedTuple):
    first_program: Any
    length: Any
    aligned_length: Any  # 0 unless all its tensors start on a vector


class Lane(NamedTuple):
    extent: Extent
    pointers: tuple[Any, ...]  # the sources come first
    words: tuple[Any, ...]  # with the bits of its own numbers


class Roles(NamedTuple):
    """These say which of a lane's pointers are read, and which gets each of the results."""

    sources: int
    targets: tuple[int, ...]


@triton.jit
def _chosen(is_later: tl.tensor, later: tl.tuple, earlier: tl.tuple) -> tl.tuple:
    values: tl.tuple = ()
    for at in tl.static_range(len(later)):
        values += (tl.where(is_later, later[at], earlier[at]),)
    return values


@triton.jit
def _own_lane(lanes: tl.tuple) -> Lane:
    """Return the program's lane. A kernel cannot index its arguments, and branches would spill."""
    extent, pointers, words = lanes[0]
    for at in tl.static_range(1, len(lanes)):
        is_reached = tl.program_id(0) >= lanes[at].extent.first_program
        extent = _chosen(is_reached, lanes[at].extent, extent)
        pointers = _chosen(is_reached, lanes[at].pointers, pointers)
        words = _chosen(is_reached, lanes[at].words, words)
    return Lane(extent, pointers, words)


@triton.jit
def _apply(
    lane: Lane, start: tl.tensor, roles: Roles, program: Program, tile: Tile, VECTOR: tl.constexpr
) -> None:
    offsets = start + tl.arange(0, tile.width // VECTOR) * VECTOR
    exists = offsets < lane.extent[1]
    values: tl.tuple = ()
    for at in tl.static_range(roles.sources):
        values += (load_vectors(lane.pointers[at] + offsets, exists, VECTOR),)
    for at in tl.static_range(len(lane.words)):
        values += (from_word(lane.words[at], tl.float32),)
    results = run(program, values, values[0].shape)
    for at in tl.static_range(len(results)):
        store_vectors(lane.pointers[roles.targets[at]] + offsets, results[at], exists)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_lists")
def across_lists(lanes: tl.tuple, roles: Roles, program: Program, tile: Tile) -> None:
    """Apply the expression to `tile.depth` tiles of one lane, which repay finding it."""
    lane = _own_lane(lanes)
    first_program, length, aligned_length = lane.extent
    first = (tl.program_id(0) - first_program) * (tile.width * tile.depth)
    stop = tl.minimum(first + tile.width * tile.depth, length)
    for start in tl.range(first, stop, tile.width, loop_unroll_factor=1):
        if tl.minimum(start + tile.width, length) <= aligned_length:
            _apply(lane, start, roles, program, tile, tile.load_vector)
        else:
            _apply(lane, start, roles, program, tile, 1)
