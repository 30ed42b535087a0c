"""Plans for sums in a fixed order: a key for each entry, a sort, and levels that sum the runs."""

import math
from typing import NamedTuple

from ..integers import ceil_div, previous_power_of_two
from ..kernels.runs import Carry, Entries, sort_keys, sum_runs
from ..layout import Dims, volume
from .arguments import Arguments, integer_bits
from .indexing import SAME_INDEX, Indexing, loops_of
from .packing import lanes_for
from .plan import Decline, Launch, Request, Scratch, Summand
from .scatter import Steps, in_writing_order
from .tiling import INTERPRETER_TILE

# Long chunks carry less to the next level. Short ones are quicker while the GPU has idle lanes.
_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 64
_ENOUGH_LANES = 2**16

_LOADS_IN_FLIGHT = 4

# With uniform indices, ATen's shorter sort and single pass are ahead by up to 40 us. That is made
# good by many entries, or lost in many elements: sooner in 16 bits, which ATen does not vectorise.
_MANY_ENTRIES, _MANY_ODD_ENTRIES = 2**18, 2**20
_MANY_ELEMENTS, _MANY_NARROW_ELEMENTS = 2**28, 2**26


class _Level(NamedTuple):
    """Entries in sorted order, and the slots that hold them."""

    keys: int
    order: int | None
    source: int
    element: str
    factor: int | None
    entries: list[tuple[int, int]]  # loops through the source
    length: int
    packs: Dims  # the loops within an entry


class OrderedSum:
    """An entry is all that one index adds. Its key is its offset in the table, in `unit`s."""

    def __init__(self, indexing: Indexing, summand: Summand, request: Request) -> None:
        self._indexing = indexing = in_writing_order(indexing).in_elements_of(summand.itemsize)
        self._summand, self._request = summand, request
        self._vector = indexing.longest_vector()
        dims = indexing.packs(self._vector)
        self._packs = tuple([dim for dim in dims if dim.positions == SAME_INDEX and dim.target])
        self._entries = tuple([dim for dim in dims if dim not in self._packs])
        self._count, self._width = volume(self._entries), volume(self._packs) * self._vector

        room = (self._count + 2 * _LONGEST_CHUNK) * self._width  # for any level's sums
        largest = max(indexing.largest_offset(), room)
        self._bits = integer_bits(volume(dims) + INTERPRETER_TILE, largest)

        # Each byte of a key costs the sort a pass.
        self._unit = math.gcd(indexing.stride, *[dim.target for dim in self._entries]) or 1
        reach = sum([(dim.size - 1) * dim.target for dim in self._entries])
        last_key = ((indexing.extent - 1) * indexing.stride + reach) // self._unit
        self._key_bits = next(bits for bits in (16, 32, 64) if last_key < 2 ** (bits - 1))

    def decline_if_slower(self) -> None:
        entries = _MANY_ODD_ENTRIES if self._vector == 1 < self._width else _MANY_ENTRIES
        elements = _MANY_NARROW_ELEMENTS if self._summand.itemsize == 2 else _MANY_ELEMENTS
        if self._count < entries and self._count * self._width < elements:
            raise Decline("ATen is as fast for an ordered sum of few entries")
        within = min([dim.source for dim in self._packs if dim.source], default=0)
        between = min([dim.source for dim in self._entries if dim.source], default=0)
        rows_in_table = any(dim.target < self._indexing.stride for dim in self._packs)
        if within and between and (within < between) != rows_in_table:
            raise Decline("ATen is faster for an ordered sum of a transposed tensor")

    def steps(self, factor: int) -> Steps:
        """The first launch writes the first scratch, which is to be sorted before the others."""
        slots, key_bytes, left = self._indexing.slots, self._key_bits // 8, self._count
        scratch = [Scratch(left, key_bytes)]
        while (left := 2 * ceil_div(left, self._chunk(left))) > 2:
            scratch += Scratch(left, key_bytes), Scratch(left * self._width, self._sum_bytes)

        end, entries = slots.scratch + len(scratch), [each[:2] for each in loops_of(self._entries)]
        source = slots.source, self._summand.name, factor, entries
        level, launches = _Level(end, end + 1, *source, self._count, self._packs), [self._keys()]
        # The last level carries nothing, so any slots will do for it.
        for carry in range(slots.scratch + 1, end + 1, 2):
            launch, level = self._sums(level, carry)
            launches.append(launch)
        return tuple(launches), tuple(scratch)

    @property
    def _sum_bytes(self) -> int:
        return max(self._summand.itemsize, 4)

    def _chunk(self, count: int) -> int:
        busy = previous_power_of_two(count * volume(self._packs) // _ENOUGH_LANES)
        chunk = min(max(busy, _SHORTEST_CHUNK), _LONGEST_CHUNK)
        return count if count <= 2 * chunk else chunk

    def _keys(self) -> Launch:
        indexing, unit = self._indexing, self._unit
        lanes = lanes_for(self._count, 512, self._request)
        arguments = Arguments(self._bits, ceil_div(self._count, lanes), 4)
        loops = [(size, target // unit, at) for size, _, target, at in loops_of(self._entries)]
        return arguments.launch(
            sort_keys,
            None,
            arguments.pointer(indexing.slots.scratch, f"i{self._key_bits}"),
            indexing._replace(stride=indexing.stride // unit).lookup(arguments),
            arguments.nest(loops),
            lanes,
        )

    def _sums(self, level: _Level, carry: int) -> tuple[Launch, _Level]:
        """And the next level, whose keys and sums are in the slot `carry` and the one after."""
        chunk = self._chunk(level.length)
        chunks = ceil_div(level.length, chunk)

        # Lanes and carried sums lie in the table's order, with the chunks where the indexed dim is.
        inner = sum(dim.target < self._indexing.stride for dim in level.packs)
        stride = volume(level.packs[:inner]) * self._vector
        loops, carried, dense = [], [], self._vector
        for at, dim in enumerate(level.packs):
            dense *= 2 * chunks if at == inner else 1
            loops.append((dim.size, dim.source, dim.target, dense, 0, 1))
            carried.append(dim._replace(source=dense))
            dense *= dim.size
        loops.insert(inner, (chunks, 0, 0, 2 * stride, 1, 0))

        count = chunks * volume(level.packs)
        lanes = lanes_for(count, 128, self._request)
        arguments = Arguments(self._bits, ceil_div(count, lanes), 4)
        pointer, offset = arguments.pointer, arguments.offset
        key_type, sum_type = f"i{self._key_bits}", f"fp{8 * self._sum_bytes}"
        keys = pointer(level.keys, key_type), offset(self._unit)
        order = None if level.order is None else pointer(level.order, "i64")
        launch = arguments.launch(
            sum_runs,
            None,
            pointer(level.source, level.element),
            None if level.factor is None else arguments.word(level.factor),
            pointer(self._indexing.slots.target, self._summand.name),
            Entries(*keys, order, arguments.nest(level.entries), arguments.index(chunk)),
            Carry(pointer(carry, key_type), pointer(carry + 1, sum_type), offset(stride)),
            arguments.nest(loops),
            lanes,
            self._vector,
            _LOADS_IN_FLIGHT,
        )
        sums = carry + 1, sum_type, None, [(2 * chunks, stride)]
        return launch, _Level(carry, None, *sums, 2 * chunks, tuple(carried))
