"""What describes an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch

from .expected import Expected
from .plan import Decline, Results

EXAMPLE_SHAPE = 2, 27, 20

EVERY_PLAN = 2**31
"""As `free_plans`: no call waits to be planned."""

Mode = Literal["default", "max"]
MODES: tuple[Mode, ...] = get_args(Mode)
"""Each takes the ops of those before it."""


@dataclass(frozen=True, eq=False)
class Function:
    """`lower` takes a `PlanBuilder` and then the call's arguments, each tensor as an `Operand`.

    It adds steps to the builder and returns the results, which have the first tensor's device. It
    raises `Decline` for anything invalid, so that the fallback raises its own error.
    """

    name: str
    lower: Callable[..., Results]


@dataclass(frozen=True, eq=False)
class Op(Function):
    """This is an ATen op. `lower` gets every argument but `out`, with any defaults filled in."""

    overloads: tuple[str, ...]
    dtypes: tuple[torch.dtype, ...]  # of the first tensor, or in which an elementwise op computes
    reached_by: tuple[str, ...]  # what users write, for the docs
    example: Callable[[torch.Tensor], object]  # for `doctor`, on a tensor of `EXAMPLE_SHAPE`
    scalars: tuple[str, ...] = ()  # what `lower` gets as a `Scalar` if it is on the host, by name
    tolerance: Callable[..., torch.Tensor | None] | None = None  # if bits may differ
    free_plans: int = 8  # for each class of shapes, before small calls must recur to be planned
    delegate: str | None = None  # an op that ATen's kernel may call to do this one's work
    exact: Callable[..., Sequence[torch.Tensor | None]] | None = None  # its results in float64
    # The right results of the calls that `lower` corrects, by other PyTorch ops than ATen's kernel.
    reference: Callable[..., Sequence[Expected | None]] | None = None
    fewest_corrected: int = 0  # elements of the first tensor; Python need not plan a smaller call
    needs_gate: bool = False
    needs_gpu: bool = False  # on the CPU ATen has no such results, so the interpreter leaves it
    mode: Mode = "default"  # the first that takes it unasked; in "max" its bits may not be ATen's
    takes_host_tensors: bool = False  # so `lower` gives all but the first to `on_device`
    follows_cudnn: bool = False  # so its plans may depend on the flags of `torch.backends.cudnn`
    fuses: bool = False  # its `lower` plans one expression, so its calls may be held back
    is_exact_if_held: bool = False  # so it may be held although it would run natively alone
    is_elementwise: bool = False  # so its dense calls are passed on without a key


def wrapped_dim(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise Decline("the dim is out of range")
    return dim % rank
