"""Ops that are one strided copy."""

import torch

from ..plans.copy import plan_copy
from ..plans.plan import Plan, Request
from .dtypes import COMMON, FLOAT8
from .record import Op, Operand, wrapped_dim

# Those that ATen can copy with any strides. It stores a few more, such as the sub-byte integers.
_COPIED_DTYPES = (
    *COMMON,
    *FLOAT8,
    *(torch.float8_e8m0fnu, torch.complex32, torch.uint16, torch.uint32, torch.uint64),
)


def _lower_unsqueeze_copy(request: Request, tensor: Operand, dim: int) -> Plan:
    dim = wrapped_dim(dim, len(tensor.layout.sizes) + 1)
    return plan_copy(tensor.layout.unsqueezed(dim), request)


UNSQUEEZE_COPY = Op(
    name="unsqueeze_copy",
    overloads=("unsqueeze_copy", "unsqueeze_copy.out"),
    dtypes=_COPIED_DTYPES,
    lower=_lower_unsqueeze_copy,
    reached_by=("`torch.unsqueeze_copy`",),
    example=lambda x: torch.unsqueeze_copy(x, 1),
)
