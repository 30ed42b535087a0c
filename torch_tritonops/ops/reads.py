"""Ops that read a tensor by an index."""

from collections.abc import Sequence

from ..plans.gather import launch_gather
from ..plans.indexing import Slots
from ..plans.plan import Destination, Plan, Request
from ..shapes import c_contiguous_stride
from .dtypes import COMMON, FLOAT8
from .indexed import Selection, by_element, by_slice, by_subscript, with_a_dim
from .record import Op, Operand, example_index
from .strides import subscript_strides

_SLOTS = Slots(source=0, indices=1, target=2, scratch=3)


def _lower_gather(request: Request, table: Operand, dim: int, index: Operand, _: bool) -> Plan:
    sizes = index.layout.sizes
    return _read(request, table, by_element(table, dim, index), sizes, c_contiguous_stride(sizes))


def _lower_index_select(request: Request, table: Operand, dim: int, index: Operand) -> Plan:
    selection = by_slice(table, dim, index)
    sizes = table.layout.sizes and selection.sizes
    return _read(request, table, selection, sizes, c_contiguous_stride(sizes))


def _lower_index(request: Request, table: Operand, indices: Sequence[Operand | None]) -> Plan:
    selection = by_subscript(table, indices)
    if request.destination is Destination.OUT:
        strides = c_contiguous_stride(selection.sizes)
    else:
        strides = subscript_strides(table.layout, selection)
    return _read(request, table, selection, selection.sizes, strides, wraps=True)


def _read(
    request: Request,
    table: Operand,
    selection: Selection,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    wraps: bool = False,
) -> Plan:
    if 0 in sizes:
        return Plan(sizes, strides, ())
    layout = with_a_dim(table.layout)
    sides = selection.fixed_strides(layout.strides), strides or (0,)
    alignment = min(layout.alignment, request.output_alignment)
    indexing = selection.indexing(layout, sides, alignment, _SLOTS, wraps)
    return Plan(sizes, strides, (launch_gather(indexing, request),))


GATHER = Op(
    name="gather",
    overloads=("gather", "gather.out"),
    dtypes=COMMON,
    lower=_lower_gather,
    reached_by=("`torch.gather`", "`torch.take_along_dim`", "the backward of scatter"),
    example=lambda x: x.gather(2, x.argsort(2)),
)

INDEX_SELECT = Op(
    name="index_select",
    overloads=("index_select", "index_select.out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index_select,
    reached_by=("`torch.index_select`", "`nn.Embedding`", "the backward of `index_add`"),
    example=lambda x: x.index_select(1, example_index(x, 2, 0, 2)),
)

INDEX = Op(
    name="index",
    overloads=("index.Tensor", "index.Tensor_out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_index,
    reached_by=("`x[ids]`", "`x[:, ids]`"),
    example=lambda x: x[:, example_index(x, -1, 0)],
)
