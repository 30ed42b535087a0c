"""The skeletons of expressions that reduce, or that have values which hold along a row.

A *row* is all the elements that share a result, however they lie in memory. A value that is the
same all along a row, such as its mean, is *held*: it is loaded or computed once. A kernel makes one
pass for each level of reductions, and then a last one that stores.
"""

from typing import Any, NamedTuple

from ....core.device.addressing import Array, Nest, integer, offsets_at
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.overlap import Overlap, release_next, wait_for_previous
from ....core.device.reducers import Reducer
from ....core.device.tiling import last_first
from .evaluator import Step, Uniform, evaluate, uniform_values
from .lanes import Axes, Place, kept_place, load_all, load_step, reduced_places, store
from .pairs import across_lanes
from .totals import Summation, program_totals, whole_totals, with_step


class Output(NamedTuple):
    value: int
    array: Array


class Pass(NamedTuple):
    """A pass's `held` steps add to the known values.

    Its other steps follow those and the tile's own loads.
    """

    held: tuple[Step, ...]
    steps: tuple[Step, ...]
    summations: tuple[Summation, ...] = ()  # whose totals the later passes know
    outputs: tuple[Output, ...] = ()  # which a kernel that steps stores as it goes


class Work(NamedTuple):
    uniforms: tuple[Uniform, ...]
    held: tuple[Array, ...]
    sources: tuple[Array, ...]
    passes: tuple[Pass, ...]
    last: Pass
    held_outputs: tuple[Output, ...]
    outputs: tuple[Output, ...]
    loads_early: bool  # no earlier kernel of the plan writes the sources


class Steps(NamedTuple):
    """These are a program's steps along its rows."""

    most: Any
    stride: Any


@triton.jit
def _evaluated(steps: tl.tuple, known: tl.tuple, loaded: tl.tuple) -> tl.tuple:
    tiles: tl.tuple = ()
    for at in tl.static_range(len(loaded)):
        tiles += (evaluate(steps, known + loaded[at]),)
    return tiles


@triton.jit
def _store_held(
    work: Work, known: tl.tuple, mask: tl.tensor, kept: Place, axes: Axes, displacement: tl.tensor
) -> None:
    for at in tl.static_range(len(work.held_outputs)):
        value = known[work.held_outputs[at].value]
        store(work.held_outputs[at].array, value, mask, kept.offsets, (), axes, displacement)


@triton.jit
def _stored(
    steps: tl.tuple, outputs: tl.tuple, values: tl.tuple, where: tl.tuple, axes: Axes
) -> tl.tuple:
    """Evaluate and store each tile of one step, from the known values and the loaded ones."""
    known, loaded = values
    kept, places = where
    tiles: tl.tuple = ()
    for number in tl.static_range(len(loaded)):
        own = evaluate(steps, known + loaded[number])
        exists, offsets = kept.exists & places.exists[number], places.offsets[number]
        for at in tl.static_range(len(outputs)):
            store(outputs[at].array, own[outputs[at].value], exists, kept.offsets, offsets, axes)
        tiles += (own,)
    return tiles


@triton.jit
def _in_one_step(work: Work, kept: Place, places: Place, axes: Axes, overlap: Overlap) -> tl.tuple:
    if not work.loads_early:
        wait_for_previous(overlap)
    loaded = load_step(work.sources, kept, places, axes)
    if work.loads_early:
        wait_for_previous(overlap)
    known = uniform_values(work.uniforms) + load_all(work.held, kept, (), axes)
    for level in tl.static_range(len(work.passes)):
        known = evaluate(work.passes[level].held, known)
        tiles = _evaluated(work.passes[level].steps, known, loaded)
        for at in tl.static_range(len(work.passes[level].summations)):
            known += whole_totals(
                work.passes[level].summations[at],
                tiles,
                places.exists,
                axes.reduced.length,
                axes.layout,
            )
    known = evaluate(work.last.held, known)
    stored = _stored(work.last.steps, work.outputs, (known, loaded), (kept, places), axes)
    _store_held(work, known, kept.exists & places.is_first[0], kept, axes, 0)
    return stored


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_rows")
def in_one_step(work: Work, grid: Nest, axes: Axes, overlap: Overlap) -> None:
    """A program takes one step, which covers its rows if there is anything to reduce.

    After a kernel that has reduced, it starts where that ended, which is still in L2.
    """
    top, left = offsets_at(last_first() if len(work.passes) > 0 else tl.program_id(0), grid)
    _in_one_step(work, kept_place(top, axes), reduced_places(left, axes), axes, overlap)
    release_next(overlap)


