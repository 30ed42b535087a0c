"""The pieces of expressions that several ops share."""

import math
from collections.abc import Sequence

import torch

from ...core.integers import INT32_MAX
from ...core.operand import Operand
from ...core.plan import Decline
from ...core.strides import c_contiguous_stride
from .kernels import arithmetic, formulas
from .kernels.statistics import MAXIMUM, SUM, Statistic
from .nodes import (
    Addend,
    Address,
    Apply,
    Axis,
    Constant,
    Dims,
    Load,
    Node,
    Pad,
    Position,
    Reduce,
    RowIndex,
    Store,
    fastest_dims,
    first_along,
)

# The registers can hold no longer ones, whatever the tile.
_LONGEST_WHOLE_ROW, _LONGEST_WHOLE_COLUMN = 2**14, 2**10
_SHORTEST_APART = 32  # for a shorter row, its totals would add much to what is read
_LONGEST_CACHED_ROW = 2**18  # a longer one is reduced by a kernel that loads nothing else


def integer(value: int) -> Constant:
    return Constant(value, torch.int32 if abs(value) <= INT32_MAX else torch.int64)


def widened(operand: Operand | None, absent: float = 0.0) -> Node:
    """Return an operand's elements in float32, or a constant for one that the call lacks."""
    if not operand:
        return Constant(absent, is_compiled_in=True)
    is_narrow = operand.itemsize < 4
    return Apply(arithmetic.widened, [Load(operand)]) if is_narrow else Load(operand)


def joined(inputs: Sequence[Operand], dim: int, dtype: torch.dtype) -> Node:
    """Return the concatenation of the inputs along a dim."""
    value, start = None, 0
    for each in inputs:
        load = Load(each, {dim: (start, each.sizes[dim])} if len(inputs) > 1 else {})
        own = load if each.dtype is dtype else load.to(dtype)
        value, start = Pad([own, value], load) if value else own, start + each.sizes[dim]
    assert value
    return value


def stores_of(*pairs: tuple[Operand | None, Node]) -> list[Store]:
    """Return a store for each result that the call wants."""
    return [Store(operand, value) for operand, value in pairs if operand]


def total_of(terms: Node, axis: Axis, statistic: Statistic = SUM) -> Node:
    return Reduce(statistic, [terms], axis).totals[0]


def length_of(axis: Axis) -> int:
    return math.prod([axis.like.sizes[dim] for dim in axis.dims])


def axis_for(result: Operand, sources: Sequence[Operand], dims: Dims, run: int = 0) -> Axis:
    """Return the axis of an op that reduces its sources, and then needs them for a large result.

    One kernel may do it all if the rows are short, and that follows the result, since scattered
    stores cost more than scattered loads. Otherwise the reduction follows the first source. So it
    does if the two run along different dims that are both kept, which no tile of rows can serve.
    """
    sizes, own = result.sizes, Axis(result, dims)
    longest, length = _LONGEST_WHOLE_ROW if own.is_inner else _LONGEST_WHOLE_COLUMN, length_of(own)
    fastest = set(fastest_dims(sizes, [result, sources[0]]))
    is_scattered = len(fastest.difference(dims)) > 1 and length >= _SHORTEST_APART
    like = result if length <= longest and not is_scattered else sources[0]
    is_crossed = len({dim in dims for dim in fastest_dims(sizes, [like, *sources])}) > 1
    return Axis(like, dims, len(sources), is_crossed, run * (length <= _LONGEST_CACHED_ROW))


def index_along(x: Operand, dims: Dims) -> Position:
    """Return each element's index among those along these dims, of which the last is fastest."""
    sizes = tuple([size if dim in dims else 1 for dim, size in enumerate(x.sizes)])
    return Position(Operand(sizes, c_contiguous_stride(sizes), torch.int32))


def place_of_extremum(x: Operand, axis: Axis, is_least: bool, last_nan: bool = False) -> Node:
    """Return the index of the first extremum along the axis. A NaN is beyond every number."""
    if length_of(axis) > INT32_MAX or x.dtype is torch.int64:
        raise Decline("a value and its index do not fit 64 bits")
    index = index_along(x, axis.dims)
    values = widened(x) if x.dtype.is_floating_point else Load(x).to(torch.int32)
    flags = integer(-is_least), Constant(-last_nan, torch.int32, is_compiled_in=True)
    # One bit tells the last NaN from the first. A rank of 64 bits takes twice the instructions.
    is_short = length_of(axis) <= 2 ** (formulas.SPARE_BITS.value - 1)
    if is_short and x.dtype in (torch.float16, torch.bfloat16):
        ranks = Apply(formulas.ranked_in_a_word, (values, index, *flags), torch.int32)
    else:
        ranks = Apply(formulas.ranked, (values, index, *flags), torch.int64)
    return Apply(formulas.index_of_rank, [total_of(ranks, axis, MAXIMUM)], torch.int64)


def element_at(x: Operand, dims: Dims, index: Node, stride: int) -> Node:
    """Return the element of each row that lies `index` strides from its start, or 0 for -1."""
    start = Position(first_along(x, dims)._replace(dtype=torch.int32))
    return Apply(formulas.looked_up, (Address(x), start, index, integer(stride)), x.dtype)


def chosen_rows(table: Operand, rows: RowIndex) -> Node:
    """Return the elements of the rows that an index chooses."""
    return Apply(formulas.if_in_bounds, _with_bounds(Load(table, rows=rows), rows), table.dtype)


def zero_where_equal(value: Node, index: Node, number: int) -> Node:
    differs = Apply(arithmetic.ne, (index, Constant(number, torch.int64)), torch.bool)
    zero = Constant(0, is_compiled_in=True).to(value.dtype)
    return Apply(arithmetic.where, (differs, value, zero), value.dtype)


def added_to_rows(table: Operand, rows: RowIndex, terms: Node) -> Store:
    addend = Addend(formulas.if_in_bounds, _with_bounds(terms, rows), table.dtype, rows)
    return Store(table, addend)


def _with_bounds(value: Node, rows: RowIndex) -> list[Node]:
    bounds = -rows.extent * rows.wraps, rows.extent
    return [value, rows.indices, *[Constant(each, torch.int64) for each in bounds]]
