"""What describes an op, and what its `lower` function is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..layout import VECTOR_BYTES, Layout
from ..plans.plan import Plan


class Operand(NamedTuple):
    """All that a plan may depend on in a tensor."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    misalignment: int  # its address, modulo the widest access
    lazy: bool  # its memory does not hold its values: it is negated, conjugated or absent

    @property
    def layout(self) -> Layout:
        alignment = math.gcd(self.misalignment, VECTOR_BYTES)
        return Layout(tuple(self.sizes), self.strides, self.dtype.itemsize, alignment)


@dataclass(frozen=True, eq=False)
class Op:
    """`lower` takes a `Request`, an `Operand` for each tensor, and then ATen's other arguments.

    It returns a plan, or raises `Decline` for anything invalid, so that ATen raises its own error.
    The output has the first tensor's dtype and device.
    """

    name: str
    overloads: tuple[str, ...]
    dtypes: tuple[torch.dtype, ...]
    lower: Callable[..., Plan]
    reached_by: tuple[str, ...]  # what users write, for the docs
