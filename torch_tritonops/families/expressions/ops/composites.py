"""The calls that can be held although they have no record: casts, clones, fills and dropout.

ATen builds the first three from an allocation and a `copy_` or a `fill_`. To be held they must
allocate nothing, so here each is one expression. The gate gives a factory such as `zeros` a first
tensor that has the default dtype, and holds a call only if it stays on one device.
"""

from functools import partial
from typing import Any, NamedTuple

import torch

from ....core.operand import Operand
from ....core.output_strides import channels_last_strides, preserved_strides
from ....core.plan import ZERO, Decline, PlanBuilder, Scalar
from ....core.record import Function
from ..nodes import Constant, Expression, Node, Number, Store
from ..plan import plan_copy, plan_expression
from .dropout import lower_dropout

# The numbers of torch's layouts and memory formats.
_STRIDED = 0
_CONTIGUOUS, _PRESERVED, _CHANNELS_LAST, _CHANNELS_LAST_3D = range(4)

Value = Scalar | int  # a call's own number, or the 0 or 1 that its name stands for


class Composite(NamedTuple):
    overload: str
    function: Function
    counts_as: str  # in the report, and for `include` and `exclude`


def _dtype_of(like: Operand, dtype: torch.dtype | None, layout: int | None, *rest: Any) -> Any:
    _device, is_pinned = rest
    if is_pinned or layout not in (None, _STRIDED):
        raise Decline("the result is not a plain tensor")
    return dtype or like.dtype


def _output_like(plan: PlanBuilder, x: Operand, dtype: torch.dtype, format: int | None) -> Operand:
    if format in (None, _PRESERVED):
        return plan.allocate(x.sizes, dtype, preserved_strides(x))
    if format == _CONTIGUOUS:
        return plan.allocate(x.sizes, dtype)
    if len(x.sizes) != (4 if format == _CHANNELS_LAST else 5):
        raise Decline("the memory format is for another rank")
    return plan.allocate(x.sizes, dtype, channels_last_strides(x.sizes))


def _copied(plan: PlanBuilder, x: Operand, dtype: torch.dtype, format: int | None) -> Operand:
    if 0 in x.sizes:
        raise Decline("the tensor is empty")
    plan_copy(plan, result := _output_like(plan, x, dtype, format), x)
    return result


def _filled(plan: PlanBuilder, target: Operand, value: Value) -> Operand:
    if any(size < 1 for size in target.sizes):
        raise Decline("the tensor is empty")
    node: Node = Number(value if isinstance(value, Scalar) else ZERO, target.dtype)
    if not isinstance(value, Scalar) and value:
        node = Constant(value, torch.int32, is_compiled_in=True).to(target.dtype)
    plan_expression(plan, Expression("fill", [Store(target, node)]))
    return target


def _to_copy(plan: PlanBuilder, x: Operand, *options: Any) -> Operand:
    return _copied(plan, x, _dtype_of(x, *options[:4]), options[-1])


def _clone(plan: PlanBuilder, x: Operand, format: int | None) -> Operand:
    return _copied(plan, x, x.dtype, format)


def _full_like(plan: PlanBuilder, x: Operand, value: Value, *options: Any) -> Operand:
    return _filled(plan, _output_like(plan, x, _dtype_of(x, *options[:4]), options[-1]), value)


def _new_full(plan: PlanBuilder, x: Operand, sizes: Any, value: Value, *options: Any) -> Operand:
    return _filled(plan, plan.allocate(sizes, _dtype_of(x, *options)), value)


def _full(plan: PlanBuilder, x: Operand, sizes: Any, value: Scalar, *options: Any) -> Operand:
    if value.kind is complex:
        raise Decline("the value is complex")
    dtype = {bool: torch.bool, int: torch.int64}.get(value.kind, x.dtype)
    return _new_full(plan, x._replace(dtype=dtype), sizes, value, *options)


def _scalar_tensor(plan: PlanBuilder, x: Operand, *rest: Any) -> Operand:
    return _new_full(plan, x, (), *rest)


def _constant_like(value: int, plan: PlanBuilder, x: Operand, *options: Any) -> Operand:
    return _full_like(plan, x, value, *options)


def _new_constant(value: int, plan: PlanBuilder, x: Operand, sizes: Any, *options: Any) -> Operand:
    return _new_full(plan, x, sizes, value, *options)


_FILLS: dict[str, Any] = {
    "zero_": lambda plan, x: _filled(plan, plan.update(x), 0),
    "full_like": _full_like,
    "new_full": _new_full,
    "full": _full,
    "scalar_tensor": _scalar_tensor,
}
for _value, _name in enumerate(("zeros", "ones")):
    _FILLS[f"{_name}_like"] = partial(_constant_like, _value)
    _FILLS[_name] = _FILLS[f"new_{_name}"] = partial(_new_constant, _value)

COMPOSITES = (
    Composite("_to_copy", Function("_to_copy", _to_copy), "copy_"),
    Composite("clone", Function("clone", _clone), "copy_"),
    Composite("native_dropout", Function("native_dropout", lower_dropout), "mul"),
    *(Composite(name, Function(name, lower), "fill_") for name, lower in _FILLS.items()),
)
SCALARS = "fill_value", "s"
"""The names of the arguments that are read from each call."""
