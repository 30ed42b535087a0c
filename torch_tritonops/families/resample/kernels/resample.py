"""The kernel. A thread makes a block of outputs in each of a few planes.

Outputs of one block share their loads, and planes share their positions and weights.
"""

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.patches import load_patch, store_block
from ....core.device.reducers import Reducer
from ....core.device.tiling import last_first
from ....core.tiles import Tile
from .axes import Planes, output_positions, patch_positions, plane_starts
from .recipes import Recipe


@triton.jit
def _started(
    reducer: Reducer, tags: tl.tuple, outer: tl.tuple, tile: Tile, DTYPE: tl.constexpr
) -> tl.tuple:
    """Return each output's total before any term. `outer` has the tags of the slower dims."""
    if len(outer) == len(tags):
        totals = reducer.start([tile.height, tile.width], DTYPE, outer)
    else:
        totals = ()
        for at in tl.static_range(len(tags[len(outer)])):
            totals += (_started(reducer, tags, outer + (tags[len(outer)][at],), tile, DTYPE),)
    return totals


@triton.jit
def _finished(
    reducer: Reducer, totals: tl.tuple, tags: tl.tuple, outer: tl.tuple, targets: tl.tuple
) -> tl.tuple:
    """Return each output's value for each target."""
    if len(outer) == len(tags):
        result = reducer.finish(totals, outer, targets[0].pointer.dtype.element_ty)
        results = result if len(targets) > 1 else (result,)
    else:
        results = ()
        for at in tl.static_range(len(totals)):
            inner = outer + (tags[len(outer)][at],)
            results += (_finished(reducer, totals[at], tags, inner, targets),)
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
    recipe: Recipe,
) -> tl.tuple:
    """Loop through each dim's terms up to its end. `places` has those of the slower dims."""
    DIM: tl.constexpr = len(places)
    if DIM == len(axes):
        mask = tl.full(numbers[0].shape, True, tl.int1)
        patch = load_patch(starts, mask, places, (), sources, axes, recipe.term)
        totals = recipe.add_patch(totals, patch, places, tags, axes, recipe.reducer)
    elif axes[DIM].block.loops:
        for term in tl.range(0, ends[DIM], len(axes[DIM].block.uses[0]), loop_unroll_factor=1):
            inner = places + (patch_positions(numbers[DIM], term, axes[DIM]),)
            totals = _add_terms(totals, starts, numbers, tags, ends, inner, sources, axes, recipe)
    else:
        inner = places + (patch_positions(numbers[DIM], 0, axes[DIM]),)
        totals = _add_terms(totals, starts, numbers, tags, ends, inner, sources, axes, recipe)
    return totals


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_resample")
def resample(
    sources: tl.tuple,
    targets: tl.tuple,
    threads: Nest,
    planes: Planes,
    axes: tl.tuple,
    recipe: Recipe,
    tile: Tile,
) -> None:
    """Make a block of outputs in each thread.

    `threads` gives a thread's first plane, its place among the others, and its block's number.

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

    DTYPE: tl.constexpr = (
        tl.float32 if recipe.is_in_float32 else targets[0].pointer.dtype.element_ty
    )
    totals = _started(recipe.reducer, tags, (), tile, DTYPE)
    starts, _ = plane_starts(sources, first, other, planes, tile.height)
    totals = _add_terms(totals, starts, numbers, tags, ends, (), sources, axes, recipe)
    block = _finished(recipe.reducer, totals, tags, (), targets)

    starts, planes_exist = plane_starts(targets, first, other, planes, tile.height)
    store_block(starts, block, thread < threads.length, planes_exist, outputs, targets, axes, 0)
