"""The elementwise ops. Each is its overloads, its dtypes, and a way to an `Expression`."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...core.dtypes import INTEGERS
from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.record import Mode, Op
from . import expressions
from .expression import Expression
from .expressions import plain
from .kernels import activations, arithmetic
from .plan import plan_elementwise

_FLOATS = torch.float16, torch.bfloat16, torch.float32
_NUMBERS = *_FLOATS, *INTEGERS
_ALL = *_NUMBERS, torch.bool

# ATen's roundings change between releases. These are the ones whose kernels ours were matched to.
_MODE: Mode = "default" if torch.__version__ < "2.15.0.dev0" else "max"

# An overload of each form, with {} for the op's name.
_UNARY = "{} {}_ {}.out"
_BINARY = "{}.Tensor {}_.Tensor {}.out"
_BACKWARD = "{} {}.grad_input"
_LIMITED = f"{_UNARY} {{}}.Tensor {{}}_.Tensor {{}}.Tensor_out"
_COMPARED = "{}.Tensor {}_.Tensor {}.Tensor_out {}.Scalar {}_.Scalar {}.Scalar_out"
_FILLED = "{}.Scalar {}_.Scalar {}.Tensor {}_.Tensor"
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _op(
    name: str,
    overloads: str,
    dtypes: tuple[torch.dtype, ...],
    describe: Callable[..., Expression],
    reached_by: str,
    example: Callable[[torch.Tensor], object],
    scalars: str = "",
    delegate: str | None = None,
) -> Op:
    """`dtypes` are those in which it computes. `describe` gets ATen's arguments."""
    return Op(
        name=name,
        lower=functools.partial(_lower, describe, dtypes),
        overloads=tuple(overloads.replace("{}", name).split()),
        dtypes=dtypes,
        reached_by=(reached_by,),
        example=example,
        scalars=tuple(scalars.split()),
        free_plans=0,
        delegate=delegate,
        needs_gate=True,  # most calls are dense, and Python would add microseconds to each
        mode=_MODE,
        is_elementwise=True,
    )


def _lower(
    describe: Callable[..., Expression],
    dtypes: tuple[torch.dtype, ...],
    plan: PlanBuilder,
    *arguments: Any,
) -> Operand:
    for each in arguments:
        if isinstance(each, Operand) and each.dtype not in _ALL:
            raise Decline(f"{each.dtype} is not supported")
    expression = describe(*arguments)
    if expression.dtype not in dtypes:
        raise Decline(f"{expression.dtype} is not supported")
    return plan_elementwise(plan, expression, arguments[0] if plan.in_place else None)


def _unary(name: str, dtypes: tuple[torch.dtype, ...], function: Any, reached_by: str) -> Op:
    return _op(name, _UNARY, dtypes, partial(plain, function), reached_by, _on(name, 1))


def _backward(name: str, describe: Callable[..., Expression]) -> Op:
    overload = f"{name}_backward"
    return _op(
        overload, _BACKWARD, _FLOATS, describe, f"the backward of `{name}`", _on(overload, 2)
    )


def _test(name: str, overloads: str, reached_by: str, tensors: int = 2) -> Op:
    describe = partial(expressions.test, getattr(arithmetic, name))
    scalars = "self other" * (tensors == 2)
    return _op(name, overloads, _ALL, describe, reached_by, _on(name, tensors), scalars)


def _extremum(name: str) -> Op:
    describe = partial(expressions.extremum, getattr(arithmetic, name))
    return _op(name, "{} {}.out", _ALL, describe, f"`torch.{name}`", _on(name, 2), "other")


def _on(name: str, tensors: int, *numbers: float) -> Callable[[torch.Tensor], object]:
    """An example, on matrices of which the first is transposed."""

    def example(x: torch.Tensor) -> object:
        matrices = x[0, :20].T, x[0, 7:], x[1, 7:]
        return getattr(torch.ops.aten, name)(*matrices[:tensors], *numbers)

    return example


ELEMENTWISE = (
    _op("add", _BINARY, _ALL, expressions.add, "`x + y`", _on("add", 2), "self other alpha"),
    _op("sub", _BINARY, _NUMBERS, expressions.sub, "`x - y`", _on("sub", 2), "self other alpha"),
    _op("mul", _BINARY, _ALL, expressions.mul, "`x * y`", _on("mul", 2), "self other"),
    _op("div", _BINARY, _FLOATS, expressions.div, "`x / y`", _on("div", 2), "self other"),
    _unary("neg", _NUMBERS, arithmetic.neg, "`-x`"),
    _unary("abs", _NUMBERS, arithmetic.absolute, "`abs(x)`"),
    _op(
        "addcmul",
        _UNARY,
        _NUMBERS,
        expressions.addcmul,
        "`torch.addcmul`",
        _on("addcmul", 3),
        "value",
    ),
    _op(
        "where",
        "{}.self {}.self_out",
        _ALL,
        expressions.where,
        "`torch.where`",
        lambda x: x.where(x[0] > 0, x[1]),
        "self other",
    ),
    _op(
        "masked_fill",
        _FILLED,
        _ALL,
        expressions.masked_fill,
        "`masked_fill`",
        lambda x: x.masked_fill(x[0] > 0, 2),
        "value",
    ),
    _op(
        "clamp", _LIMITED, _NUMBERS, expressions.clamp, "`torch.clamp`", _on("clamp", 3), "min max"
    ),
    _op(
        "clamp_min",
        _LIMITED,
        _NUMBERS,
        expressions.clamp,
        "`torch.clamp_min`",
        _on("clamp_min", 2),
        "min",
    ),
    _op(
        "clamp_max",
        _LIMITED,
        _NUMBERS,
        expressions.clamp_max,
        "`torch.clamp_max`",
        _on("clamp_max", 2),
        "max",
    ),
    *map(_extremum, ("maximum", "minimum")),
    *(_test(name, _COMPARED, f"`x {sign} y`") for name, sign in _SIGNS.items()),
    _test("logical_and", _UNARY, "`torch.logical_and`"),
    _test("logical_or", _UNARY, "`torch.logical_or`"),
    _test("logical_not", _UNARY, "`torch.logical_not`", tensors=1),
    _op(
        "relu",
        "{} {}_",
        _NUMBERS,
        expressions.relu,
        "`F.relu`",
        _on("relu", 1),
        delegate="clamp_min",
    ),
    _op(
        "threshold_backward",
        _BACKWARD,
        _NUMBERS,
        expressions.threshold_backward,
        "the backward of `relu`",
        _on("threshold_backward", 2, 0),
        "threshold",
    ),
    _unary("silu", _FLOATS, activations.silu, "`F.silu`"),
    _backward("silu", partial(plain, activations.silu_backward)),
    _op(
        "gelu",
        _UNARY,
        _FLOATS,
        partial(expressions.gelu, activations.gelu, activations.gelu_tanh),
        "`F.gelu`",
        _on("gelu", 1),
    ),
    _backward(
        "gelu", partial(expressions.gelu, activations.gelu_backward, activations.gelu_tanh_backward)
    ),
    _unary("sigmoid", _FLOATS, activations.sigmoid, "`torch.sigmoid`"),
    _backward("sigmoid", partial(plain, activations.sigmoid_backward)),
    _unary("tanh", _FLOATS, activations.tanh, "`torch.tanh`"),
    _backward("tanh", partial(plain, activations.tanh_backward)),
)
