"""How the indexed kernels deal packs to threads, and in what order they visit memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..integers import ceil_div, next_power_of_two, previous_power_of_two
from ..layout import LINE_BYTES, VECTOR_BYTES, WIDEST_ELEMENT, Dims, volume
from .arguments import Arguments, integer_bits
from .indexing import SAME_INDEX, Indexing, loops_of
from .plan import Launch, Request
from .tiling import INTERPRETER_TILE

# The part of a table that stays in L2 while the other side streams past, and the most that gains.
_RESIDENT_BYTES = 2**23
_L2_BYTES = 2**25

_WIDEST_SLAB_BYTES = 4096


class Slabs(NamedTuple):
    """The narrowest that pay, in bytes."""

    aligned: int
    unaligned: int  # for rows that are not whole cache lines, whose slabs share their end lines


class Packing(NamedTuple):
    dims: Dims  # over packs
    vector: int
    packs: int  # for each program
    warps: int = 4
    streams: bool = False  # the side that is not the table should be the first to leave L2
    slab: int = 0  # all entries come for this many packs of a row, before the next as many

    def arguments(self, indexing: Indexing, largest_offset: int = 0) -> Arguments:
        count = math.prod([loop[0] for loop in self._loops()])
        largest_offset = max(indexing.largest_offset(), largest_offset)
        if self.slab:
            largest_offset += self.slab * max(self.dims[0][1:3])
        bits = integer_bits(count + self.packs, largest_offset)
        return Arguments(bits, ceil_div(count, self.packs), self.warps)

    def launch(self, kernel: Any, indexing: Indexing, arguments: Arguments, *first: Any) -> Launch:
        lookup, nest = indexing.lookup(arguments), arguments.nest(self._loops())
        width = arguments.offset(self.dims[0].size) if self.slab else None
        constants = self.packs, self.vector, self.streams
        return arguments.launch(kernel, None, *first, lookup, nest, width, *constants)

    def _loops(self) -> Sequence[tuple[int, ...]]:
        if not self.slab:
            return loops_of(self.dims)
        slab, ((size, source, target, _), entries, *rest) = self.slab, loops_of(self.dims)
        slabs = ceil_div(size, slab), source * slab, target * slab, 0, slab
        return [(slab, source, target, 0, 1), (*entries, 0), slabs, *[(*each, 0) for each in rest]]


def widened(indexing: Indexing) -> tuple[Indexing, int]:
    """A pure move in the widest integers that it allows, and how many of them make a pack."""
    pack_bytes = indexing.itemsize * indexing.longest_vector()
    wide = indexing.in_elements_of(min(pack_bytes, WIDEST_ELEMENT))
    return wide, wide.longest_vector() if pack_bytes == VECTOR_BYTES else 1


def pack(indexing: Indexing, vector: int, request: Request, slabs: Slabs | None = None) -> Packing:
    """Without `slabs`, nothing is gained by keeping a row in L2."""
    dims, pack_bytes = indexing.packs(vector), vector * indexing.itemsize
    packs = lanes_for(volume(dims), 256 if pack_bytes == VECTOR_BYTES else 512, request)
    packing = Packing(dims, vector, packs)
    if not _revisits_rows(dims, indexing.extent):
        return packing

    row_bytes = dims[0].size * pack_bytes
    if max(dims[0][1:3]) > indexing.stride:
        narrowest = LINE_BYTES // 2  # a side is transposed, so its rows share sectors
    elif slabs:
        narrowest = slabs.unaligned if row_bytes % LINE_BYTES else slabs.aligned
    else:
        return packing
    # A slab of the table's columns stays in L2, so each row is fetched once.
    resident = previous_power_of_two(_RESIDENT_BYTES // indexing.extent)
    slab = min(max(resident, narrowest), _WIDEST_SLAB_BYTES)
    fits = 2 * slab <= row_bytes and slab * indexing.extent <= _L2_BYTES
    if fits and row_bytes * indexing.extent > _RESIDENT_BYTES:
        packing = packing._replace(slab=slab // pack_bytes)
    return packing._replace(streams=row_bytes * dims[1].size > _L2_BYTES)


def lanes_for(count: int, on_a_gpu: int, request: Request) -> int:
    """The lanes of a program, when there is work for `count`."""
    if not request.interpreted:
        return on_a_gpu
    # Its atomics misread a mask that is broadcast from a single lane.
    return min(next_power_of_two(max(count, 2)), INTERPRETER_TILE)


def _revisits_rows(dims: Dims, extent: int) -> bool:
    if len(dims) < 2 or dims[0].positions != SAME_INDEX or dims[1].positions == SAME_INDEX:
        return False
    return 2 * dims[1].size >= extent
