"""Plans for sums and extrema by atomics.

L2 adds about half as many bytes a second as memory moves, which bounds these sums, and with an
index for each element every term costs a sector. Hot rows get no replicas in a small sum, under a
batch dim, or if their width is odd, so there their adds queue up. In float32 an odd width does get
them from 2^19 indices on.
"""

import itertools

import torch

from ...core.arguments import Arguments
from ...core.device.addressing import Bits
from ...core.integers import ceil_div, maximum
from ...core.loops import Loop, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Decline, Device, Launch, PlanBuilder
from ...core.tiles import LAUNCH_BOUND_ITERATIONS, WARP, Tile, Tiling
from .kernels import atomics as kernels
from .kernels import hot_rows
from .kernels.atomics import Entries, OddRows
from .kernels.gather_scatter import Moves
from .kernels.lookup import Addends
from .launch import bits_for, factor, launch_move, lookups
from .on_chip import CROWDED
from .problem import INDEX, Indexing, is_indexed
from .tiles import FOR_SUMS, select_tiling

# Looking for hot rows takes 5 us. From so many entries on, that is a small part of a call, or of
# what vectors of so many bytes gain on ATen. The adds to a wider row are spread over enough lines.
_ENTRIES_FOR_HOT_ROWS, _WIDEST_HOT_ROW_BYTES = 2**19, 1024
_ENTRIES_AND_BYTES_BY_ITEMSIZE = {2: (2**16, 2**22), 4: (2**18, 2**23)}
_BUCKETS = hot_rows.BUCKETS.value

_MOST_STRIPES = 512

# Many parts with fewer terms are in flight anyway. Stripes cost uniform indices a few percent, and
# only in 16 bits are we far enough ahead of ATen to spend that on them.
_TERMS_FOR_WIDE_STRIPES = 8192

# L2 sets the pace, not latency, so a thread has one vector or one run of entries.
_LANES, _ODD_LANES, _ODD_VECTOR = 128, 256, 4
_RUN = 4

SERIAL_ENTRIES = 16
"""With up to so many slices, each of ATen's threads adds all of an element's terms in order."""


