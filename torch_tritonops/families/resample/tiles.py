"""Tile selection: a thread's block and its planes, and the order of the threads."""

import math
from typing import NamedTuple

from ...core.device.patches import Block
from ...core.integers import ceil_div, gcd, minimum, previous_power_of_two
from ...core.loops import vector_along
from ...core.operand import LINE_BYTES, VECTOR_BYTES
from ...core.periods import periodic_block
from ...core.plan import Device
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile, mostly_fills
from .blocks import separate_block, unrolled_terms
from .kernels.recipes import COPY
from .problem import BATCH, CHANNELS, SPATIAL, Resampling

_WARPS = 4
_MOST_PLANES = 8
_MOST_OUTPUTS = 36
_ENOUGH_BYTES = 56  # of memory for one thread; with more, a program's accesses lie too far apart
_BUSY_THREADS = 512  # on each processor

# Of a thread's patch. An interpolation sums each row as it comes, so it holds little of its own.
_MOST_LOADS, _MOST_LOADED_BYTES = 64, 256
_MOST_WEIGHED_LOADS, _MOST_WEIGHED_BYTES = 112, 864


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
        self._is_tallied = bool(problem.maps[0].functions.tally)
        self._last = len(problem.maps) - 1
        self._spatial = tuple(range(SPATIAL + self._last, SPATIAL - 1, -1))

    def best(self) -> Blocking:
        source, target = self._source, self._target
        # The dim of planes along which each is contiguous, if there is one.
        across, stored = [
            next((dim for dim in (CHANNELS, BATCH) if each.strides[dim] == 1), None)
            for each in (source, target)
        ]
        reads_most = math.prod(source.sizes) >= 2 * math.prod(target.sizes)
        if across is not None and (across == stored or reads_most):
            return self._across_planes(across, across == stored)
        if (dim := stored if across is None else across) is not None:
            # Threads run along one operand, and each has a sector or half of one in the other.
            width = min(self._row_outputs(), 2) if stored is None else 1
            planes = self._fitting(width, minimum(target.sizes[dim], _MOST_PLANES))
            order = self._spatial[0], dim, *self._spatial[1:], 1 - dim
            return self._grown(dim, order, width, planes, planes)
        batch, channels = target.sizes[:SPATIAL]
        shared = CHANNELS if channels >= minimum(batch, _MOST_PLANES) else BATCH
        order = *self._spatial, CHANNELS, BATCH
        return self._grown(shared, order, self._row_outputs(), 1, _MOST_PLANES)

    def _across_planes(self, dim: int, target_too: bool) -> Blocking:
        """Return a blocking in which neighbouring threads have neighbouring planes, as with
        channels last.
        """
        problem, order = self._problem, (dim, *self._spatial, 1 - dim)
        vector = minimum(
            *[vector_along(x, dim) for x in (self._source, self._target)[: 1 + target_too]], 16
        )
        # A thread stores one vector of indices, but loads two as well as one.
        vector = minimum(
            vector, 2 if len(problem.targets) > 1 else 4 if len(problem.sources) > 1 else 16
        )
        if math.prod(self._unrolled) > 4 and self._overlaps(0, self._period(0)):
            vector = minimum(vector, 4)  # a larger block saves more than a longer vector does
        # A block along the rows leaves gaps between the planes that a warp stores.
        has_lines = self._target.sizes[dim] * self._target.itemsize >= LINE_BYTES
        width = self._period(self._last) if has_lines or not target_too else 1
        if vector == 1:
            return self._grown(1 - dim, order, width, 1, _MOST_PLANES, has_lines)
        planes = self._fitting(width, vector)
        return self._grown(dim, order, width, planes, planes, has_lines)

    def _fitting(self, width: int, most: int) -> int:
        """Return as many planes as the registers allow."""
        planes = int(previous_power_of_two(most))
        while planes > 2 and not self._fits([*[1] * self._last, width], planes):
            planes //= 2
        return planes

    def _period(self, dim: int) -> int:
        """Return a dim's period in outputs, or 1 if the dim has none to use."""
        each = self._problem.maps[dim]
        return len(each.period.terms) if each.period and self._is_unrolled(dim) else 1

    def _is_unrolled(self, dim: int) -> bool:
        return self._unrolled[dim] >= self._problem.maps[dim].terms

    def _row_outputs(self) -> int:
        """Return as many outputs as make a vector, while neighbouring threads still load
        neighbouring vectors.
        """
        row = self._problem.maps[-1]
        vector = int(minimum(vector_along(self._target, -1), 8))
        if not self._is_unrolled(self._last):
            return 1
        if not row.period:
            if row.functions.tally:
                return min(vector, 4)
            return min(vector, 8 // self._target.itemsize, 4) if row.source <= row.target else 1
        period, widest = len(row.period.terms), max([x.itemsize for x in self._problem.sources])
        if period > 2 and vector == 1:
            return 1
        repeats = min(vector // period, VECTOR_BYTES // (row.period.advance * widest))
        repeats = min(repeats, VECTOR_BYTES // (period * self._problem.targets[-1].itemsize))
        return period * previous_power_of_two(repeats)

    def _grown(
        self,
        shared: int,
        order: tuple[int, ...],
        width: int,
        planes: int,
        most_planes: int,
        may_widen: bool = False,
    ) -> Blocking:
        """Grow a blocking from one period of each dim: first to larger blocks where they save
        loads, then to more planes.
        """
        outputs = [*[1] * self._last, width]
        for dim in reversed(range(self._last)):
            whole = [*outputs[:dim], self._period(dim), *outputs[dim + 1 :]]
            outputs = whole if self._fits(whole, planes) else outputs
        dims, periods = range(self._last + may_widen), list(outputs)
        if order[0] == self._spatial[0] and self._target.sizes[-1] <= 2 * width:
            dims = range(0)  # a warp runs down such short rows, where tall blocks would scatter it

        def grown(dim: int, factor: int) -> list[int]:
            size = periods[dim] * factor
            larger = [*outputs[:dim], size, *outputs[dim + 1 :]]
            is_filled = mostly_fills(self._problem.maps[dim].target, size)
            grows = size > outputs[dim] and is_filled and self._can_grow(larger, planes)
            return larger if grows else outputs

        overlapping = [dim for dim in dims if self._overlaps(dim, outputs[dim])]
        for factor in 2, 3, 4:
            for dim in overlapping:
                outputs = grown(dim, factor)
        while planes < most_planes and self._needs_more(outputs, planes):
            is_filled = mostly_fills(self._target.sizes[shared], 2 * planes)
            if not is_filled or not self._can_grow(outputs, 2 * planes):
                break
            planes *= 2
        for factor in 2, 4, 8:
            for dim in [dim for dim in dims if self._is_unrolled(dim)][:1]:
                outputs = grown(dim, factor) if self._needs_more(outputs, planes) else outputs
        return self.blocking(shared, order, outputs, planes)

    def blocking(
        self, shared: int, order: tuple[int, ...], outputs: list[int], planes: int
    ) -> Blocking:
        *blocks, row = [self._block(dim, count) for dim, count in enumerate(outputs)]
        stores = int(gcd(len(row.uses), vector_along(self._target, -1)))
        # A few threads with long windows are bound by their loads, and need every processor's L1.
        # And all of a program's warps loop as often as the one that meets an edge.
        threads = math.prod(self._target.sizes) // (planes * math.prod(outputs))
        is_lone = self._is_tallied or threads < self._device.processors * _BUSY_THREADS
        warps = 1 if any(each.loops for each in (*blocks, row)) and is_lone else _WARPS
        tile = Tile(planes, warps * WARP, warps, registers=REGISTERS_FOR_GATHERS)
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
        # An element that is loaded alone takes a register, and a loop over aliases keeps more.
        is_alone = max(blocks[-1].loads) == 1 and 1 not in self._source.strides[:SPATIAL]
        narrowest = (6 if self._is_tallied and any(x.loops for x in blocks) else 4) * is_alone
        loaded *= sum([max(each.itemsize, narrowest) for each in self._problem.sources])
        if planes * math.prod(outputs) > _MOST_OUTPUTS:
            return False
        if self._problem.maps[0].functions.weight and all(each.advance for each in blocks):
            return loads <= _MOST_WEIGHED_LOADS and loaded <= _MOST_WEIGHED_BYTES
        return loads <= _MOST_LOADS and loaded <= _MOST_LOADED_BYTES

    def _can_grow(self, outputs: list[int], planes: int) -> bool:
        threads = ceil_div(math.prod(self._target.sizes), planes * math.prod(outputs))
        return self._fits(outputs, planes) and threads >= self._device.processors * _BUSY_THREADS

    def _needs_more(self, outputs: list[int], planes: int) -> bool:
        """Return whether a thread needs more work to keep memory busy, or to repay finding terms
        that take more than an add.
        """
        moved = sum([math.prod(each.sizes) * each.itemsize for each in self._problem.operands])
        is_periodic = all(self._block(dim, count).advance for dim, count in enumerate(outputs))
        is_cheap = is_periodic or math.prod(self._unrolled) == 1 and self._problem.recipe is COPY
        enough = _ENOUGH_BYTES if is_cheap else 2 * _ENOUGH_BYTES
        return moved * planes * math.prod(outputs) < enough * math.prod(self._target.sizes)
