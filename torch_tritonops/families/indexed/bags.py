"""From the arguments of `embedding_bag` and of its gradients, to their plans."""

import math
from typing import Any

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.checks import require_elements, require_like
from ...core.device import reducers
from ...core.device.indices import Lookup
from ...core.integers import ceil_div, gcd, maximum
from ...core.loops import Loop, vector_along, volume
from ...core.operand import Operand
from ...core.plan import Decline, Fill, PlanBuilder, Results
from ...core.tiles import WARP, Tile
from ..expressions.building import chosen_rows, total_of, zero_where_equal
from ..expressions.nodes import Axis, Expression, Load, RowIndex, Store
from ..expressions.plan import plan_expression
from .kernels.bags import MAX, MEAN, SUM, Bags, Outputs, Parts, Weights, reduce_bags
from .segmented import BagRows, Reduction, SegmentedReduction
from .selection import by_slice

# All of a program's lanes loop as often as its longest bag needs, so it has one warp.
_TILE, _LOADS_IN_FLIGHT = Tile(WARP, 1, warps=1), 4
_ENOUGH_LANES = 2**16  # with fewer, each lane takes less of a row
# Finding a bag and storing it cost as much as several rows, so short bags get fewer lanes.
_SHORT_BAG, _VECTORS_FOR_QUARTERS = 8, 16

LACKS_BFLOAT16_WEIGHTS = torch.__version__ < "2.14.0.dev0"  # compared as a version