@triton.jit
def _with_step(
    totals: tl.tuple, own: Pass, known: tl.tuple, sources: tl.tuple, where: tl.tuple, axes: Axes
) -> tl.tuple:
    """Return the totals after a step. Only the first that is taken can have spare lanes."""
    loaded = load_step(sources, where[0], where[1], axes)
    tiles = _stored(own.steps, own.outputs, (known, loaded), where, axes)
    exists = () if len(totals) > 0 else where[1].exists
    results: tl.tuple = ()
    for at in tl.static_range(len(own.summations)):
        before = totals[at] if len(totals) > 0 else ()
        results += (with_step(before, own.summations[at], tiles, exists, axes.layout),)
    return results


@triton.jit
def _lane_totals(
    own: Pass, sources: tl.tuple, known: tl.tuple, kept: Place, share: tl.tuple, axes: Axes
) -> tl.tuple:
    """Return each lane's totals over a share.

    It runs from the last step, which alone may have spare lanes, to the first.
    """
    first, steps = share
    last = tl.minimum(steps.most - 1, (axes.reduced.length - 1 - first) // steps.stride)
    places = reduced_places(first + last * steps.stride, axes)
    totals = _with_step((), own, known, sources, (kept, places), axes)
    for step in tl.range(last, loop_unroll_factor=1):
        earlier = reduced_places(first + (last - 1 - step) * steps.stride, axes, True)
        totals = _with_step(totals, own, known, sources, (kept, earlier), axes)
    return totals


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_reduce")
def in_steps(work: Work, steps: Steps, grid: Nest, axes: Axes, overlap: Overlap) -> None:
    """A program steps along all of its rows or a share of them, once for each pass.

    `grid` gives its start on each axis, and the offset of its share's outputs. A later pass finds
    the rows in the cache.
    """
    top, first, displacement = offsets_at(last_first(), grid)
    first, kept = integer(first, grid.bits.indices), kept_place(top, axes)
    wait_for_previous(overlap)
    known = uniform_values(work.uniforms) + load_all(work.held, kept, (), axes)
    for level in tl.static_range(len(work.passes)):
        known = evaluate(work.passes[level].held, known)
        totals = _lane_totals(work.passes[level], work.sources, known, kept, (first, steps), axes)
        if level == len(work.passes) - 1:
            release_next(overlap)
        for at in tl.static_range(len(totals)):
            known += program_totals(totals[at], work.passes[level].summations[at], axes.layout)
    known = evaluate(work.last.held, known)
    is_first = kept.exists & reduced_places(0, axes).is_first[0]
    _store_held(work, known, is_first, kept, axes, displacement)
    if len(work.outputs) > 0:
        for step in tl.range(steps.most, loop_unroll_factor=1):
            later = reduced_places(step * steps.stride, axes)
            loaded = load_step(work.sources, kept, later, axes)
            _stored(work.last.steps, work.outputs, (known, loaded), (kept, later), axes)


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_rows_and_columns")
def with_column_sums(
    work: Work, partials: tl.tuple, adder: Reducer, steps: tl.tensor, axes: Axes, overlap: Overlap
) -> None:
    """A program takes `steps` tiles of whole rows, and also sums some values down its columns.

    Each of `partials` is an `Output` with a row for each program's share of such a sum.
    """
    places = reduced_places(0, axes)
    zeros = tl.zeros([places.exists[0].shape[0], axes.layout.tile.load_vector], tl.float32)
    totals: tl.tuple = ()
    for _ in tl.static_range(axes.layout.tile.depth * len(partials)):
        totals += (zeros,)
    program = integer(tl.program_id(0), axes.kept.bits.indices)
    for step in tl.range(steps, loop_unroll_factor=1):
        top = ((steps - 1 - step) * tl.num_programs(0) + program) * axes.layout.tile.height
        kept = kept_place(top, axes)
        tiles = _in_one_step(work, kept, places, axes, overlap)
        sums: tl.tuple = ()
        for at in tl.static_range(len(totals)):
            term = tiles[at // len(partials)][partials[at % len(partials)].value]
            sums += (tl.where(kept.exists[:, None], totals[at] + term, totals[at]),)
        totals = sums
    release_next(overlap)

    first, shares = kept_place(0, axes), across_lanes(totals, adder, axes.layout, False)
    row = integer(program, axes.kept.bits.offsets) * axes.reduced.length
    for at in tl.static_range(len(totals)):
        is_first = first.is_first & places.exists[at // len(partials)]
        offsets = places.offsets[at // len(partials)]
        store(
            partials[at % len(partials)].array,
            shares[at],
            is_first,
            first.offsets,
            offsets,
            axes,
            row,
        )
