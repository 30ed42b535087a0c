"""Concatenation."""

import functools
import math
from collections.abc import Sequence

import torch

from ..layout import VECTOR_BYTES, Layout
from ..plans.cat import Piece, launch_cat
from ..plans.plan import Decline, Destination, Plan, Request
from ..plans.rearrangement import Buffer
from ..shapes import c_contiguous_stride, ordered_stride, stride_order
from .dtypes import COMMON, FLOAT8, element_name
from .record import Op, Operand, wrapped_dim
from .strides import suggested_strides

MANY = "ATen is as fast for more than 16 inputs"
LAID_OUT_ALIKE = "ATen is as fast for inputs in the output's layout"

_DTYPES = *COMMON, *FLOAT8


def _lower_cat(request: Request, tensors: Sequence[Operand], dim: int) -> Plan:
    if len(tensors) > 16 and not request.force:
        raise Decline(MANY)
    # An empty vector matches any shape, though it has a say in the dtype and the memory format.
    layouts = [tensor.layout for tensor in tensors if tensor.layout.sizes != (0,)]
    if not layouts:
        raise Decline("every input is an empty vector")
    dim = wrapped_dim(dim, len(layouts[0].sizes))
    sizes = _joined_sizes(layouts, dim)
    like = _promoted(tensors)
    dtype = tensors[like].dtype
    if request.destination is Destination.NEW:
        strides = suggested_strides(sizes, [tensor.layout for tensor in tensors])
    elif like == 0:
        strides = c_contiguous_stride(sizes)
    else:
        raise Decline("out has another dtype or device")

    output = Layout(sizes, strides, dtype.itemsize, request.output_alignment)
    casts = any(tensor.dtype != dtype for tensor in tensors)
    if not request.force and not casts and _is_fast_in_aten(layouts, output, dim):
        raise Decline(LAID_OUT_ALIKE)
    pieces = [
        Piece(layout, Buffer.of(slot, layout, element_name(own, dtype) if casts else ""))
        for slot, (layout, own, _, _) in enumerate(tensors)
        if 0 not in layout.sizes
    ]
    element = element_name(dtype, dtype) if casts else ""
    launches = launch_cat(pieces, dim, output, len(tensors), element, request)
    return Plan(sizes, strides, launches, like=like)


def _joined_sizes(layouts: Sequence[Layout], dim: int) -> tuple[int, ...]:
    first = layouts[0].sizes
    before, after = first[:dim], first[dim + 1 :]
    for sizes, *_ in layouts:
        if len(sizes) != len(first) or sizes[:dim] != before or sizes[dim + 1 :] != after:
            raise Decline("the inputs' shapes do not match")
    return *before, sum([layout.sizes[dim] for layout in layouts]), *after


def _promoted(tensors: Sequence[Operand]) -> int:
    """The first input that has the result's dtype."""
    dtypes = [tensor.dtype for tensor in tensors]
    if len(set(dtypes)) > 1:
        for dtype in dtypes:
            element_name(dtype, torch.float32)  # ATen cannot promote some others
    dtype = functools.reduce(torch.promote_types, dict.fromkeys(dtypes))
    if dtype not in dtypes:
        raise Decline("no input has the promoted dtype")
    return dtypes.index(dtype)


def _is_fast_in_aten(layouts: Sequence[Layout], output: Layout, dim: int) -> bool:
    """It is slow for inputs in another layout than the output's, and for a long interleaving."""
    order = stride_order(output.strides)
    if any(
        each.steps != each._replace(strides=ordered_stride(each.sizes, order)).steps
        for each in layouts
    ):
        return False
    if len(layouts) == 1:
        return True
    if len(output.sizes) > 4:  # it copies one by one, and by memcpy along the slowest dim
        return output.sizes[dim] * output.strides[dim] == math.prod(output.sizes)
    interleaves = output.strides[dim] == 1 and output.sizes[dim] == len(layouts) in (2, 4)
    in_vectors = all(math.gcd(each.span, each.alignment) == VECTOR_BYTES for each in layouts)
    return not (interleaves and in_vectors and output.itemsize <= 4 and output.span >= 2**22)


CAT = Op(
    name="cat",
    overloads=("cat", "cat.out"),
    dtypes=_DTYPES,
    lower=_lower_cat,
    reached_by=("`torch.cat`", "`torch.stack`", "the backward of `unbind` and `split`"),
    example=lambda x: torch.cat([x, x[:, ::2]], 1),
    patient=True,
)
