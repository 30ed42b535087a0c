"""A call of a filter's op: any two of image, weight and output, for the third."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from ...plans.convolution import plan_convolution
from ...plans.dynamic_filter import plan_dynamic_filter
from ...plans.filtering import IMAGE, OUTPUT, WEIGHT
from ...plans.plan import Plan
from ...plans.staging import strides_along
from ..geometry import GEOMETRY_SCHEMA, Geometry
from . import portable, problems
from .problems import Filter, Shape, check_shape

_Operand = TypeVar("_Operand")

SCHEMA = (
    "(Tensor first, Tensor second, Tensor? bias, int wanted, SymInt[] shape, bool channels_last, "
    f"int groups, {GEOMETRY_SCHEMA}) -> Tensor"
)


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    describe: Callable[[Shape, Shape, int, Geometry], Filter]
    plan: Callable[..., Plan]
    portable: Callable[[list[torch.Tensor], int, Filter], None]
    batched: tuple[int, ...]  # the operands whose first dim is the batch


CONVOLUTION = Family(
    "convolution", problems.convolution, plan_convolution, portable.convolution, (IMAGE, OUTPUT)
)
DYNAMIC_FILTER = Family(
    "dynamic_filter",
    problems.dynamic_filter,
    plan_dynamic_filter,
    portable.dynamic_filter,
    (IMAGE, WEIGHT, OUTPUT),
)


class Call(NamedTuple):
    """All but the tensors."""

    family: Family
    wanted: int
    shape: Sequence[int]  # of a gradient; an output's follows from the operands
    channels_last: bool  # the result's
    groups: int
    geometry: Geometry

    @classmethod
    def of(cls, family: Family, fields: Sequence[Any]) -> "Call":
        """From the op's arguments."""
        wanted, shape, channels_last, groups, *geometry = fields
        return cls(family, wanted, tuple(shape), channels_last, groups, Geometry.of(geometry))

    def fields(self) -> tuple[Any, ...]:
        return self.wanted, self.shape, self.channels_last, self.groups, *self.geometry

    def by_role(self, first: _Operand, second: _Operand, result: _Operand) -> list[_Operand]:
        operands = [first, second]
        operands.insert(self.wanted, result)
        return operands

    def describe(self, first: Shape, second: Shape, bias: Shape | None = None) -> Filter:
        """It checks the shapes."""
        takes_bias = self.family is CONVOLUTION and self.wanted == OUTPUT
        if self.wanted not in (IMAGE, WEIGHT, OUTPUT) or (bias is not None and not takes_bias):
            raise ValueError(f"{self.family.name} cannot give operand {self.wanted} from these")
        image, weight, output = self.by_role(first, second, self.shape)
        filter = self.family.describe(image, weight, self.groups, self.geometry)
        if self.wanted != OUTPUT:
            check_shape("the output's gradient", output, filter.output_shape)
        if bias is not None:
            check_shape("bias", bias, weight[:1])
        return filter

    def result(self, filter: Filter) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Its sizes and strides."""
        sizes = filter.output_shape if self.wanted == OUTPUT else tuple(self.shape)
        return sizes, strides_along(sizes, 1 if self.channels_last else -1)


def is_channels_last(tensor: torch.Tensor) -> bool:
    """Not if it is contiguous as well, as a 1x1 weight is."""
    return tensor.size(1) > 1 and tensor.stride(1) == 1 and not tensor.is_contiguous()
