"""Tile selection: a thread's block and its planes, and the order of the threads."""

import math
from typing import NamedTuple

from ...core.integers import ceil_div, minimum, previous_power_of_two
from ...core.operand import LINE_BYTES, VECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile, mostly_fills
from .blocks import periodic_block, separate_block, unrolled_terms
from .kernels.patches import Block
from .problem import BATCH, CHANNELS, SPATIAL, Resampling, vector_along

_WARPS = 4
_REGISTERS = REGISTERS_FOR_GATHERS
_MOST_OUTPUTS = 32
_MOST_LOADED_BYTES = 256
_MOST_LOADS = 64
_ENOUGH_BYTES = 128  # that a thread moves
_BUSY_THREADS = 512  # on each processor
_MOST_PLANES = 8
_INDEX_VECTOR = 4


class Blocking(NamedTuple):
    tile: Tile  # a thread's planes, by the threads
    blocks: tuple[Block, ...]
    shared: int  # the dim along which a thread's planes run
    order: tuple[int, ...]  # of the dims, as neighbouring threads run through them


class BlockSelector:
    def __init__(self, problem: Resampling, device: Device) -> None:
        self._problem, self._device = problem, device
        self._source, self._target = problem.sources[0], problem.targets[0]
        self._unrolled = unrolled_terms(problem.maps)
        self._last = len(problem.maps) - 1
        self._spatial = tuple(range(SPATIAL + self._last, SPATIAL - 1, -1))

    def best(self) -> Blocking:
        batch, channels = self._target.sizes[:SPATIAL]
        is_last = [each.strides[CHANNELS] == 1 for each in (self._source, self._target)]
        if all(is_last):
            order = CHANNELS, *self._spatial, BATCH
            vector = minimum(*[vector_along(x, CHANNELS) for x in (self._source, self._target)])
            vector = minimum(vector, _INDEX_VECTOR) if len(self._problem.operands) > 2 else vector
            # A block along the rows leaves gaps between the channels that a warp stores.
            width = (
                self._period(self._last) if channels * self._source.itemsize >= LINE_BYTES else 1
            )
            if vector > 1:
                return self._grown(CHANNELS, order, width, int(vector), int(vector))
            return self._grown(BATCH, order, width, 1, _MOST_PLANES)
        if any(is_last):
            planes = int(previous_power_of_two(minimum(channels, _MOST_PLANES)))
            order = self._spatial[0], CHANNELS, *self._spatial[1:], BATCH
            width = 1 if is_last[1] else self._row_outputs()
            return self._grown(CHANNELS, order, minimum(width, 2), planes, planes)
        shared = CHANNELS if channels >= minimum(batch, _MOST_PLANES) else BATCH
        order = *self._spatial, CHANNELS, BATCH
        return self._grown(shared, order, self._row_outputs(), 1, _MOST_PLANES)

    def _period(self, dim: int) -> int:
        """In outputs, or 1 if the dim has none to use."""
        each = self._problem.maps[dim]
        return len(each.period.terms) if each.period and self._is_unrolled(dim) else 1

    def _is_unrolled(self, dim: int) -> bool:
        return self._unrolled[dim] == self._problem.maps[dim].terms

    def _row_outputs(self) -> int:
        """As many as make a vector, while neighbouring threads still load neighbouring vectors."""
        row = self._problem.maps[-1]
        vector = int(minimum(vector_along(self._target, -1), 8))
        if not self._is_unrolled(self._last):
            return 1
        if not row.period:
            is_dense = row.source <= row.target or row.functions.tally
            return min(vector, 8 // self._target.itemsize, 4) if is_dense else 1
        period, widest = len(row.period.terms), max([x.itemsize for x in self._problem.sources])
        if period > 2 and vector == 1:
            return 1
        repeats = min(vector // period, VECTOR_BYTES // (row.period.advance * widest))
        repeats = min(repeats, VECTOR_BYTES // (period * self._problem.targets[-1].itemsize))
        return period * previous_power_of_two(repeats)

    def _grown(
        self, shared: int, order: tuple[int, ...], width: int, planes: int, most_planes: int
    ) -> Blocking:
        """From one period of each dim: larger blocks where they save loads, then more planes."""
        outputs = [*[1] * self._last, width]
        for dim in reversed(range(self._last)):
            whole = [*outputs[:dim], self._period(dim), *outputs[dim + 1 :]]
            outputs = whole if self._fits(whole, planes) else outputs
        is_across_channels = order[0] == CHANNELS and width == self._period(self._last)
        dims = list(reversed(range(self._last + is_across_channels)))

        def doubled(dim: int) -> list[int] | None:
            larger = [*outputs[:dim], 2 * outputs[dim], *outputs[dim + 1 :]]
            is_filled = mostly_fills(self._problem.maps[dim].target, larger[dim])
            return larger if is_filled and self._can_grow(larger, planes) else None

        for dim in [dim for dim in dims if self._overlaps(dim, outputs[dim])] * 2:
            outputs = doubled(dim) or outputs
        while planes < most_planes and self._moved_bytes(outputs, planes) < _ENOUGH_BYTES:
            is_filled = mostly_fills(self._target.sizes[shared], 2 * planes)
            if not is_filled or not self._can_grow(outputs, 2 * planes):
                break
            planes *= 2
        for dim in [dim for dim in dims if self._is_unrolled(dim)][:1] * 3:
            if self._moved_bytes(outputs, planes) < _ENOUGH_BYTES:
                outputs = doubled(dim) or outputs
        return self.blocking(shared, order, outputs, planes)

    def blocking(
        self, shared: int, order: tuple[int, ...], outputs: list[int], planes: int
    ) -> Blocking:
        *blocks, row = [self._block(dim, count) for dim, count in enumerate(outputs)]
        stores = math.gcd(len(row.uses), int(vector_along(self._target, -1)))  # noqa: TID251
        tile = Tile(planes, _WARPS * WARP, _WARPS, registers=_REGISTERS)
        return Blocking(tile, (*blocks, row._replace(stores=stores)), shared, order)

    def _block(self, dim: int, outputs: int) -> Block:
        each, is_unrolled = self._problem.maps[dim], self._is_unrolled(dim)
        if not (each.period and is_unrolled) or outputs % len(each.period.terms):
            return separate_block(self._unrolled[dim], outputs, not is_unrolled)
        has_vectors = dim == self._last and not (each.periodic or each.functions).confine
        vector = int(vector_along(self._source, -1)) if has_vectors else 1
        return periodic_block(each.period, outputs, vector)

    def _overlaps(self, dim: int, outputs: int) -> bool:
        small, large = self._block(dim, outputs), self._block(dim, 2 * outputs)
        return len(large.offsets) < 2 * len(small.offsets)

    def _fits(self, outputs: list[int], planes: int) -> bool:
        blocks = [self._block(dim, count) for dim, count in enumerate(outputs)]
        loads = math.prod([len(each.loads) - each.loads.count(0) for each in blocks])
        loaded = planes * math.prod([len(each.offsets) for each in blocks])
        loaded *= sum([each.itemsize for each in self._problem.sources])
        is_few = planes * math.prod(outputs) <= _MOST_OUTPUTS
        return is_few and loads <= _MOST_LOADS and loaded <= _MOST_LOADED_BYTES

    def _can_grow(self, outputs: list[int], planes: int) -> bool:
        threads = ceil_div(math.prod(self._target.sizes), planes * math.prod(outputs))
        return self._fits(outputs, planes) and threads >= self._device.processors * _BUSY_THREADS

    def _moved_bytes(self, outputs: list[int], planes: int) -> int:
        """Of memory, by one thread."""
        moved = sum([math.prod(each.sizes) * each.itemsize for each in self._problem.operands])
        return moved * planes * math.prod(outputs) // math.prod(self._target.sizes)
