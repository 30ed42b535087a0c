"""The dtype in which ATen computes an op of several tensors and numbers."""

import functools

import torch

from ....core.operand import Operand
from ....core.plan import Decline, Scalar

DEFAULT_DTYPE = "the result would have the default dtype"


def common_dtype(*values: Operand | Scalar) -> torch.dtype:
    """Return the dtype in which ATen computes.

    Tensors with dims decide. Those without, and then numbers, can only raise the category: from
    bool to integer, or from either to float.
    """
    tensors = [each for each in values if isinstance(each, Operand)]
    scalars = [each for each in values if isinstance(each, Scalar)]
    with_dims = [each.dtype for each in tensors if each.sizes]
    without = [each.dtype for each in values if each.dtype]
    dtype = _promoted(with_dims or without)
    if not dtype.is_floating_point:
        lesser = _promoted([dtype, *without])
        dtype = lesser if dtype is torch.bool or lesser.is_floating_point else dtype
    kinds = {each.kind for each in scalars if each.dtype is None}
    if complex in kinds or any(each.is_complex for each in without):
        raise Decline("a number is complex")
    if float in kinds and not dtype.is_floating_point:
        raise Decline(DEFAULT_DTYPE)
    return torch.int64 if int in kinds and dtype is torch.bool else dtype


def _promoted(dtypes: list[torch.dtype]) -> torch.dtype:
    return functools.reduce(torch.promote_types, dtypes, torch.bool)
