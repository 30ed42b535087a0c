"""What the family's ops ask of their tensors, and the views that its problems take of them."""

import math
from collections.abc import Sequence

import torch

from ....core.operand import Operand
from ....core.plan import Decline


def saved_view(x: Operand | None, sizes: tuple[int, ...], dtype: torch.dtype) -> Operand:
    """Return a saved statistic with these sizes.

    ATen reads a saved statistic as plain memory, whatever its shape.
    """
    if not x or x.dtype is not dtype or not x.is_contiguous:
        raise Decline("a saved statistic is not as the forward op leaves it")
    if math.prod(x.sizes) != math.prod(sizes):
        raise Decline("a saved statistic has the wrong shape")
    return x.dense_view(sizes)


def placed(x: Operand | None, first: int, rank: int) -> Operand | None:
    """Return the tensor with `rank` dims, of which its own start at `first`."""
    if not x:
        return None
    after = rank - first - len(x.sizes)
    return x.view((*[1] * first, *x.sizes, *[1] * after), (*[0] * first, *x.strides, *[0] * after))


def require_gradients(wanted: Sequence[bool], *parameters: Operand | None) -> None:
    """Decline unless the wanted gradients can be had.

    The first is the input's, and the others are the parameters'.
    """
    if not any(wanted):
        raise Decline("no gradient is wanted")
    if any(is_wanted and not x for is_wanted, x in zip(wanted[1:], parameters, strict=True)):
        raise Decline("the gradient of an absent parameter is wanted")