def lower_bags(
    plan: PlanBuilder,
    table: Operand,
    index: Operand,
    offsets: Operand,
    _by_frequency: bool,
    mode: int,
    _is_sparse: bool,
    weights: Operand | None,
    has_spare_offset: bool,
    padding: int,
) -> Results:
    _check(table, index, mode, weights)
    _require_indices(offsets, index, math.prod(offsets.sizes))
    (rows, width), (entries,), count = table.sizes, index.sizes, offsets.sizes[0] - has_spare_offset
    if count < 1 or not -1 <= padding < rows:
        raise Decline("there is no bag, or the padding is out of range")
    output = plan.output((count, width), table.dtype)
    chosen_sizes = output.sizes if mode == MAX.value else (0,)
    saved = [plan.output(each, index.dtype) for each in (index.sizes, offsets.sizes, chosen_sizes)]
    plan.visits_only(table, entries * width)
    parts, vector = _share_of_a_lane(table, count, entries)
    loops = (
        Loop(width // (parts * vector), (vector, vector * table.steps[1], 0, 1)),
        Loop(count, (width, 0, 1, 0)),
    )
    tile = _TILE._replace(width=vector, depth=max(_LOADS_IN_FLIGHT // parts, 2))
    tile = tile.scaled(plan.tile_scale, volume(loops), 1)
    spans = [each.span // each.itemsize for each in (table, output, index, weights or index)]
    bits = integer_bits(volume(loops) + tile.height, maximum(*spans) + tile.depth)
    arguments = Arguments(bits, ceil_div(volume(loops), tile.height), tile)
    pointer, offset = arguments.pointer, arguments.offset
    lookup = Lookup(pointer(index), offset(rows), offset(table.steps[0]), 0, False)
    launch = arguments.launch(
        reduce_bags,
        pointer(table),
        weights and Weights(pointer(weights), offset(weights.steps[0])),
        Outputs(*map(pointer, (output, *saved))),
        Bags(
            lookup, pointer(offsets), *map(offset, (count, entries, padding, int(has_spare_offset)))
        ),
        Parts(parts, *map(offset, (width // parts, width // parts * table.steps[1]))),
        arguments.nest(loops, 4),
        tile,
        int(mode),
    )
    plan.add(launch)
    return output, *saved


def _share_of_a_lane(table: Operand, bags: int, entries: int) -> tuple[int, int]:
    """Return how many vectors of a row a lane takes, and their length."""
    width, vector = table.sizes[1], int(vector_along(table, 1))
    is_short = entries < _SHORT_BAG * bags and width >= _VECTORS_FOR_QUARTERS * vector
    parts = int(gcd(width // vector, 4 if is_short else 2))
    while parts * vector > 1 and bags * width < parts * vector * _ENOUGH_LANES:
        parts, vector = (parts // 2, vector) if parts > 1 else (1, vector // 2)
    return parts, vector


def lower_table_gradient(
    plan: PlanBuilder,
    gradient: Operand,
    index: Operand,
    bag_of_entry: Operand,
    sizes: Operand,
    _chosen: Operand,
    rows: int,
    by_frequency: bool,
    mode: int,
    weights: Operand | None,
    padding: int,
) -> Operand:
    """Plan an embedding's gradient in which each entry has the row of its bag."""
    _check(gradient, index, mode, weights)
    if mode == MAX.value:
        raise Decline("ATen's gradient of a maximum is one fill and one atomic for each element")
    (count, width), (entries,) = gradient.sizes, index.sizes
    _require_indices(bag_of_entry, index, entries)
    if mode == MEAN.value:
        _require_indices(sizes, index, maximum(math.prod(sizes.sizes), count))
    if entries < 2 or rows < 1:
        raise Decline("there is one index, or no row")
    result = plan.output((rows, width), gradient.dtype)
    plan.add(Fill(result.slot, 0))
    by_entry = gradient.view((entries, width), gradient.steps)
    problem = by_slice(result, 0, index).indexing(result, by_entry).in_writing_order()
    bags = BagRows(bag_of_entry, count, weights, sizes if mode == MEAN.value else None)
    reducer = reducers.MEAN if by_frequency else reducers.SUM
    reduction = Reduction(reducer, False, None, padding if 0 <= padding < rows else None, bags)
    SegmentedReduction(plan, problem._replace(source=gradient), reduction).add_steps()
    return result


def lower_weights_gradient(
    plan: PlanBuilder, gradient: Operand, table: Operand, index: Operand, *rest: Any
) -> Operand:
    """Plan each entry's product of its row with the gradient of its bag."""
    _offsets, bag_of_entry, mode, padding = rest
    _check(table, index, mode, None)
    _check(gradient, index, mode, None)
    _require_indices(bag_of_entry, index, index.sizes[0])
    require_like(gradient, (gradient.sizes[0], table.sizes[1]), table.dtype, "gradient")
    if mode != SUM.value:
        raise Decline("only a sum has weights")
    if table.dtype is torch.bfloat16 and LACKS_BFLOAT16_WEIGHTS:
        raise Decline("this version of ATen may refuse bfloat16")
    result = plan.output(index.sizes, table.dtype)
    like, factors = table.dense_view((index.sizes[0], table.sizes[1])), []
    plan.visits_only(table, math.prod(like.sizes))
    for source, chooser in (table, index), (gradient, bag_of_entry):
        rows = RowIndex(Load(chooser.unsqueezed(1)), source.sizes[0], source.steps[0])
        factors.append(chosen_rows(source.view(like.sizes, (0, source.steps[1])), rows))
    total = total_of(factors[0] * factors[1], Axis(like, [1])).to(table.dtype)
    value = zero_where_equal(total, Load(index.unsqueezed(1)), padding)
    plan_expression(plan, Expression("bags", [Store(result.unsqueezed(1), value)]))
    return result


def _check(rows: Operand, index: Operand, mode: int, weights: Operand | None) -> None:
    require_elements(rows)
    _require_indices(index, index, maximum(math.prod(index.sizes), 1))
    if (
        len(rows.sizes) != 2
        or not SUM.value <= mode <= MAX.value
        or (weights and mode != SUM.value)
    ):
        raise Decline("the rows are no matrix, or the mode is not as expected")
    if weights:
        require_like(weights, index.sizes, rows.dtype, "weight of each entry")


def _require_indices(x: Operand, like: Operand, length: int) -> None:
    is_index = x.dtype is like.dtype and x.dtype in (torch.int32, torch.int64)
    if not is_index or x.sizes != (length,) or not x.is_contiguous:
        raise Decline("the indices and the offsets are not contiguous vectors of one integer type")
