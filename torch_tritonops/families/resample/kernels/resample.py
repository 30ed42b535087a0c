"""The kernel. A thread makes a block of outputs in each of a few planes.

Outputs of one block share their loads, and planes share their positions and weights.
"""

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.patches import load_patch, store_block
from ....core.device.tiling import last_first
from ....core.tiles import Tile
from .axes import Planes, output_positions, patch_positions, plane_starts
from .reducers import Reducer


@triton.jit
def _for_each_output(
    FUNCTION: tl.constexpr, block: tl.tuple, tags: tl.tuple, outer: tl.tuple, like: tl.tensor
) -> tl.tuple:
    """FUNCTION of each output's part of the block, if there is one, and of its tags."""
    if len(outer) == len(tags):
        results = FUNCTION(block, outer, like)
    else:
        results = ()
        for at in tl.static_range(len(tags[len(outer)])):
            inner = block[at] if len(block) > 0 else block
            results += (
                _for_each_output(FUNCTION, inner, tags, outer + (tags[len(outer)][at],), like),
            )
    return results


@triton.jit
def _add_terms(
    totals: tl.tuple,
    starts: tl.tuple,
    numbers: tl.tuple,
    tags: tl.tuple,
    ends: tl.tuple,
    places: tl.tuple,
    sources: tl.tuple,
    axes: tl.tuple,
    reducer: Reducer,
) -> tl.tuple:
    """Loops through each dim's terms up to its end. `places` has those of the slower dims."""
    DIM: tl.constexpr = len(places)
    if DIM == len(axes):
        mask = tl.full(numbers[0].shape, True, tl.int1)
        patch = load_patch(starts, mask, places, (), sources, axes, reducer.term)
        totals = reducer.add_patch(totals, patch, places, tags, axes, reducer)
    elif axes[DIM].block.loops:
        for term in tl.range(0, ends[DIM], len(axes[DIM].block.uses[0]), loop_unroll_factor=1):
            inner = places + (patch_positions(numbers[DIM], term, axes[DIM]),)
            totals = _add_terms(totals, starts, numbers, tags, ends, inner, sources, axes, reducer)
    else:
        inner = places + (patch_positions(numbers[DIM], 0, axes[DIM]),)
        totals = _add_terms(totals, starts, numbers, tags, ends, inner, sources, axes, reducer)
    return totals


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_resample")
def resample(
    sources: tl.tuple,
    targets: tl.tuple,
    threads: Nest,
    planes: Planes,
    axes: tl.tuple,
    reducer: Reducer,
    tile: Tile,
) -> None:
    """`threads` gives a thread's first plane, its place among the others, and its block's number.

    The tile has a row for each of a thread's planes, and a column for each thread.
    """
    thread = last_first() * tile.width + tl.arange(0, tile.width)[None, :]
    coordinates = offsets_at(tl.minimum(thread, threads.length - 1), threads)
    first, other = coordinates[2], coordinates[3]
    numbers: tl.tuple = ()
    outputs: tl.tuple = ()
    tags: tl.tuple = ()
    ends: tl.tuple = ()
    for dim in tl.static_range(len(axes)):
        positions, exists = output_positions(coordinates[4 + dim], axes[dim])
        own: tl.tuple = ()
        counts = tl.zeros_like(thread)
        for at in tl.static_range(len(positions)):
            own += (axes[dim].functions.target_tag(positions[at], axes[dim].geometry),)
            if axes[dim].functions.tally != 0:
                count = axes[dim].functions.tally(positions[at], axes[dim].geometry)
                counts = tl.maximum(counts, count)
        numbers += (coordinates[4 + dim],)
        outputs += ((positions[0], exists),)
        tags += (own,)
        ends += (axes[dim].lengths.terms if axes[dim].functions.tally == 0 else tl.max(counts),)

    like = tl.zeros([tile.height, tile.width], sources[0].pointer.dtype.element_ty)
    totals = _for_each_output(reducer.start, (), tags, (), like)
    starts, _ = plane_starts(sources, first, other, planes, tile.height)
    totals = _add_terms(totals, starts, numbers, tags, ends, (), sources, axes, reducer)
    block = _for_each_output(reducer.finish, totals, tags, (), like)

    starts, planes_exist = plane_starts(targets, first, other, planes, tile.height)
    store_block(starts, block, thread < threads.length, planes_exist, outputs, targets, axes, 0)
