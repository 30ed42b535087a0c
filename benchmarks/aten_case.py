"""A case that is one call of an ATen op, on tensors of any strides."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from torch_tritonops.dispatch.schema import schema_of
from torch_tritonops.families import OPS

from .case import Case, Function, Inputs


class Layout(NamedTuple):
    dtype: torch.dtype
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def random(self, device: str) -> torch.Tensor:
        last = sum((size - 1) * step for size, step in zip(self.sizes, self.strides, strict=True))
        memory = torch.empty(max(self.offset + last + 1, 0), dtype=self.dtype, device=device)
        most = 2 if self.dtype is torch.bool else 100
        memory = memory.normal_() if memory.is_floating_point() else memory.random_(most)
        return memory.as_strided(self.sizes, self.strides, self.offset)


@dataclass(frozen=True)
class AtenCase(Case):
    """Its arguments are ATen's, with a `Layout` for each tensor."""

    options: tuple[tuple[str, Any], ...] = ()

    def make_inputs(self, device: str = "cuda") -> Inputs:
        return tuple(each.random(device) for each in self.arguments if isinstance(each, Layout))

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        rest = schema_of(OPS[self.op].overloads[0]).arguments[len(self.arguments) :]
        given = dict(self.options)
        return *self.given(inputs), *(given.get(each.name, each.default_value) for each in rest)

    def function(self) -> Function:
        # ATen's packets print the tensors when an overload does not match, which a capture forbids.
        owner, name = (torch.Tensor, self.op + "_") if self.in_place else (torch, self.op)
        op, options = (
            getattr(owner, name, None) or getattr(torch.ops.aten, name),
            dict(self.options),
        )
        return lambda *inputs: op(*self.given(inputs), **options)

    def given(self, inputs: Inputs) -> list[Any]:
        """The positional arguments."""
        tensors = list(inputs)
        return [tensors.pop(0) if isinstance(each, Layout) else each for each in self.arguments]


def aten_case(
    op: str, name: str, *arguments: Any, kind: type[AtenCase] = AtenCase, **options: Any
) -> Case:
    """A tensor among the arguments stands for its layout. The op may end in `_`."""
    given = tuple(Layout.of(x) if isinstance(x, torch.Tensor) else x for x in arguments)
    layouts = [each for each in given if isinstance(each, Layout)]
    dtypes = dict.fromkeys(str(each.dtype).removeprefix("torch.") for each in layouts)
    return kind(
        op.removesuffix("_"),
        name,
        "+".join(dtypes),
        layouts[0].sizes,
        given,
        in_place=op.endswith("_"),
        options=tuple(options.items()),
    )


def workload_case(workload: dict[str, Any], kind: type[AtenCase] = AtenCase) -> Case:
    def described(argument: Any) -> Any:
        if not isinstance(argument, dict):
            return tuple(argument) if isinstance(argument, list) else argument
        dense = torch.empty(
            argument["shape"], dtype=getattr(torch, argument["dtype"]), device="meta"
        )
        return Layout(
            dense.dtype, tuple(dense.shape), tuple(argument.get("strides", dense.stride()))
        )

    return aten_case(workload["op"], workload["name"], *map(described, workload["args"]), kind=kind)
