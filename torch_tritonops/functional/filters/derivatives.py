"""A filter is linear in each operand, and each of its gradients is another call of the same op."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...dispatch.untraced import untraced
from ...families.conv.problem import IMAGE, OUTPUT, WEIGHT
from ..library import LIBRARY, is_recorded, is_transformed, is_unobserved
from ..tracing import is_exporting_onnx
from . import portable
from .calls import CONVOLUTION, DYNAMIC_FILTER, Call, Kind
from .ops import OPS, launch, launch_gradients


def apply(
    first: torch.Tensor, second: torch.Tensor, bias: torch.Tensor | None, call: Call
) -> torch.Tensor:
    if is_transformed(first, second):
        return untraced(_apply_transformed, first, second, bias, _Opaque(call))
    if is_unobserved(first, second, bias):
        if is_recorded(first, second, bias):
            return record(first, second, bias, call)
        return untraced(_run, first, second, bias, call)
    if is_exporting_onnx() and call.kind is CONVOLUTION:
        return portable.exported_convolution(first, second, bias, call.groups, call.geometry)
    if is_exporting_onnx():
        return portable.exported_dynamic_filter(first, second, call.geometry)
    return OPS[call.kind.name](first, second, bias, *call.fields())


def record(
    first: Any, second: Any, bias: Any, call: Call, result: torch.Tensor | None = None
) -> torch.Tensor:
    """Put a call that nothing else observes in autograd's graph. Its `result` may be known."""
    return untraced(_apply_recorded, first, second, bias, (call, result))


def _run(first: Any, second: Any, bias: Any, call: Call) -> torch.Tensor:
    result = launch(call.kind, first, second, bias, *call.fields())
    return OPS[call.kind.name](first, second, bias, *call.fields()) if result is None else result


def _backward(ctx: Any, gradient: torch.Tensor) -> Any:
    """Return the gradients. Only the two operands and the bias have gradients."""
    call, needed = ctx.call, ctx.needs_input_grad
    gradients: list[torch.Tensor | None] = [None] * len(needed)
    operands = call.by_role(*ctx.saved_tensors, gradient)
    if call.kind is CONVOLUTION and call.direction == OUTPUT and needed[1]:
        is_plain = is_unobserved(*operands) and not is_recorded(*operands)
        if is_plain and (together := launch_gradients(call, needed[:3], *operands)):
            return *together, *gradients[3:]
    roles = [role for role in (IMAGE, WEIGHT, OUTPUT) if role != call.direction]
    for at, role in enumerate(roles):
        if needed[at]:
            first, second = operands[:role] + operands[role + 1 :]
            gradients[at] = apply(first, second, None, call.for_gradient(role, operands[role]))
    if needed[2]:
        gradients[2] = gradient.sum((0, *range(2, gradient.ndim)))
    return tuple(gradients)


class _Recorded(torch.autograd.Function):
    """This records a filter for autograd.

    The op's own formula takes the host several times as long.
    """

    @staticmethod
    def forward(ctx: Any, first: Any, second: Any, bias: Any, known: tuple[Call, Any]) -> Any:
        ctx.call, result = known
        ctx.save_for_backward(first, second)
        return _run(first, second, bias, ctx.call) if result is None else result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _backward(ctx, gradient)


@dataclass(frozen=True)
class _Opaque:
    """This wraps a call, since `torch.func` would take a tuple apart."""

    call: Call


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(first: Any, second: Any, bias: Any, opaque: _Opaque) -> torch.Tensor:
        return OPS[opaque.call.kind.name](first, second, bias, *opaque.call.fields())

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.call = inputs[3].call
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _backward(ctx, gradient)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> torch.Tensor:
        (first, second), call = ctx.saved_tensors, ctx.call
        return apply(tangents[0], second, tangents[2], call) + apply(first, tangents[1], None, call)


_apply_recorded: Callable[..., torch.Tensor] = _Recorded.apply
_apply_transformed: Callable[..., torch.Tensor] = _Transformed.apply


def _save(kind: Kind, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.call = Call.of(kind, inputs[3:])
    ctx.save_for_backward(*inputs[:2])


for _kind in CONVOLUTION, DYNAMIC_FILTER:
    torch.library.register_autograd(
        OPS[_kind.name], _backward, setup_context=functools.partial(_save, _kind), lib=LIBRARY
    )