def plan_atomic_sum(
    plan: PlanBuilder, problem: Indexing, table: Operand, alpha: int | None, in_order: bool = False
) -> None:
    """Plan a sum by atomics.

    With `in_order`, one thread adds all of an element's terms, of which there must be few.
    """
    dtype = problem.target.dtype
    # A longer vector would be added element by element, each at the cost of a whole sector.
    has_vector_atomics = plan.device.capability >= 90 and dtype.is_floating_point
    longest = VECTOR_BYTES if has_vector_atomics and dtype.itemsize <= 4 else 1
    longest = max(longest, 2 if dtype == torch.float16 else 1)
    vector, odd_row = min(problem.vector(), longest), None
    is_unpaired = vector * dtype.itemsize < 4
    if is_unpaired and longest > 1 and table.is_dense:
        odd_row, tiling = _cover_odd_rows(problem, longest, plan.device)
    elif is_unpaired and not plan.force:
        raise Decline("ATen is faster for 16-bit sums that are not added in pairs")
    else:
        # A slab narrows a hot row, which single elements cannot afford.
        tiling = select_tiling(problem, vector, plan.device, FOR_SUMS if vector > 1 else None)
        if vector * dtype.itemsize == VECTOR_BYTES:
            tiling = tiling.with_tile(height=_LANES)
    has_columns = bool(tiling.rows) and len(tiling.rows[0].strides) > INDEX + len(problem.indices)
    covers_rows = bool(odd_row and odd_row.size > 1)
    width = tiling.rows[0].size if covers_rows else volume(problem.by_vector(vector)[:1])
    entries, tiling = _in_one_thread(tiling) if in_order else _in_steps(problem, tiling)
    tiling = tiling.scaled(plan.tile_scale)
    stripes = 1 if in_order else _count_stripes(problem, tiling, plan.device)
    if stripes > 1 and not plan.force:
        _decline_large_striped_sums(problem, table, plan.device)
    programs = ceil_div(volume(tiling.rows), tiling.tile.height * stripes) * stripes
    elements = table.span // table.itemsize
    has_replicas = not odd_row and _may_have_hot_rows(problem)
    replicas = _BUCKETS * hot_rows.REPLICAS.value * problem.loops[0].size if has_replicas else 0
    reach = maximum(replicas, elements + VECTOR_BYTES if odd_row else 0)
    bits = bits_for(problem, tiling, reach, stripes)
    private = _Replicas(plan, problem, replicas, bits) if has_replicas else None

    arguments = Arguments(bits, programs, tiling.tile)
    offset, strides = arguments.offset, len(tiling.rows[0].strides) if tiling.rows else None
    add = arguments.launch(
        kernels.scatter_add,
        Addends(arguments.pointer(problem.source), factor(arguments, problem, alpha)),
        entries and _entries(arguments, entries, merges=not in_order),
        odd_row and OddRows(covers_rows, *map(offset, (odd_row.size, odd_row.source, elements))),
        private and private.hot_rows(arguments),
        arguments.pointer(problem.target),
        Moves(
            lookups(arguments, problem),
            arguments.nest(tiling.rows, strides or INDEX + len(problem.indices)),
            offset(width) if has_columns else None,
        ),
        kernels.Stripes(arguments.divisor(stripes), arguments.index(programs // stripes)),
        tiling.tile,
    )
    plan.add(*(private.launch_find(), add, private.launch_merge()) if private else [add])


def plan_atomic_extremum(plan: PlanBuilder, problem: Indexing, is_maximum: bool) -> None:
    tiling = select_tiling(problem, 1, plan.device, FOR_SUMS)
    if len(problem.loops) == 1:
        tiling = tiling.with_tile(height=_LANES)
    tiling = tiling.scaled(plan.tile_scale)
    plan.add(launch_move(kernels.scatter_extremum, problem, tiling, is_maximum))


def _cover_odd_rows(problem: Indexing, longest: int, device: Device) -> tuple[Loop, Tiling]:
    """Return a row and the tiling that covers it with aligned vectors.

    Where no loop runs along the table's memory under one index, an element is a row.
    """
    loops, idle = problem.loops, (0,) * (INDEX + len(problem.indices))
    if not loops or loops[0].target != 1 or is_indexed(loops[0]):
        tiling = select_tiling(problem, 1, device)
        return Loop(1, idle), tiling.with_tile(height=_ODD_LANES, width=2)
    row, *rest = loops
    vector = min(_ODD_VECTOR if row.size > 4 else 2, longest)
    vectors = Loop(ceil_div(row.size + vector - 1, vector), (*idle, 1))
    counted = vectors, *[Loop(each.size, (*each.strides, 0)) for each in rest]
    return row, Tiling(Tile(_ODD_LANES, vector), (), counted)


def _in_steps(problem: Indexing, tiling: Tiling) -> tuple[Loop | None, Tiling]:
    """Give each thread a few entries of one row or element.

    Return their loop's size, with the strides from one of them to the next, and the tiling.
    """
    loops, gap = tiling.rows, 1
    own = next((at for at, loop in enumerate(loops[:2]) if loop.strides[INDEX]), None)
    if own is None or loops[own].target or len(problem.indices) > 1:
        return None, tiling
    if volume(loops) < LAUNCH_BOUND_ITERATIONS:
        return None, tiling
    size = loops[own].size
    if is_indexed(problem.loops[0]) and 3 * WARP <= size < CROWDED * problem.extent:
        gap = WARP  # few sorted neighbours are equal, but a warp's share sectors
    # Any columns are counted, and then the entries.
    counted = [Loop(x.size, (*x.strides, int(at == own))) for at, x in enumerate(loops)]
    neighbours, apart = counted[own].split(gap)
    counted[own : own + 1] = *[neighbours] * (gap > 1), apart.split(_RUN)[1]
    tiling = tiling._replace(rows=tuple(counted)).with_tile(height=_LANES, depth=_RUN)
    return Loop(size, apart.strides), tiling


def _in_one_thread(tiling: Tiling) -> tuple[Loop | None, Tiling]:
    """Return what `_in_steps` does, for threads that each take every entry."""
    # A loop that stays in place in the table runs through the entries, unless it counts columns.
    still = (x for x in tiling.rows if x.size > 1 and not any((x.target, *x.strides[INDEX + 1 :])))
    entries = next(still, None)
    if entries is None:
        return None, tiling
    # The last coordinate counts the entries, and stays 0.
    others = [Loop(x.size, (*x.strides, 0)) for x in tiling.rows if x is not entries]
    counted = Loop(entries.size, (*entries.strides, 1))
    tiling = tiling._replace(rows=tuple(others) or (Loop(1, counted.strides),))
    depth = _RUN if entries.size <= _RUN else SERIAL_ENTRIES
    return counted, tiling.with_tile(height=_LANES, depth=depth)


def _entries(arguments: Arguments, loop: Loop, merges: bool) -> Entries:
    size, gap, source, index = map(
        arguments.offset, (loop.size, loop.strides[-1], *loop.strides[1:3])
    )
    return Entries(size, gap, source, index, merges)


def _count_stripes(problem: Indexing, tiling: Tiling, device: Device) -> int:
    """Return the number of stripes.

    Programs that run together would all add to the same few lines, where each part of the table has
    its own entries. So they take turns among as many parts as fill half of L2.
    """
    inner = list(itertools.takewhile(lambda loop: loop.target < problem.stride, problem.loops))
    if volume(inner) < 2 * tiling.tile.height * tiling.tile.depth * tiling.tile.width:
        return 1
    if problem.target.itemsize > 2 and volume(inner) < _TERMS_FOR_WIDE_STRIPES:
        return 1
    part_bytes = problem.extent * problem.stride * problem.target.itemsize
    fitting = device.cached_bytes // 2 // part_bytes
    return max(min(volume(problem.loops[len(inner) :]), fitting, _MOST_STRIPES), 1)


def _decline_large_striped_sums(problem: Indexing, table: Operand, device: Device) -> None:
    """Decline a large sum in which each element has its own index.

    With stripes uniform indices are slower than in ATen, and without them skewed ones are.
    """
    is_large = table.span > device.cached_bytes
    if table.itemsize > 2 and all(map(is_indexed, problem.loops)) and is_large:
        raise Decline("ATen is as fast for single elements added along long rows of a large tensor")


def _may_have_hot_rows(problem: Indexing) -> bool:
    if not problem.chooses_rows:
        return False
    row, entries = problem.loops
    row_bytes = row.size * problem.target.itemsize
    if row_bytes > _WIDEST_HOT_ROW_BYTES:
        return False
    if not problem.target.dtype.is_floating_point or problem.target.itemsize > 4:
        return False
    fewest, fewest_bytes = _ENTRIES_AND_BYTES_BY_ITEMSIZE[problem.target.itemsize]
    gains_enough = entries.size >= fewest and entries.size * row_bytes >= fewest_bytes
    return (gains_enough and problem.vector() > 1) or entries.size >= _ENTRIES_FOR_HOT_ROWS


class _Replicas:
    """This is workspace for the hot rows of a problem with two loops, and the launches around its
    sum.
    """

    def __init__(self, plan: PlanBuilder, problem: Indexing, elements: int, bits: Bits) -> None:
        self._problem, self._bits = problem, bits
        self._indices = plan.allocate(
            (_BUCKETS,), torch.int64 if bits.offsets == 64 else torch.int32
        )
        self._sums = plan.allocate((elements,), problem.target.dtype)

    def hot_rows(self, arguments: Arguments) -> hot_rows.HotRows:
        indices, sums = map(arguments.pointer, (self._indices, self._sums))
        return hot_rows.HotRows(indices, sums, arguments.offset(self._problem.loops[0].size))

    def launch_find(self) -> Launch:
        arguments, entries = Arguments(self._bits, _BUCKETS, Tile(1, 1)), self._problem.loops[1]
        near, runs = entries.strides[INDEX], hot_rows.SAMPLES.value // hot_rows.NEIGHBOURS.value
        return arguments.launch(
            hot_rows.find_hot_rows,
            self.hot_rows(arguments),
            *lookups(arguments, self._problem),
            *map(arguments.offset, (near, entries.size // runs * near)),
        )

    def launch_merge(self) -> Launch:
        arguments = Arguments(self._bits, _BUCKETS, Tile(1, 1))
        table = arguments.pointer(self._problem.target), arguments.offset(self._problem.stride)
        return arguments.launch(hot_rows.merge_replicas, self.hot_rows(arguments), *table)
