"""Ops that are one strided copy."""

import math

import torch

from ..layout import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ..plans.copy import launch_copy, plan_copy
from ..plans.plan import Decline, Plan, Request
from ..plans.rearrangement import Buffer, Rearrangement, loops_over
from ..shapes import broadcastable_to, broadcasted_stride
from .dtypes import COPIED, element_name
from .record import Op, Operand, wrapped_dim

DENSE = "ATen is as fast for a dense copy"

# ATen's other casts look up both dtypes for each element, and reach half the limit even when dense.
_VECTORISED_CASTS = (torch.float32, torch.float16), (torch.float32, torch.bfloat16)
# Even those gain from our order of tiles, once both tensors no longer fit in L2.
_CACHED_BYTES = 40 * 2**20


def _lower_copy(request: Request, target: Operand, source: Operand, _non_blocking: bool) -> Plan:
    sizes, strides, *_ = target.layout
    if not broadcastable_to(source.layout.sizes, sizes):
        raise Decline("the source does not broadcast to the destination")
    dtypes, casts = (target.dtype, source.dtype), target.dtype != source.dtype
    stored, loaded = [element_name(each, target.dtype) if casts else "" for each in dtypes]
    if not target.layout.is_injective:
        raise Decline("the destination may overlap itself")
    if 0 in sizes:
        return Plan(sizes, strides, ())
    steps = broadcasted_stride(source.layout.sizes, source.layout.strides, sizes)
    is_dense = source.layout._replace(sizes=sizes, strides=steps).steps == target.layout.steps
    is_dense = is_dense and target.layout.is_dense
    if is_dense and not request.force and _is_fast_when_dense(target, source):
        raise Decline(DENSE)
    run = target.layout.run
    if run < min(4 * LINE_BYTES, target.layout.span) and run % SECTOR_BYTES and not request.force:
        raise Decline("ATen is as fast where the destination has gaps inside its sectors")
    buffers = Buffer.of(0, target.layout, stored), Buffer.of(1, source.layout, loaded)
    problem = Rearrangement("copy", loops_over(sizes, (strides, steps)), buffers)
    return Plan(sizes, strides, (launch_copy(problem, request),))


def _is_fast_when_dense(target: Operand, source: Operand) -> bool:
    if (source.dtype, target.dtype) not in _VECTORISED_CASTS:
        return source.dtype == target.dtype
    stored, loaded = target.layout, source.layout
    in_vectors = math.gcd(loaded.span, loaded.alignment, 2 * stored.alignment) == VECTOR_BYTES
    return not in_vectors or loaded.span + stored.span <= _CACHED_BYTES


def _lower_unsqueeze_copy(request: Request, tensor: Operand, dim: int) -> Plan:
    dim = wrapped_dim(dim, len(tensor.layout.sizes) + 1)
    return plan_copy(tensor.layout.unsqueezed(dim), request)


COPY = Op(
    name="copy_",
    overloads=("copy_",),
    dtypes=COPIED,
    lower=_lower_copy,
    reached_by=("`contiguous`", "`reshape`", "`clone`", "`to`", "`x[a:b] = y`", "`*_copy`"),
    example=lambda x: x.mT.contiguous(),
    patient=True,
    # Python gets the wrapped number in `x + 2` as a plain scalar, which ATen's kernel refuses.
    needs_gate=True,
)

UNSQUEEZE_COPY = Op(
    name="unsqueeze_copy",
    overloads=("unsqueeze_copy", "unsqueeze_copy.out"),
    dtypes=COPIED,
    lower=_lower_unsqueeze_copy,
    reached_by=("`torch.unsqueeze_copy`",),
    example=lambda x: torch.unsqueeze_copy(x, 1),
)
