"""The elementwise ops. Each is its overloads, its dtypes, and a rule that reads its call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ....core.dtypes import INTEGERS, SHORT_FLOATS
from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder, Results, Scalar
from ....core.record import Op
from ..kernels import activations, arithmetic
from ..nodes import Expression, Number, Store
from ..plan import plan_expression
from . import pointwise_rules as rules
from .copies import check_whole_sectors
from .pointwise_results import DENSE_OPERANDS, Call, describe, is_fast_in_aten

Rule = Callable[..., Call]
DTypes = tuple[torch.dtype, ...]

_NUMBERS = *SHORT_FLOATS, *INTEGERS
DTYPES = *_NUMBERS, torch.bool

# Overloads, with {} for the op's name.
PLAIN = "{} {}_ {}.out"
_BINARY = "{}.Tensor {}_.Tensor {}.out"
_TENSORS = "{}.Tensor {}_.Tensor {}.Tensor_out"
_BACKWARD = "{} {}.grad_input"
_CLAMPS = "{} {}_ {}.out {}.Tensor {}_.Tensor {}.Tensor_out"
_COMPARISONS = _TENSORS + " {}.Scalar {}_.Scalar {}.Scalar_out"
_POWERS = "{}.Tensor_Scalar {}_.Scalar {}.Tensor_Scalar_out"
_FILLS = "{}.Scalar {}_.Scalar {}.Tensor {}_.Tensor"

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SIGNS |= {"remainder": "%", "bitwise_and": "&", "bitwise_xor": "^"}
_REACHED_BY = {name: f"`x {sign} y`" for name, sign in _SIGNS.items()}
_REACHED_BY |= {
    "rsub": "`1 - x`",
    "pow": "`x ** 2`",
    "bitwise_not": "`~x`",
    "fill_": "`x[a:b] = 0`",
    "native_dropout_backward": "the backward of `dropout`",
}
_REACHED_BY |= {"_prelu_kernel": "`F.prelu`", "_prelu_kernel_backward": "the backward of `prelu`"}


def pointwise_op(
    name: str, forms: str, dtypes: DTypes, rule: Any, scalars: str = "", **more: Any
) -> Op:
    """Return a record. The op computes in `dtypes`, and `rule` gets ATen's arguments."""
    overloads = tuple(forms.replace("{}", name).split())
    facts: dict[str, Any] = {"lower": partial(_lower, rule, dtypes)} | more
    return Op(
        name=name,
        overloads=overloads,
        dtypes=dtypes,
        reached_by=(_reached_by(name),),
        example=partial(_example, overloads[0]),
        scalars=tuple(scalars.split()),
        free_plans=0,
        needs_gate=True,  # most calls are dense, and Python would add microseconds to each
        is_elementwise=True,
        fuses=True,
        **facts,
    )


def _lower(rule: Rule, dtypes: DTypes, plan: PlanBuilder, *arguments: Any) -> Results:
    for each in arguments:
        if isinstance(each, Operand) and each.dtype not in DTYPES:
            raise Decline(f"{each.dtype} is not supported")
    call = rule(*arguments)
    if call.dtype not in dtypes:
        raise Decline(f"{call.dtype} is not supported")
    expression = describe(plan, call, arguments[0] if plan.in_place else None)
    plan_expression(plan, expression)
    return [each.operand for each in expression.stores]


def _lower_fill(plan: PlanBuilder, target: Operand, value: Scalar) -> Operand:
    if target.dtype not in DTYPES or 0 in target.sizes:
        raise Decline("the tensor is empty, or its dtype is not supported")
    if not plan.force:
        if is_fast_in_aten(Call(None, target.dtype, ()), target, [], True):
            raise Decline(DENSE_OPERANDS)
        check_whole_sectors(target)
    plan_expression(
        plan, Expression("fill", [Store(plan.update(target), Number(value, target.dtype))])
    )
    return target


def _reached_by(name: str) -> str:
    if name in _REACHED_BY:
        return _REACHED_BY[name]
    if name.endswith("_backward"):
        return f"the backward of `{name.removesuffix('_backward').replace('threshold', 'relu')}`"
    return f"`torch.{name}`" if hasattr(torch, name) else f"`F.{name}`"


def _example(overload: str, x: torch.Tensor) -> object:
    """Call it on matrices of which the first is transposed."""
    name, _, form = overload.partition(".")
    function = getattr(getattr(torch.ops.aten, name), form or "default")
    x = (4 * x).abs().long() if name.startswith("bitwise") else x

    def argument(parameter: Any, matrix: torch.Tensor) -> Any:
        if str(parameter.type) != "Tensor":
            return False if str(parameter.type) == "bool" else 0.5
        return matrix > 0 if parameter.name in ("mask", "condition") else matrix

    parameters = [each for each in function._schema.arguments if not each.kwarg_only]
    return function(*map(argument, parameters, (x[0, :20].T, x[0, 7:], x[1, 7:], x[1, :20])))


def applying(function: Any) -> Rule:
    """Return the rule of an op whose device function takes ATen's arguments as they come."""
    return partial(rules.plain, function)


def _of_floats(name: str, forms: str = PLAIN, scalars: str = "") -> Op:
    """Return the record of an op whose device function has its name, and takes its arguments."""
    function = getattr(activations, name, None) or getattr(arithmetic, name)
    return pointwise_op(name, forms, SHORT_FLOATS, applying(function), scalars)


