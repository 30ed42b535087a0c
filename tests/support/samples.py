"""What the table of ops is made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .tensors import random_tensor, whole_numbers

FLOATING = torch.float16, torch.bfloat16, torch.float32, torch.float64
ADDED = *FLOATING, torch.int32, torch.int64
COMPLEX = torch.complex64, torch.complex128
MOVED = *ADDED, *COMPLEX, torch.bool, torch.uint8, torch.int8, torch.int16
FLOAT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz


@dataclass(frozen=True)
class Index:
    """An index tensor with values from `low` up to `high`, expanded to `expanded` if given.

    Along the dim `distinct`, or throughout if that is "all", no value repeats.
    """

    shape: tuple
    high: int
    low: int = 0
    distinct: int | str | None = None
    dtype: torch.dtype = torch.int64
    expanded: tuple | None = None

    def like(self, tensor, generator):
        if self.distinct is None:
            index = torch.randint(self.low, self.high, self.shape, generator=generator)
        elif self.distinct == "all":
            index = torch.randperm(self.high, generator=generator)[: math.prod(self.shape)]
            index = torch.where((index % 2 == 1) & (self.low < 0), index - self.high, index)
        else:
            shape = list(self.shape)
            shape[self.distinct] = self.high
            index = torch.rand(shape, generator=generator).argsort(self.distinct)
            index = index.narrow(self.distinct, 0, self.shape[self.distinct]).contiguous()
        return (
            index.view(self.shape).to(tensor.device, self.dtype).expand(self.expanded or self.shape)
        )


@dataclass(frozen=True)
class Values:
    """A source of whole numbers, in the input's dtype unless it has its own."""

    shape: tuple
    dtype: torch.dtype | None = None

    def like(self, tensor, generator):
        return whole_numbers(self.shape, self.dtype or tensor.dtype, generator, tensor.device)


@dataclass(frozen=True)
class Sample:
    shape: tuple
    arguments: tuple

    def arguments_like(self, tensor):
        """With each `Index` and `Values` made into a tensor, the same on every call."""
        generator = torch.Generator().manual_seed(0)

        def made(argument):
            if isinstance(argument, list):
                return [made(each) for each in argument]
            is_tensor = isinstance(argument, Index | Values)
            return argument.like(tensor, generator) if is_tensor else argument

        return tuple(map(made, self.arguments))


@dataclass(frozen=True)
class OpInfo:
    """`typical` is a small sample with several dims, for the tests that vary something else.

    It never adds twice to an element, so its result is exact for any input.
    """

    name: str
    reference: Callable
    dtypes: tuple
    samples: dict[str, Sample]
    errors: dict[str, Sample]
    op_db_name: str | None
    in_place: bool = False  # it has such a form, and otherwise copies its input first
    sums: bool = False  # in an order of its own, perhaps through workspace
    function: Callable | None = None  # in place of ATen's packet

    @property
    def op(self):
        return self.function or getattr(torch.ops.aten, self.name)

    @property
    def op_in_place(self):
        """The plain op, for one that has no such form."""
        return getattr(torch.ops.aten, self.name + "_") if self.in_place else self.op

    @property
    def typical(self):
        return self.samples["typical"]

    def inputs(self, sample, dtype=torch.float32):
        """All the arguments of a call whose result is exact."""
        tensor = (whole_numbers if self.sums else random_tensor)(sample.shape, dtype)
        return tensor, *sample.arguments_like(tensor)
