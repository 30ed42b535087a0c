"""What an elementwise call computes, apart from where its elements lie."""

from typing import Any, NamedTuple

import torch

from ...core.operand import Operand
from ...core.plan import Conversions, Scalar


class Number(NamedTuple):
    """A scalar, and what ATen does to it before it widens it for the kernel."""

    scalar: Scalar
    conversions: Conversions = ()


class Expression(NamedTuple):
    """`function(*operands, *parameters)`, with each tensor converted to `dtype`."""

    function: Any  # on the device
    dtype: torch.dtype
    operands: tuple[Operand | Number, ...]  # in the order in which they decide the result's strides
    parameters: tuple[Number, ...] = ()
    is_predicate: bool = False  # the result is bool
    may_narrow: bool = False  # in place, it may be rounded to a narrower dtype
    selects: bool = False  # the first operand is a mask, and the result has another's bits
    is_contiguous: bool = False  # whatever the operands' strides

    @property
    def tensors(self) -> list[Operand]:
        return [each for each in self.operands if isinstance(each, Operand)]

    @property
    def result_dtype(self) -> torch.dtype:
        return torch.bool if self.is_predicate else self.dtype


def operands_of(*values: Operand | Scalar, by: Conversions = ()) -> tuple[Operand | Number, ...]:
    return tuple([Number(each, by) if isinstance(each, Scalar) else each for each in values])