def _binary(name: str, dtypes: DTypes) -> Op:
    return pointwise_op(
        name, _TENSORS, dtypes, partial(rules.binary, getattr(arithmetic, name)), "self other"
    )


def _predicate(name: str, forms: str) -> Op:
    return pointwise_op(
        name, forms, DTYPES, partial(rules.predicate, getattr(arithmetic, name)), "self other"
    )


_GELU = partial(rules.gelu, activations.gelu, activations.gelu_tanh)
_GELU_BACKWARD = partial(rules.gelu, activations.gelu_backward, activations.gelu_tanh_backward)

ELEMENTWISE = (
    pointwise_op("add", _BINARY, DTYPES, rules.add, "self other alpha"),
    pointwise_op("sub", _BINARY, _NUMBERS, rules.sub, "self other alpha"),
    pointwise_op("mul", _BINARY, DTYPES, rules.mul, "self other"),
    pointwise_op("div", _BINARY, SHORT_FLOATS, rules.div, "self other"),
    pointwise_op("neg", PLAIN, _NUMBERS, applying(arithmetic.neg)),
    pointwise_op("abs", PLAIN, _NUMBERS, applying(arithmetic.absolute)),
    pointwise_op("rsub", "{}.Tensor {}.Scalar", _NUMBERS, rules.rsub, "other alpha"),
    pointwise_op(
        "addcmul", PLAIN, _NUMBERS, partial(rules.scaled_update, arithmetic.addcmul), "value"
    ),
    pointwise_op(
        "addcdiv", PLAIN, SHORT_FLOATS, partial(rules.scaled_update, arithmetic.addcdiv), "value"
    ),
    pointwise_op("lerp", _COMPARISONS, SHORT_FLOATS, rules.lerp, "weight"),
    pointwise_op("pow", _POWERS, SHORT_FLOATS, rules.power),
    *map(
        _of_floats,
        ("sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "sin", "cos", "erf", "floor"),
    ),
    pointwise_op("sign", PLAIN, _NUMBERS, applying(arithmetic.sign)),
    *(_binary(name, _NUMBERS) for name in ("remainder", "fmod")),
    *(_binary(f"bitwise_{name}", (*INTEGERS, torch.bool)) for name in ("and", "or", "xor")),
    *(_binary(f"bitwise_{name}_shift", INTEGERS) for name in ("left", "right")),
    pointwise_op("bitwise_not", PLAIN, (*INTEGERS, torch.bool), rules.bitwise_not),
    pointwise_op("fill_", "{}.Scalar", DTYPES, None, "value", lower=_lower_fill),
    pointwise_op("where", "{}.self {}.self_out", DTYPES, rules.where, "self other"),
    pointwise_op("masked_fill", _FILLS, DTYPES, rules.masked_fill, "value"),
    pointwise_op("clamp", _CLAMPS, _NUMBERS, rules.clamp, "min max"),
    pointwise_op("clamp_min", _CLAMPS, _NUMBERS, rules.clamp, "min"),
    pointwise_op("clamp_max", _CLAMPS, _NUMBERS, rules.clamp_max, "max"),
    pointwise_op(
        "maximum", "{} {}.out", DTYPES, partial(rules.extremum, arithmetic.maximum), "other"
    ),
    pointwise_op(
        "minimum", "{} {}.out", DTYPES, partial(rules.extremum, arithmetic.minimum), "other"
    ),
    *(_predicate(name, _COMPARISONS) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(_predicate(name, PLAIN) for name in ("logical_and", "logical_or", "logical_not")),
    pointwise_op("relu", "{} {}_", _NUMBERS, rules.relu, delegate="clamp_min"),
    pointwise_op("threshold_backward", _BACKWARD, _NUMBERS, rules.threshold_backward, "threshold"),
    pointwise_op("gelu", PLAIN, SHORT_FLOATS, _GELU),
    pointwise_op("gelu_backward", _BACKWARD, SHORT_FLOATS, _GELU_BACKWARD),
    *map(_of_floats, ("silu", "sigmoid", "tanh", "hardswish", "hardsigmoid")),
    *(
        _of_floats(f"{name}_backward", _BACKWARD)
        for name in ("silu", "sigmoid", "tanh", "hardsigmoid")
    ),
    _of_floats("hardswish_backward", "{}"),
    _of_floats("leaky_relu", scalars="negative_slope"),
    pointwise_op("leaky_relu_backward", _BACKWARD, SHORT_FLOATS, rules.leaky_relu_backward),
    pointwise_op(
        "hardtanh", PLAIN, SHORT_FLOATS, rules.hardtanh, "min_val max_val", delegate="clamp"
    ),
    _of_floats("hardtanh_backward", _BACKWARD, "min_val max_val"),
    _of_floats("softplus", "{} {}.out", "beta threshold"),
    _of_floats("softplus_backward", _BACKWARD, "beta threshold"),
    pointwise_op("native_dropout_backward", "{}", SHORT_FLOATS, rules.dropout_backward, "scale"),
    pointwise_op("_prelu_kernel", "{}", SHORT_FLOATS, rules.prelu),
    pointwise_op("_prelu_kernel_backward", "{}", SHORT_FLOATS, rules.prelu_backward),
)
