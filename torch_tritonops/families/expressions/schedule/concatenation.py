"""The launches of a concatenation. Each copies a few inputs to their slice of the output."""

import itertools
import math
from collections.abc import Iterator, Sequence

from ....core.integers import maximum, minimum
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WIDEST_ELEMENT, Operand
from ....core.plan import Decline, PlanBuilder
from ....core.tiles import LAUNCH_BOUND_ITERATIONS
from ..building import joined
from ..nodes import Expression, Load, Store, nodes_under
from .copy_tiles import TileSelector
from .many import as_matrices, launch_many, vector_bytes
from .pointwise import copy_of, plan_pointwise

# Each source costs every lane a load, if only a masked one.
_MOST_SOURCES = 4

# From these sizes an input hides the cost of its own launch, and writes whole pages by itself.
_ELEMENTS_FOR_A_LAUNCH, _BYTES_IN_A_RUN = 2**20, 1024

_ROWS_FOR_MANY = 32  # a thread finds its input once, and needs several rows to repay that
THIN_BYTES, LEAST_THIN_ELEMENTS = 2 * SECTOR_BYTES, 2**20

MOST_DIMS_IN_ONE_KERNEL = 4  # beyond that, or with a cast, ATen makes a launch for each input

Inputs = Sequence[Operand]


def plan_many(plan: PlanBuilder, output: Operand, inputs: Inputs, dim: int) -> bool:
    """Join many inputs that are laid out as the output is, if that gains. Return whether it did."""
    is_thin = _is_thin(output, inputs, dim)
    is_many = (is_thin or len(inputs) > _MOST_SOURCES) and not _casts(output, inputs)
    if not (matrices := is_many and as_matrices(inputs, dim, output)):
        return False
    # ATen takes one input after another, and has vectors only for contiguous ones.
    is_slow = len(output.sizes) > MOST_DIMS_IN_ONE_KERNEL or not all(
        x.is_contiguous for x in inputs
    )
    rows, row_bytes = matrices[0].sizes
    is_large = rows * row_bytes >= _ELEMENTS_FOR_A_LAUNCH and rows >= _ROWS_FOR_MANY
    gains = (
        plan.force or is_thin or (is_slow and is_large and vector_bytes(matrices) == VECTOR_BYTES)
    )
    if gains:
        plan.add(*launch_many(matrices, plan.tile_scale))
    return gains


def _is_thin(output: Operand, inputs: Inputs, dim: int) -> bool:
    """Return whether each input has a short stretch of many rows.

    ATen writes one input after another, and so each sector several times. A stack of 2 or 4 is left
    to a tile that takes the inputs in vectors.
    """
    if (
        len(inputs) < 2
        or math.prod(output.sizes) < LEAST_THIN_ELEMENTS
        or interleaves(output, inputs, dim)
    ):
        return False
    widest = maximum(*[each.sizes[dim] for each in inputs])
    return widest * output.strides[dim] * output.itemsize < THIN_BYTES


def interleaves(output: Operand, inputs: Inputs, dim: int) -> bool:
    return output.strides[dim] == 1 and output.sizes[dim] == len(inputs) in (2, 4)


def plan_concatenation(plan: PlanBuilder, output: Operand, inputs: Inputs, dim: int) -> None:
    """Add the launches that join the inputs, none of which is empty."""
    stores = list(_stores(inputs, dim, output))
    is_one_kernel = len(output.sizes) <= MOST_DIMS_IN_ONE_KERNEL and not _casts(output, inputs)
    if inputs and is_one_kernel and not plan.force:
        _check_gain(stores, inputs, dim, output)
    for store in stores:
        plan_pointwise(plan, Expression("cat", [store]), {})


def _casts(output: Operand, inputs: Inputs) -> bool:
    return any(each.dtype is not output.dtype for each in inputs)


def _check_gain(stores: Sequence[Store], inputs: Inputs, dim: int, output: Operand) -> None:
    """Decline unless we beat ATen's one launch, whose time goes by the number of elements."""
    elements = math.prod(output.sizes)
    few = LAUNCH_BOUND_ITERATIONS < elements < 2 * len(stores) * _ELEMENTS_FOR_A_LAUNCH
    if (few or output.itemsize >= WIDEST_ELEMENT) and not all(map(_moves_in_vectors, stores)):
        raise Decline("ATen is as fast for few or wide elements that move one at a time")
    shortest = minimum(*[each.sizes[dim] for each in inputs]) * output.strides[dim]
    if len(stores) > 1 and (
        elements < (len(stores) - 1) * _ELEMENTS_FOR_A_LAUNCH
        or shortest * output.itemsize < LINE_BYTES
    ):
        raise Decline("ATen is as fast for small or thin inputs that would take several launches")


def _stores(inputs: Inputs, dim: int, output: Operand) -> Iterator[Store]:
    def store(group: Inputs, start: int) -> Store:
        length = sum([each.sizes[dim] for each in group])
        sizes = *output.sizes[:dim], length, *output.sizes[dim + 1 :]
        target = output.view(sizes, output.strides, start * output.strides[dim])
        return Store(target, joined(group, dim, output.dtype))

    start = 0
    for group in _groups(inputs, dim, output):
        joint = store(group, start)
        # Masked loads are free only when they are as wide as can be.
        apart = len(group) > 1 and _are_large(group, dim, output) and not _moves_in_vectors(joint)
        for sources in [[each] for each in group] if apart else [group]:
            yield store(sources, start) if apart else joint
            start += sum([each.sizes[dim] for each in sources])


def _groups(inputs: Inputs, dim: int, output: Operand) -> Iterator[Inputs]:
    """Yield the inputs of each launch.

    Neighbours share a launch if they run fastest along the same dim, or are all small.
    """

    def fastest_dim(tensor: Operand) -> int | None:
        if math.prod(output.sizes) < _ELEMENTS_FOR_A_LAUNCH:
            return None
        steps = [(step, at) for at, step in enumerate(tensor.steps) if step]
        return min(steps, default=(0, dim))[1]

    for _, alike in itertools.groupby(inputs, fastest_dim):
        run = list(alike)
        yield from (run[at : at + _MOST_SOURCES] for at in range(0, len(run), _MOST_SOURCES))


def _are_large(group: Inputs, dim: int, output: Operand) -> bool:
    length = sum([each.sizes[dim] for each in group]) / len(group)
    elements = length / output.sizes[dim] * math.prod(output.sizes)
    run = length * output.strides[dim] * output.itemsize
    return run >= _BYTES_IN_A_RUN and elements >= _ELEMENTS_FOR_A_LAUNCH


def _moves_in_vectors(store: Store) -> bool:
    loads = [each for each in nodes_under([store.value], {}) if isinstance(each, Load)]
    moves_bits = not _casts(store.operand, [each.operand for each in loads])
    return TileSelector(copy_of(store.operand, loads, moves_bits)).line().tile.load_vector > 1
