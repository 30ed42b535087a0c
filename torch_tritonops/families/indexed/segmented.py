"""Reductions in a fixed order, as a sorted segmented one: keys, a sort, and levels of totals.

For short rows and small embeddings, the sort and the last levels are more than half of the time.
"""

from typing import NamedTuple

import torch

from ...core.arguments import Arguments, integer_bits
from ...core.device.reducers import MEAN, SIGNED_ZERO_SUM, Reducer
from ...core.dtypes import accumulator_of
from ...core.integers import (
    ceil_div,
    gcd,
    maximum,
    minimum,
    next_power_of_two,
    previous_power_of_two,
)
from ...core.loops import TARGET, Loop, Loops, max_offset, volume
from ...core.operand import Operand
from ...core.plan import Decline, Launch, PlanBuilder, Sort
from ...core.tiles import LARGEST_TILE, WARP, Tile
from .kernels.lookup import Addends
from .kernels.segmented import (
    NO_KEY,
    Bagging,
    Carry,
    Counts,
    Entries,
    add_to_columns,
    reduce_segments,
    sort_keys,
)
from .launch import factor, lookups
from .problem import INDEX, Indexing, is_indexed

# Long chunks carry less to the next level. Short ones are quicker while the GPU has idle lanes.
_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 64
_ENOUGH_LANES = 2**16

_SEGMENT_LANES, _LOADS_IN_FLIGHT = 128, 4

# One lane adds all of a column's entries, which at worst are all there are. Rows repay the sort.
_MOST_COLUMNS, _ROWS_FOR_COLUMNS, _ROWS_OF_A_LANE = 2048, 1024, 16

# With uniform indices, ATen's shorter sort and single pass are ahead by up to 40 us. That is made
# good by many entries, or lost in many elements: sooner in 16 bits, which ATen does not vectorise.
_MANY_ENTRIES, _MANY_ODD_ENTRIES = 2**18, 2**20
_MANY_ELEMENTS, _MANY_NARROW_ELEMENTS = 2**28, 2**26


class _Level(NamedTuple):
    """A level has entries in sorted order.

    The first level's are in the op's source, by way of `order`.
    """

    keys: Operand
    order: Operand | None
    source: Operand
    entries: list[Loop]  # through the source alone
    vectors: Loops  # within an entry
    counts: Operand | None = None


class BagRows(NamedTuple):
    """The source has a row for each bag of entries. Each may have a weight, or each bag a size."""

    bag_of_entry: Operand
    bags: int
    weights: Operand | None
    sizes: Operand | None


class Reduction(NamedTuple):
    reducer: Reducer = SIGNED_ZERO_SUM
    keeps: bool = True  # the table's own element is one of the terms
    alpha: int | None = None  # the scalar word that scales the source
    skipped: int | None = None  # an index whose entries are left out
    bags: BagRows | None = None


