"""Plans that write or add to a table by an index, in no fixed order."""

import math
import struct

from ..kernels.hubs import BUCKETS, NEIGHBOURS, REPLICAS, SAMPLES, Hubs, elect_hubs, merge_hubs
from ..kernels.indexed import scatter, scatter_add, scatter_value
from ..layout import VECTOR_BYTES, coalesce, volume
from .arguments import Arguments
from .indexing import SAME_INDEX, Indexing
from .packing import Slabs, pack, widened
from .plan import Decline, Launch, Request, Scratch, Summand

Steps = tuple[tuple[Launch, ...], tuple[Scratch, ...]]

_SLABS = Slabs(aligned=128, unaligned=512)
_MANY_ELEMENTS = 2**19

# From here on the 5 us that looking for hubs takes is a small part of a call. In wider rows the
# adds to a hub are spread over enough cache lines already.
_ENTRIES_FOR_HUBS = 2**19
_WIDEST_HUB_BYTES = 1024


def in_writing_order(indexing: Indexing) -> Indexing:
    """Neighbouring threads write neighbours, unless the index parts those anyway."""
    dims = [dim for dim in indexing.dims if dim.size > 1]
    dims.sort(key=lambda dim: (dim.target or indexing.stride, dim.source))
    if dims and dims[0].positions != SAME_INDEX:
        dims.sort(key=lambda dim: dim.source or dim.positions[0] or math.inf)
    return indexing._replace(dims=coalesce(dims))


def launch_scatter(indexing: Indexing, value: bytes | None, request: Request) -> Launch:
    """It writes the source, or else one element's `value` throughout."""
    indexing, vector = widened(in_writing_order(indexing))
    if not request.force and _is_all_cache_misses(indexing):
        raise Decline("ATen is as fast for many single elements all over a tensor")
    packing = pack(indexing, vector, request)
    arguments, element = packing.arguments(indexing), f"i{8 * indexing.itemsize}"
    target = arguments.pointer(indexing.slots.target, element)
    if value is None:
        source = arguments.pointer(indexing.slots.source, element)
        return packing.launch(scatter, indexing, arguments, source, target)
    words = map(arguments.word, struct.unpack("2q", value * (VECTOR_BYTES // len(value))))
    return packing.launch(scatter_value, indexing, arguments, tuple(words), target)


def _is_all_cache_misses(indexing: Indexing) -> bool:
    dims = indexing.dims
    if volume(dims) < _MANY_ELEMENTS or dims[0].positions == SAME_INDEX:
        return False
    return all(dim.target <= indexing.stride for dim in dims)


def launch_atomic_sum(indexing: Indexing, summand: Summand, factor: int, request: Request) -> Steps:
    """`factor` scales the source. It has the bits of a number of the accumulator's type."""
    indexing = in_writing_order(indexing).in_elements_of(summand.itemsize)
    vector = min(indexing.longest_vector(), _longest_atomic(summand, request))
    if vector * summand.itemsize < 4 and not request.force:
        raise Decline("ATen is faster for 16-bit sums that are not added in pairs")
    packing = pack(indexing, vector, request, _SLABS)
    if vector * summand.itemsize == VECTOR_BYTES and not request.interpreted:
        packing = packing._replace(packs=32 * packing.warps)  # L2 sets the pace, not latency
    width = _hub_width(indexing) if vector > 1 else 0
    replicas = REPLICAS.value * BUCKETS.value * width
    arguments, slots = packing.arguments(indexing, replicas), indexing.slots
    bits = arguments.bits

    def hubs(arguments: Arguments) -> Hubs:
        elected = arguments.pointer(slots.scratch, f"i{bits[1]}")
        sums = arguments.pointer(slots.scratch + 1, summand.name)
        return Hubs(elected, sums, arguments.offset(width))

    source, target = (arguments.pointer(slot, summand.name) for slot in slots[:2])
    first = source, arguments.word(factor), hubs(arguments) if width else None, target
    add = packing.launch(scatter_add, indexing, arguments, *first)
    if not width:
        return (add,), ()

    entries = indexing.dims[1]
    (near,), runs = entries.positions, SAMPLES.value // NEIGHBOURS.value
    before, after = (Arguments(bits, BUCKETS.value, 4) for _ in range(2))
    strides = before.offset(near), before.offset(entries.size // runs * near)
    elect = before.launch(elect_hubs, None, hubs(before), indexing.lookup(before), *strides)
    table = after.pointer(slots.target, summand.name), after.offset(indexing.stride)
    merge = after.launch(merge_hubs, None, hubs(after), *table)
    scratch = Scratch(BUCKETS.value, bits[1] // 8), Scratch(replicas * summand.itemsize // 4, 4)
    return (elect, add, merge), scratch


def _longest_atomic(summand: Summand, request: Request) -> int:
    """A longer vector would be added element by element, each at the cost of a whole sector."""
    if request.vector_atomics and summand.name in ("fp16", "bf16", "fp32"):
        return VECTOR_BYTES // summand.itemsize
    return 2 if summand.name == "fp16" else 1


def _hub_width(indexing: Indexing) -> int:
    """The elements in a row, if it pays to look for hubs."""
    if len(indexing.dims) != 2:
        return 0
    row, entries = indexing.dims
    pays = entries.size >= _ENTRIES_FOR_HUBS and row.size * indexing.itemsize <= _WIDEST_HUB_BYTES
    return row.size if pays and not entries.target else 0
