"""Embedding bags. A lane takes a few vectors of each of its bag's rows in turn, as ATen does."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, advanced, lanes, offsets_at
from ....core.device.indices import Lookup, index_at, require
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.numbers import LARGEST_COUNT, added_in_order, divided_by_count, to_accumulator
from ....core.device.vectors import load_vectors, store_vectors
from ....core.tiles import Tile

SUM, MEAN, MAX = map(tl.constexpr, range(3))  # as ATen numbers them


class Bags(NamedTuple):
    lookup: Lookup
    offsets: Any
    count: Any
    entries: Any
    padding: Any  # the index that is left out
    has_spare_offset: Any  # 1 if the offsets end with one that starts no bag, and otherwise 0


class Outputs(NamedTuple):
    rows: Any
    bag_of_entry: Any
    sizes: Any
    chosen: Any  # for a maximum, the index of each element's row


class Weights(NamedTuple):
    pointer: Any
    stride: Any


class Parts(NamedTuple):
    """A row is cut into parts, and a lane has one vector of each. These share the index's work."""

    number: int
    length: Any
    in_table: Any  # from one to the next


@triton.jit
def _with_row(state: tl.tuple, row: tl.tensor, entry: tl.tuple, MODE: tl.constexpr) -> tl.tuple:
    """Return the totals, and for a maximum the rows that they come from, after one more row."""
    total, chosen = state
    index, counts, is_first, weight = entry
    if MODE == MAX:
        wins = counts[:, None] & (is_first[:, None] | (to_accumulator(row) > to_accumulator(total)))
        total, chosen = tl.where(wins, row, total), tl.where(wins, index[:, None], chosen)
    elif len(weight) == 0:
        total = added_in_order(total, to_accumulator(row, row.shape[1] > 1))
    else:
        factor = tl.broadcast_to(to_accumulator(weight[0])[:, None], total.shape)
        total = tl.fma(factor, to_accumulator(row, row.shape[1] > 1), total)
    return total, chosen


@triton.jit
def _mean(
    total: tl.tensor, size: tl.tensor, longest: tl.tensor, ELEMENT: tl.constexpr
) -> tl.tensor:
    count = tl.maximum(size, 1).to(tl.float32)[:, None]
    if longest <= LARGEST_COUNT:
        mean = divided_by_count(total, count, ELEMENT)
    else:
        mean = tl.div_rn(total, tl.broadcast_to(count, total.shape))
    return mean


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_bags")
def reduce_bags(
    table: tl.tensor,
    weights: Weights | None,
    outputs: Outputs,
    bags: Bags,
    parts: Parts,
    nest: Nest,
    tile: Tile,
    MODE: tl.constexpr,
) -> None:
    """Reduce each bag's rows. The loops run through the output and the table, and count the bags
    and a part's vectors.
    """
    ELEMENT: tl.constexpr = table.dtype.element_ty
    lane, exists = lanes(nest, tile.height)
    end, column, bag, vector = offsets_at(lane, nest)
    first = tl.load(bags.offsets + bag, exists & (bag > 0), 0)
    stop = tl.load(bags.offsets + bag + 1, exists & (bag + 1 < bags.count), bags.entries)
    is_valid = ~exists | ((first >= 0) & (first <= stop) & (stop <= bags.entries))
    length = tl.where(exists & is_valid, stop - first, 0).to(bag.dtype)
    first, longest, size = first.to(bag.dtype), tl.max(length), tl.zeros_like(length)
    nothing = tl.zeros([tile.height, tile.width], ELEMENT if MODE == MAX else tl.float32)
    states = ((nothing, tl.full(nothing.shape, -1, bag.dtype)),) * parts.number
    for walked in tl.range(0, longest, tile.depth, loop_unroll_factor=1):
        # Every load precedes the first sum, so that they are in flight together.
        steps: tl.tuple = ()
        for step in tl.static_range(tile.depth):
            entry, is_there = first + walked + step, walked + step < length
            index, is_in_bounds = index_at(bags.lookup, entry, is_there)
            is_valid &= is_in_bounds == is_there
            counts = is_in_bounds & (index != bags.padding)
            starts = advanced(table, column + index * bags.lookup.stride)
            rows: tl.tuple = ()
            for part in tl.static_range(parts.number):
                own = advanced(starts, parts.in_table * part) if part else starts
                rows += (load_vectors(own, counts, tile.width, False, 0),)
            weight: tl.tuple = ()
            if weights is not None:
                weight = (tl.load(advanced(weights.pointer, entry * weights.stride), is_there, 0),)
            steps += ((rows, (index, counts, size == 0, weight)),)
            size += counts.to(size.dtype)
        for step in tl.static_range(tile.depth):
            later: tl.tuple = ()
            for part in tl.static_range(parts.number):
                later += (_with_row(states[part], steps[step][0][part], steps[step][1], MODE),)
            states = later
            is_first_lane = (walked + step < length) & (vector == 0)
            tl.store(outputs.bag_of_entry + first + walked + step, bag, is_first_lane)
    require(is_valid)
    for part in tl.static_range(parts.number):
        total, chosen = states[part]
        at = end + parts.length * part
        total = _mean(total, size, longest, ELEMENT) if MODE == MEAN else total
        store_vectors(outputs.rows + at, total.to(ELEMENT), exists)
        if MODE == MAX:
            places = at[:, None] + tl.arange(0, tile.width)[None, :]
            tl.store(outputs.chosen + places, chosen, exists[:, None])
    tl.store(outputs.sizes + bag, size, exists & (vector == 0))
    tl.store(outputs.sizes + bags.count + lane, 0, lane < bags.has_spare_offset)
