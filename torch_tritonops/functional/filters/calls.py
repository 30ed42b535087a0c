"""A call of a filter's op: any two of image, weight and output, for the third."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from ...core.dtypes import FLOATS
from ...core.operand import Operand
from ...core.plan import Decline, Fill, PlanBuilder
from ...core.strides import strides_along
from ...errors import InvalidProblemError
from ...families.conv.dynamic_filter import plan_dynamic_filter
from ...families.conv.plan import plan_convolution
from ...families.conv.problem import DGRAD, FPROP, IMAGE, OUTPUT, WEIGHT, WGRAD, Layer, Pass
from ..geometry import GEOMETRY_SCHEMA, Geometry
from . import portable, problems
from .problems import Filter, Shape, check_shape

_Operand = TypeVar("_Operand")

SCHEMA = (
    "(Tensor first, Tensor second, Tensor? bias, int wanted, SymInt[] shape, bool channels_last, "
    f"int groups, {GEOMETRY_SCHEMA}) -> Tensor"
)


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    describe: Callable[[Shape, Shape, int, Geometry], Filter]
    plan: Callable[[PlanBuilder, Layer, Pass], None]
    portable: Callable[[list[torch.Tensor], int, Filter], None]
    batched: tuple[int, ...]  # the operands whose first dim is the batch


CONVOLUTION = Kind(
    "convolution", problems.convolution, plan_convolution, portable.convolution, (IMAGE, OUTPUT)
)
DYNAMIC_FILTER = Kind(
    "dynamic_filter",
    problems.dynamic_filter,
    plan_dynamic_filter,
    portable.dynamic_filter,
    (IMAGE, WEIGHT, OUTPUT),
)


class Call(NamedTuple):
    """A call has all of a filter's arguments but the tensors."""

    kind: Kind
    direction: int  # the schema's `wanted`
    shape: Sequence[int]  # of a gradient; an output's follows from the operands
    channels_last: bool  # the result's
    groups: int
    geometry: Geometry

    @classmethod
    def of(cls, kind: Kind, fields: Sequence[Any]) -> "Call":
        """Return the call that the op's arguments describe."""
        direction, shape, channels_last, groups, *geometry = fields
        return cls(kind, direction, tuple(shape), channels_last, groups, Geometry.of(geometry))

    def fields(self) -> tuple[Any, ...]:
        return self.direction, self.shape, self.channels_last, self.groups, *self.geometry

    def by_role(self, first: _Operand, second: _Operand, result: _Operand) -> list[_Operand]:
        operands = [first, second]
        operands.insert(self.direction, result)
        return operands

    def describe(self, first: Shape, second: Shape, bias: Shape | None = None) -> Filter:
        """Check the shapes, and return the filter that they describe."""
        takes_bias = self.kind is CONVOLUTION and self.direction == FPROP
        if self.direction not in (DGRAD, WGRAD, FPROP) or (bias is not None and not takes_bias):
            name = self.kind.name
            raise InvalidProblemError(f"{name} cannot give operand {self.direction} from these")
        image, weight, output = self.by_role(first, second, self.shape)
        filter = self.kind.describe(image, weight, self.groups, self.geometry)
        if self.direction != FPROP:
            check_shape("the output's gradient", output, filter.output_shape)
        if bias is not None:
            check_shape("bias", bias, weight[:1])
        return filter

    def result(self, filter: Filter) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the result's sizes and strides."""
        sizes = filter.output_shape if self.direction == FPROP else tuple(self.shape)
        return sizes, strides_along(sizes, 1 if self.channels_last else -1)

    def in_format_of(self, *tensors: torch.Tensor | Operand) -> "Call":
        """Return the call with a result that is channels last if one of these is."""
        is_last = self.kind is CONVOLUTION and any(map(is_channels_last, tensors))
        return self._replace(channels_last=is_last)

    def for_gradient(self, role: int, like: Any) -> "Call":
        """Return the call that gives the gradient of one operand, in that operand's format."""
        shape = like.sizes if isinstance(like, Operand) else like.shape
        return self._replace(direction=role, shape=shape).in_format_of(like)

    def lower(self, plan: PlanBuilder, tf32: bool, first: Operand, *others: Operand) -> Operand:
        layer, work = self._begin(plan, tf32, first, *others)
        if 0 in work.output.sizes:
            plan.add(Fill(work.result.slot, 0))
        else:
            self.kind.plan(plan, layer, work)
        return work.result

    def lower_gradients(
        self,
        plan: PlanBuilder,
        image: Operand,
        weight: Operand,
        gradient: Operand,
        needed: Sequence[bool],
        tf32: bool,
    ) -> list[Operand | None]:
        """Plan the gradient of a convolution's weight, with its image's and bias's if `needed`."""
        if 0 in gradient.sizes:
            raise Decline("the gradient is empty")
        passes = []
        if needed[0]:
            passes.append(self.for_gradient(DGRAD, image)._begin(plan, tf32, weight, gradient)[1])
        layer, wgrad = self.for_gradient(WGRAD, weight)._begin(plan, tf32, image, gradient)
        of_bias = plan.output(weight.sizes[:1], weight.dtype) if needed[2] else None
        plan_convolution(plan, layer, *passes, wgrad._replace(bias=of_bias))
        return [passes[0].result if passes else None, wgrad.result, of_bias]

    def _begin(
        self, plan: PlanBuilder, tf32: bool, first: Operand, *others: Operand
    ) -> tuple[Layer, Pass]:
        """Check the operands, and declare the result."""
        filter = self.describe(*[each.sizes for each in (first, *others)])
        if first.dtype not in FLOATS or any(each.dtype != first.dtype for each in others):
            raise Decline("the operands are not floats of one dtype")
        window = filter.windows.window
        if self.direction == DGRAD and window.mode != "zeros" and filter.is_padded:
            raise Decline("the gradient of a padding that repeats the image takes further ops")
        sizes, strides = self.result(filter)
        operands = self.by_role(first, others[0], plan.output(sizes, first.dtype, strides))
        return Layer(window, filter.groups, tf32), Pass(self.direction, *operands, *others[1:])


def is_channels_last(tensor: torch.Tensor | Operand) -> bool:
    """Return whether a tensor is channels last and not contiguous as well, as a 1x1 weight is."""
    if isinstance(tensor, Operand):
        return tensor.sizes[1] > 1 and tensor.strides[1] == 1 and not tensor.is_contiguous
    return tensor.size(1) > 1 and tensor.stride(1) == 1 and not tensor.is_contiguous()
