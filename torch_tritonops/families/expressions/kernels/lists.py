"""The skeleton that applies one expression to each of several sets of dense tensors.

A set is a *lane*, such as a weight with its gradient and its moments. Each has its own programs.
"""

from typing import Any, NamedTuple

from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.numbers import from_word
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile
from .evaluator import Program, run


class Lane(NamedTuple):
    first_program: Any
    length: Any
    aligned_length: Any  # 0 unless all its tensors start on a vector
    pointers: tuple[Any, ...]  # the sources come first
    words: tuple[Any, ...]  # with the bits of its own numbers


class Roles(NamedTuple):
    """These say which of a lane's pointers are read, and which gets each of the results."""

    sources: int
    targets: tuple[int, ...]


@triton.jit
def _own_lane(lanes: tl.tuple) -> Lane:
    """Find the program's lane by halves, since a kernel cannot index its arguments."""
    if len(lanes) == 1:
        lane: Lane = lanes[0]
    elif tl.program_id(0) < lanes[len(lanes) // 2].first_program:
        lane = _own_lane(lanes[: len(lanes) // 2])
    else:
        lane = _own_lane(lanes[len(lanes) // 2 :])
    return lane


@triton.jit
def _apply(
    lane: Lane, start: tl.tensor, roles: Roles, program: Program, tile: Tile, VECTOR: tl.constexpr
) -> None:
    offsets = tl.arange(0, tile.width // VECTOR) * VECTOR
    exists = offsets < tl.minimum(lane.length - start, tile.width).to(tl.int32)
    values: tl.tuple = ()
    for at in tl.static_range(roles.sources):
        values += (load_vectors(lane.pointers[at] + start + offsets, exists, VECTOR),)
    for at in tl.static_range(len(lane.words)):
        values += (from_word(lane.words[at], tl.float32),)
    results = run(program, values, values[0].shape)
    for at in tl.static_range(len(results)):
        store_vectors(lane.pointers[roles.targets[at]] + start + offsets, results[at], exists)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_lists")
def across_lists(lanes: tl.tuple, roles: Roles, program: Program, tile: Tile) -> None:
    lane = _own_lane(lanes)
    start = (tl.program_id(0) - lane.first_program).to(tl.int64) * tile.width
    if tl.minimum(start + tile.width, lane.length) <= lane.aligned_length:
        _apply(lane, start, roles, program, tile, tile.load_vector)
    else:
        _apply(lane, start, roles, program, tile, 1)
