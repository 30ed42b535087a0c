"""What ops of any family ask of their tensors."""

from collections.abc import Sequence

import torch

from .operand import Operand
from .plan import Decline


def require_elements(x: Operand) -> None:
    if 0 in x.sizes:
        raise Decline("ATen is as fast for an empty tensor")


def require_like(x: Operand, sizes: Sequence[int], dtype: torch.dtype, name: str) -> None:
    if x.sizes != tuple(sizes):
        raise Decline(f"the {name} has the wrong shape")
    if x.dtype is not dtype:
        raise Decline(f"the {name} has another dtype")