class SegmentedReduction:
    """This reduces entries that are sorted by their place in the table.

    An entry is all that one index adds. Its key is its offset in the table, in `unit`s.
    """

    def __init__(self, plan: PlanBuilder, problem: Indexing, reduction: Reduction) -> None:
        self._reduction = reduction
        self._plan, self._problem, self._vector = plan, problem, problem.vector()
        loops = problem.by_vector(self._vector)
        self._vectors = tuple([loop for loop in loops if loop.target and not is_indexed(loop)])
        self._entries = tuple([loop for loop in loops if loop not in self._vectors])
        self._count, self._width = volume(self._entries), volume(self._vectors) * self._vector

        room = (self._count + 2 * _LONGEST_CHUNK) * self._width  # for any level's sums
        largest = max(problem.largest_offset(problem.loops), room)
        largest = maximum(largest, problem.source.span) if reduction.bags else largest
        self._bits = integer_bits(volume(loops) + LARGEST_TILE, largest)
        strides = [each.stride for each in problem.indices]
        self._unit = gcd(*strides, *[loop.target for loop in self._entries]) or 1

    @property
    def entry_bytes(self) -> int:
        return self._width * self._problem.source.itemsize

    def add_steps(self) -> None:
        plan, problem, count = self._plan, self._problem, self._count
        # Each byte of a key costs the sort a pass.
        last = sum([(each.extent - 1) * each.stride for each in problem.indices])
        last += max_offset(self._entries, TARGET)
        narrowest = torch.int16, torch.int32, torch.int64
        key = next(each for each in narrowest if last // self._unit <= torch.iinfo(each).max)
        keys, ordered, order = (plan.allocate((count,), each) for each in (key, key, torch.int64))
        plan.add(self._launch_keys(keys), Sort(keys.slot, ordered.slot, order.slot))

        entries = [Loop(loop.size, (loop.source,)) for loop in self._entries]
        level = _Level(ordered, order, problem.source, entries, self._vectors)
        if self._is_by_columns:
            return plan.add(self._launch_by_columns(level))
        total = accumulator_of(problem.source.dtype)
        while (count := 2 * ceil_div(count, self._chunk(count))) > 2:
            carried = plan.allocate((count,), key), plan.allocate((count * self._width,), total)
            counts = plan.allocate((count,), torch.int32) if self._is_mean else order
            level = self._add_level(level, *carried, counts)
        # The last level carries nothing, so any pointers will do for that.
        self._add_level(level, ordered, order.pointer_to(total), order.pointer_to(torch.int32))

    def decline_if_slower(self) -> None:
        """Decline where ATen's ordered sum is faster."""
        if self._is_by_columns:
            return
        entries = _MANY_ODD_ENTRIES if self._vector == 1 < self._width else _MANY_ENTRIES
        elements = _MANY_NARROW_ELEMENTS if self._problem.source.itemsize == 2 else _MANY_ELEMENTS
        if self._count < entries and self._count * self._width < elements:
            raise Decline("ATen is as fast for an ordered sum of few entries")
        within = min([loop.source for loop in self._vectors if loop.source], default=0)
        between = min([loop.source for loop in self._entries if loop.source], default=0)
        rows_in_table = any(loop.target < self._problem.stride for loop in self._vectors)
        if within and between and (within < between) != rows_in_table:
            raise Decline("ATen is faster for an ordered sum of a transposed tensor")

    @property
    def _is_by_columns(self) -> bool:
        """Return whether a few entries are added along the fastest dims, in each of many rows."""
        problem = self._problem
        if self._reduction.reducer is not SIGNED_ZERO_SUM or self._width < _ROWS_FOR_COLUMNS:
            return False
        is_slowest = all(loop.target > problem.stride for loop in self._vectors)
        return is_slowest and self._vector == 1 and self._count <= _MOST_COLUMNS

    def _launch_by_columns(self, level: _Level) -> Launch:
        rows = [Loop(each.size, each.strides[:INDEX]) for each in self._vectors]
        height = minimum(maximum(next_power_of_two(self._count), WARP), _SEGMENT_LANES)
        tile = Tile(int(height), 1, int(height) // WARP, depth=_ROWS_OF_A_LANE)
        grid = (
            Loop(ceil_div(self._count, tile.height), (tile.height, 0)),
            Loop(ceil_div(self._width, tile.depth), (0, tile.depth)),
        )
        arguments, problem = Arguments(self._bits, volume(grid), tile), self._problem
        scale = factor(arguments, problem, self._reduction.alpha)
        return arguments.launch(
            add_to_columns,
            Addends(arguments.pointer(problem.source), scale),
            arguments.pointer(problem.target),
            self._entries_of(level, arguments, 0),
            arguments.nest(grid, 2),
            arguments.nest(rows, 2),
            tile,
        )

    def _entries_of(self, level: _Level, arguments: Arguments, chunk: int) -> Entries:
        pointer, offset, bagging = arguments.pointer, arguments.offset, None
        if level.order and self._reduction.bags:
            bag_of_entry, count, weights, sizes = self._reduction.bags
            scales = (pointer(weights), offset(weights.steps[0])) if weights else ()
            bagging = Bagging(
                pointer(bag_of_entry), offset(count), scales, (pointer(sizes),) if sizes else ()
            )
        by_key = pointer(level.keys), offset(self._unit), level.order and pointer(level.order)
        return Entries(*by_key, arguments.nest(level.entries, 1), arguments.index(chunk), bagging)

    @property
    def _is_mean(self) -> bool:
        return self._reduction.reducer is MEAN

    def _chunk(self, count: int) -> int:
        busy = previous_power_of_two(count * volume(self._vectors) // _ENOUGH_LANES)
        chunk = min(max(busy, _SHORTEST_CHUNK), _LONGEST_CHUNK)
        return count if count <= 2 * chunk else chunk

    def _arguments(self, tile: Tile, count: int) -> tuple[Arguments, Tile]:
        tile = tile.scaled(self._plan.tile_scale, count, 1)
        return Arguments(self._bits, ceil_div(count, tile.height), tile), tile

    def _launch_keys(self, keys: Operand) -> Launch:
        (arguments, tile), unit = self._arguments(Tile(512, 1), self._count), self._unit
        problem, skipped = self._problem, self._reduction.skipped
        loops = [Loop(x.size, (x.target // unit, 0, *x.strides[INDEX:])) for x in self._entries]
        indices = tuple([each._replace(stride=each.stride // unit) for each in problem.indices])
        return arguments.launch(
            sort_keys,
            arguments.pointer(keys),
            lookups(arguments, problem._replace(indices=indices)),
            arguments.nest(loops, INDEX + len(indices)),
            arguments.offset(NO_KEY.value if skipped is None else skipped * indices[0].stride),
            tile.height,
        )

    def _add_level(self, level: _Level, keys: Operand, sums: Operand, counts: Operand) -> _Level:
        """Add a level's launch, and return the next level, whose entries it carries to `keys`,
        `sums` and a mean's `counts`.
        """
        chunk = self._chunk(volume(level.entries))
        chunks = ceil_div(volume(level.entries), chunk)

        # Lanes and carried sums lie in the table's order, with the chunks where the indexed dim is.
        inner = sum(loop.target < self._problem.stride for loop in level.vectors)
        stride = volume(level.vectors[:inner]) * self._vector
        loops, carried, dense = [], [], self._vector
        for at, (size, (target, source, *_), _, _) in enumerate(level.vectors):
            dense *= 2 * chunks if at == inner else 1
            loops.append(Loop(size, (target, source, dense, 0, 1)))
            carried.append(Loop(size, (target, dense, 0)))
            dense *= size
        loops.insert(inner, Loop(chunks, (0, 0, 2 * stride, 1, 0)))

        tile = Tile(_SEGMENT_LANES, self._vector, depth=_LOADS_IN_FLIGHT)
        arguments, tile = self._arguments(tile, volume(loops))
        pointer, offset, order = arguments.pointer, arguments.offset, level.order
        reducer, keeps, alpha, *_ = self._reduction
        tallies = None
        if self._is_mean:
            tallies = Counts(pointer(level.counts or counts), pointer(counts), int(keeps))
        is_scaled = order and reducer is SIGNED_ZERO_SUM
        launch = arguments.launch(
            reduce_segments,
            Addends(
                pointer(level.source),
                factor(arguments, self._problem, alpha) if is_scaled else None,
            ),
            pointer(self._problem.target),
            self._entries_of(level, arguments, chunk),
            Carry(pointer(keys), pointer(sums), offset(stride)),
            tallies,
            arguments.nest(loops, 5),
            tile,
            reducer,
            keeps,
        )
        self._plan.add(launch)
        return _Level(keys, None, sums, [Loop(2 * chunks, (stride,))], tuple(carried), counts)
