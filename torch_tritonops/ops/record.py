"""What describes an op, and what its `lower` function is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..layout import VECTOR_BYTES, Layout
from ..plans.plan import Decline, Plan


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


def wrapped_dim(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise Decline("the dim is out of range")
    return dim % rank


EXAMPLE_SHAPE = 2, 27, 20


def example_index(like: torch.Tensor, *indices: int) -> torch.Tensor:
    return torch.tensor(indices, device=like.device)


@dataclass(frozen=True, eq=False)
class Op:
    """`lower` takes a `Request` and then ATen's arguments but `out`, each tensor as an `Operand`.

    It returns a plan, or raises `Decline` for anything invalid, so that ATen raises its own error.
    Arguments that a caller left out have their defaults. The output has the first tensor's device,
    and its dtype unless the plan names another's.
    """

    name: str
    overloads: tuple[str, ...]
    dtypes: tuple[torch.dtype, ...]
    lower: Callable[..., Plan]
    reached_by: tuple[str, ...]  # what users write, for the docs
    example: Callable[[torch.Tensor], torch.Tensor]  # for `doctor`, on a tensor of `EXAMPLE_SHAPE`
    leeway: Callable[..., torch.Tensor] | None = None  # for `--verify`, if it may not match exactly
    patient: bool = False  # the gate plans a small call only once it has come back often
    needs_gate: bool = False
