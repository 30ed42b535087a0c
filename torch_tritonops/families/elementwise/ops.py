"""The elementwise ops. Each is its overloads, its dtypes, and a rule that gives an `Expression`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...core.dtypes import INTEGERS
from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.record import Op
from . import rules
from .expression import Expression
from .kernels import activations, arithmetic
from .plan import plan_elementwise

Rule = Callable[..., Expression]
DTypes = tuple[torch.dtype, ...]

_FLOATS = torch.float16, torch.bfloat16, torch.float32
_NUMBERS = *_FLOATS, *INTEGERS
_ALL = *_NUMBERS, torch.bool

# Overloads, with {} for the op's name.
_PLAIN = "{} {}_ {}.out"
_BINARY = "{}.Tensor {}_.Tensor {}.out"
_BACKWARD = "{} {}.grad_input"
_CLAMPS = "{} {}_ {}.out {}.Tensor {}_.Tensor {}.Tensor_out"
_COMPARISONS = "{}.Tensor {}_.Tensor {}.Tensor_out {}.Scalar {}_.Scalar {}.Scalar_out"
_FILLS = "{}.Scalar {}_.Scalar {}.Tensor {}_.Tensor"

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _op(name: str, forms: str, dtypes: DTypes, rule: Rule, scalars: str = "", **more: Any) -> Op:
    """`dtypes` are those in which it computes. `rule` gets ATen's arguments."""
    overloads = tuple(forms.replace("{}", name).split())
    return Op(
        name=name,
        lower=partial(_lower, rule, dtypes),
        overloads=overloads,
        dtypes=dtypes,
        reached_by=(_reached_by(name),),
        example=partial(_example, overloads[0]),
        scalars=tuple(scalars.split()),
        free_plans=0,
        needs_gate=True,  # most calls are dense, and Python would add microseconds to each
        is_elementwise=True,
        **more,
    )


def _lower(rule: Rule, dtypes: DTypes, plan: PlanBuilder, *arguments: Any) -> Operand:
    for each in arguments:
        if isinstance(each, Operand) and each.dtype not in _ALL:
            raise Decline(f"{each.dtype} is not supported")
    expression = rule(*arguments)
    if expression.dtype not in dtypes:
        raise Decline(f"{expression.dtype} is not supported")
    return plan_elementwise(plan, expression, arguments[0] if plan.in_place else None)


def _reached_by(name: str) -> str:
    if name.endswith("_backward"):
        return f"the backward of `{name.removesuffix('_backward').replace('threshold', 'relu')}`"
    if name in _SIGNS:
        return f"`x {_SIGNS[name]} y`"
    return f"`torch.{name}`" if hasattr(torch, name) else f"`F.{name}`"


def _example(overload: str, x: torch.Tensor) -> object:
    """On matrices of which the first is transposed."""
    name, _, form = overload.partition(".")
    function = getattr(getattr(torch.ops.aten, name), form or "default")

    def argument(parameter: Any, matrix: torch.Tensor) -> Any:
        if str(parameter.type) != "Tensor":
            return 0.5
        return matrix > 0 if parameter.name in ("mask", "condition") else matrix

    parameters = [each for each in function._schema.arguments if not each.kwarg_only]
    return function(*map(argument, parameters, (x[0, :20].T, x[0, 7:], x[1, 7:])))


def _plain(function: Any) -> Rule:
    return partial(rules.plain, function)


def _predicate(name: str, forms: str) -> Op:
    return _op(name, forms, _ALL, partial(rules.predicate, getattr(arithmetic, name)), "self other")


_GELU = partial(rules.gelu, activations.gelu, activations.gelu_tanh)
_GELU_BACKWARD = partial(rules.gelu, activations.gelu_backward, activations.gelu_tanh_backward)

ELEMENTWISE = (
    _op("add", _BINARY, _ALL, rules.add, "self other alpha"),
    _op("sub", _BINARY, _NUMBERS, rules.sub, "self other alpha"),
    _op("mul", _BINARY, _ALL, rules.mul, "self other"),
    _op("div", _BINARY, _FLOATS, rules.div, "self other"),
    _op("neg", _PLAIN, _NUMBERS, _plain(arithmetic.neg)),
    _op("abs", _PLAIN, _NUMBERS, _plain(arithmetic.absolute)),
    _op("addcmul", _PLAIN, _NUMBERS, rules.addcmul, "value"),
    _op("where", "{}.self {}.self_out", _ALL, rules.where, "self other"),
    _op("masked_fill", _FILLS, _ALL, rules.masked_fill, "value"),
    _op("clamp", _CLAMPS, _NUMBERS, rules.clamp, "min max"),
    _op("clamp_min", _CLAMPS, _NUMBERS, rules.clamp, "min"),
    _op("clamp_max", _CLAMPS, _NUMBERS, rules.clamp_max, "max"),
    _op("maximum", "{} {}.out", _ALL, partial(rules.extremum, arithmetic.maximum), "other"),
    _op("minimum", "{} {}.out", _ALL, partial(rules.extremum, arithmetic.minimum), "other"),
    *(_predicate(name, _COMPARISONS) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(_predicate(name, _PLAIN) for name in ("logical_and", "logical_or", "logical_not")),
    _op("relu", "{} {}_", _NUMBERS, rules.relu, delegate="clamp_min"),
    _op("threshold_backward", _BACKWARD, _NUMBERS, rules.threshold_backward, "threshold"),
    _op("silu", _PLAIN, _FLOATS, _plain(activations.silu)),
    _op("silu_backward", _BACKWARD, _FLOATS, _plain(activations.silu_backward)),
    _op("gelu", _PLAIN, _FLOATS, _GELU),
    _op("gelu_backward", _BACKWARD, _FLOATS, _GELU_BACKWARD),
    _op("sigmoid", _PLAIN, _FLOATS, _plain(activations.sigmoid)),
    _op("sigmoid_backward", _BACKWARD, _FLOATS, _plain(activations.sigmoid_backward)),
    _op("tanh", _PLAIN, _FLOATS, _plain(activations.tanh)),
    _op("tanh_backward", _BACKWARD, _FLOATS, _plain(activations.tanh_backward)),
)
