"""Plans that read a table by an index."""

from operator import attrgetter

from ..integers import ceil_div
from ..kernels.indexed import gather, gather_columns
from ..layout import SECTOR_BYTES, coalesce, volume
from .arguments import Arguments, integer_bits
from .indexing import SAME_INDEX, Indexing, loops_of
from .packing import Packing, Slabs, pack, widened
from .plan import Launch, Request

# Narrower stores, a row apart, cost more than the reads that they save.
_SLABS = Slabs(aligned=256, unaligned=2048)


_L1_BYTES = 2**18
_ENOUGH_PROGRAMS = 256
_ROWS_FOR_AN_INDEX = 4


def launch_gather(indexing: Indexing, request: Request) -> Launch:
    dims = coalesce(sorted(indexing.dims, key=attrgetter("target")))
    indexing, vector = widened(indexing._replace(dims=dims))
    if lanes := _lanes_within_a_row(indexing):
        packing = Packing(indexing.dims, 1, lanes, lanes // 256)
        if volume(dim for dim in indexing.dims if dim.positions == SAME_INDEX) > 1:
            return _launch_columns(indexing, packing)
    else:
        packing = pack(indexing, vector, request, _SLABS)
    arguments = packing.arguments(indexing)
    return packing.launch(gather, indexing, arguments, *_pointers(indexing, arguments))


def _lanes_within_a_row(indexing: Indexing) -> int:
    """Indices that choose within a row share its sectors, in L1, if one program has them all."""
    dims, step = indexing.dims, indexing.stride * indexing.itemsize
    if (
        len(dims) < 2
        or dims[0].source
        or step >= SECTOR_BYTES
        or step * indexing.extent > _L1_BYTES
    ):
        return 0
    for lanes in 8192, 2048:
        if dims[0].size > lanes // 2 and volume(dims) >= _ENOUGH_PROGRAMS * lanes:
            return lanes * (dims[0].positions != SAME_INDEX)
    return 0


def _launch_columns(indexing: Indexing, packing: Packing) -> Launch:
    entries = tuple([dim for dim in indexing.dims if dim.positions != SAME_INDEX])
    rows = tuple([dim for dim in indexing.dims if dim.positions == SAME_INDEX])
    blocks, count = ceil_div(volume(entries), packing.packs), volume(rows)
    groups = min(max(ceil_div(count, _ROWS_FOR_AN_INDEX), _ENOUGH_PROGRAMS // blocks), count)
    bits = integer_bits(blocks * packing.packs * (count + groups), indexing.largest_offset())
    arguments = Arguments(bits, blocks * groups, packing.warps)
    return arguments.launch(
        gather_columns,
        None,
        *_pointers(indexing, arguments),
        indexing.lookup(arguments),
        arguments.nest([(blocks, packing.packs, 0), (groups, 0, 1)]),
        arguments.nest(loops_of(entries)),
        arguments.nest([loop[:3] for loop in loops_of(rows)]),
        arguments.index(groups),
        packing.packs,
    )


def _pointers(indexing: Indexing, arguments: Arguments) -> list[object]:
    return [arguments.pointer(slot, f"i{8 * indexing.itemsize}") for slot in indexing.slots[:2]]
