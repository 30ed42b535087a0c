"""The right values of a result, by which a comparison judges ours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

FLOAT32_EPS = torch.finfo(torch.float32).eps
_IN_FLOAT64 = {"dtype": None, "half_to_float": False, "input_dtype": torch.float64}

# Sums in float32 of the terms that most calls have stay well within so many roundings.
_ROUNDINGS = 256


class Expected(NamedTuple):
    values: Tensor
    tolerance: Tensor | None = None  # of each element; with none the bits must be the same


def in_float64(overload: str, *arguments: Any) -> list[Tensor | None]:
    """Return an op's results in float64, and then any running statistics as it leaves them."""
    doubled = [
        x.double() if isinstance(x, Tensor) and x.is_floating_point() else x for x in arguments
    ]
    name, _, form = overload.partition(".")
    op = getattr(getattr(torch.ops.aten, name), form or "default")
    named = {each.name: value for each, value in zip(op._schema.arguments, doubled, strict=True)}
    named.update({key: value for key, value in _IN_FLOAT64.items() if key in named})
    if name == "_fused_rms_norm" and named["eps"] is None:
        named["eps"] = FLOAT32_EPS
    results = tree_leaves(op(**named))
    is_updating = "running_mean" in named and not name.endswith("backward")
    return [*results, named["running_mean"], named["running_var"]] if is_updating else results


def of_a_mean(result: Tensor, terms: Tensor, *rest: Any) -> Tensor:
    """Return a mean's tolerance, which is a few roundings of a typical term."""
    return 4 * FLOAT32_EPS * terms.double().square().mean().sqrt()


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
    relative = 4 * info.eps + (_ROUNDINGS + terms) * FLOAT32_EPS
    return Expected(values, relative * magnitudes.nan_to_num(0, 0) + info.tiny)
