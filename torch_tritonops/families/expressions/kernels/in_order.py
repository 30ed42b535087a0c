"""The skeleton for elementwise ops whose inputs can be read in the target's order.

A tile's rows are steps of one loop. So a thread unravels its columns once, and each further address
takes one instruction. How each source is accessed is passed at run time, so that layouts share a
binary.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_by_quotients
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.tiling import last_first
from ....core.device.vectors import store_vectors
from ....core.tiles import Tile
from .evaluator import Program, run
from .in_order_loads import (
    WHOLE,
    Lanes,
    elements_of,
    load_anyhow,
    load_whole_or_repeated,
    starts_of,
)


class Rows(NamedTuple):
    """A tile's rows step along one loop, which may end first. The nest's last strides track it."""

    stride: Any
    size: Any
    copies: Any  # of the tile, one below another, where the loop does not move any source


@triton.jit
def _store(
    targets: tl.tuple, results: tl.tuple, lanes: Lanes, left: tl.tensor, rows: Rows, nest: Nest
) -> None:
    exists = tl.ravel(lanes.row * rows.stride < left[None, :])
    for at in tl.static_range(len(targets)):
        store_vectors(starts_of(targets[at], lanes, nest), results[at], exists)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_elementwise")
def in_order(
    targets: tl.tuple,
    sources: tl.tuple,
    program: Program,
    rows: Rows,
    nest: Nest,
    tile: Tile,
    SERVES: tl.constexpr,
) -> None:
    """Write one tile of targets that lie alike. `SERVES` is the `Access` that the loads are for."""
    left_edge = last_first() * tile.width
    column = left_edge + tile.store_vector * tl.arange(0, tile.width // tile.store_vector)
    row = tl.arange(0, tile.height)[:, None]
    place = offsets_by_quotients(column, nest, len(sources) + 1)
    left = tl.where(column < nest.length, rows.size - place, 0)
    # A spare lane reads the first row, so no load needs a mask.
    lanes = Lanes(column, left > 0, tl.where(row * rows.stride < left[None, :], row, 0))

    loaded: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        if SERVES == WHOLE:
            loaded += (load_whole_or_repeated(sources[at], lanes, nest, tile),)
        else:
            loaded += (load_anyhow(sources[at], lanes, nest, tile),)
    inputs: tl.tuple = ()
    for at in tl.static_range(len(sources)):
        inputs += (elements_of(loaded[at], sources[at].pointer.dtype.element_ty),)
    VECTORS: tl.constexpr = tile.height * tile.width // tile.store_vector
    results = run(program, inputs, [VECTORS, tile.store_vector])

    # With the first store inside the loop, a long formula takes 56 registers instead of 40.
    _store(targets, results, Lanes(column, True, row), left, rows, nest)
    for copy in tl.range(1, rows.copies, loop_unroll_factor=1):
        _store(targets, results, Lanes(column, True, row + copy * tile.height), left, rows, nest)
