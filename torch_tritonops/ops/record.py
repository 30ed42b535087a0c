"""What describes an op, and what its `lower` function is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..layout import VECTOR_BYTES, Layout
from ..plans.plan import Plan


class Operand(NamedTuple):
    """All that a plan may depend on in a tensor."""

    layout: Layout
    dtype: torch.dtype
    device: torch.device
    lazy: bool  # its memory does not hold its values: it is negated, conjugated or absent

    @classmethod
    def of(
        cls,
        sizes: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        misalignment: int,  # its address, modulo the widest access
        lazy: bool,
    ) -> "Operand":
        alignment = math.gcd(misalignment, VECTOR_BYTES)
        return cls(Layout(tuple(sizes), strides, dtype.itemsize, alignment), dtype, device, lazy)


@dataclass(frozen=True, eq=False)
class Op:
    """`lower` takes a `Request` and then ATen's arguments but `out`, each tensor as an `Operand`.

    It returns a plan, or raises `Decline` for anything invalid, so that ATen raises its own error.
    The output has the first tensor's dtype and device.
    """

    name: str
    overloads: tuple[str, ...]
    dtypes: tuple[torch.dtype, ...]
    lower: Callable[..., Plan]
    reached_by: tuple[str, ...]  # what users write, for the docs
    example: tuple[Any, ...]  # a small input's shape and the other arguments, for `doctor`
    adds: bool = False  # its results are sums, and so depend on an order
