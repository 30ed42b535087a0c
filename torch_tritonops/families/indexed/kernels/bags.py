"""Embedding bags. A lane takes one vector of each of its bag's rows in turn, as ATen does."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, lanes, offsets_at
from ....core.device.indices import Lookup, index_at, require
from ....core.device.language import rounds_as_written, tl, triton
from ....core.device.numbers import added_in_order, to_accumulator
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


@rounds_as_written
@triton.jit(repr=lambda _: "tritonops_bags")
def reduce_bags(
    table: tl.tensor,
    weights: Weights | None,
    outputs: Outputs,
    bags: Bags,
    nest: Nest,
    tile: Tile,
    MODE: tl.constexpr,
) -> None:
    """Reduce each bag's rows. The loops run through the output and the table, and count the bags
    and a row's vectors.
    """
    lane, exists = lanes(nest, tile.height)
    end, column, bag, vector = offsets_at(lane, nest)
    first = tl.load(bags.offsets + bag, exists & (bag > 0), 0)
    stop = tl.load(bags.offsets + bag + 1, exists & (bag + 1 < bags.count), bags.entries)
    is_valid = ~exists | ((first >= 0) & (first <= stop) & (stop <= bags.entries))
    length = tl.where(exists & is_valid, stop - first, 0).to(bag.dtype)
    first = first.to(bag.dtype)
    TOTAL: tl.constexpr = table.dtype.element_ty if MODE == MAX else tl.float32
    total = tl.zeros([tile.height, tile.width], TOTAL)
    chosen, size = tl.full(total.shape, -1, bag.dtype), tl.zeros_like(length)
    for walked in tl.range(0, tl.max(length), tile.depth, loop_unroll_factor=1):
        # Every load precedes the first sum, so that they are in flight together.
        steps: tl.tuple = ()
        for step in tl.static_range(tile.depth):
            entry, is_there = first + walked + step, walked + step < length
            index, is_in_bounds = index_at(bags.lookup, entry, is_there)
            is_valid &= is_in_bounds == is_there
            counts = is_in_bounds & (index != bags.padding)
            starts = table + column + index * bags.lookup.stride
            weight = (
                0
                if weights is None
                else tl.load(weights.pointer + entry * weights.stride, is_there, 0)
            )
            steps += ((index, counts, load_vectors(starts, counts, tile.width, False, 0), weight),)
        for step in tl.static_range(tile.depth):
            index, counts, row, weight = steps[step]
            if MODE == MAX:
                is_greater = to_accumulator(row) > to_accumulator(total)
                wins = counts[:, None] & ((size == 0)[:, None] | is_greater)
                total, chosen = tl.where(wins, row, total), tl.where(wins, index[:, None], chosen)
            elif weights is None:
                total = added_in_order(total, to_accumulator(row, tile.width > 1))
            else:
                factor = tl.broadcast_to(to_accumulator(weight)[:, None], total.shape)
                total = tl.fma(factor, to_accumulator(row, tile.width > 1), total)
            size += counts.to(size.dtype)
            is_first_lane = (walked + step < length) & (vector == 0)
            tl.store(outputs.bag_of_entry + first + walked + step, bag, is_first_lane)
    require(is_valid)
    if MODE == MEAN:
        total = tl.div_rn(
            total, tl.broadcast_to(tl.maximum(size, 1).to(tl.float32)[:, None], total.shape)
        )
    store_vectors(outputs.rows + end, total.to(table.dtype.element_ty), exists)
    if MODE == MAX:
        tl.store(
            outputs.chosen + end[:, None] + tl.arange(0, tile.width)[None, :],
            chosen,
            exists[:, None],
        )
    tl.store(outputs.sizes + bag, size, exists & (vector == 0))
    tl.store(outputs.sizes + bags.count + lane, 0, lane < bags.has_spare_offset)
