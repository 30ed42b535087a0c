"""The right values of a result, by which a comparison judges ours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Sums in float32 of the terms that most calls have stay well within so many roundings.
_ROUNDINGS = 256


class Expected(NamedTuple):
    values: Tensor
    tolerance: Tensor | None = None  # of each element; with none the bits must be the same


def weighted_sum(op: Callable[..., Tensor], arguments: Sequence[Any]) -> Expected:
    """Return the result in float64 of an op that adds up its inputs with positive weights.

    The same op on their magnitudes bounds what rounding can do. The first input has our dtype.
    """

    def applied(change: Callable[[Tensor], Tensor]) -> Tensor:
        return op(
            *[change(x) if torch.is_tensor(x) and x.is_floating_point() else x for x in arguments]
        )

    values, magnitudes = applied(torch.Tensor.double), applied(lambda x: x.double().abs())
    info, terms = torch.finfo(arguments[0].dtype), arguments[0].numel() // values.numel()
    relative = 4 * info.eps + (_ROUNDINGS + terms) * torch.finfo(torch.float32).eps
    return Expected(values, relative * magnitudes.nan_to_num(0, 0) + info.tiny)
