"""Comparing an accelerated call's result with the native kernel's."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..ops.record import Op
from ..shapes import MemOverlap, has_internal_overlapping

wanted = False
"""Whether the blocks and installs that come from now on run each accelerated call twice."""

compared = 0

mismatches: list[str] = []
"""Kept as well as raised, since a program may catch the exception."""


class MismatchError(RuntimeError):
    pass


def compare(op: Op, arguments: Sequence[Any], ours: torch.Tensor, native: torch.Tensor) -> None:
    if ours.is_cuda and torch.cuda.is_current_stream_capturing():
        return  # neither result exists yet
    global compared
    compared += 1
    if difference := _difference(op, arguments, ours, native):
        call = f"{op.name}({', '.join(map(_describe, arguments))})"
        mismatches.append(f"{call} differs from PyTorch: {difference}")
        raise MismatchError(mismatches[-1])


def _difference(
    op: Op, arguments: Sequence[Any], ours: torch.Tensor, native: torch.Tensor
) -> str | None:
    # A tensor with gaps is the caller's own, and the native kernel was given a dense copy.
    has_gaps = has_internal_overlapping(ours) is not MemOverlap.NO
    strided_alike = ours.stride() == native.stride() or has_gaps
    if (ours.dtype, ours.shape) != (native.dtype, native.shape) or not strided_alike:
        return f"the result is {_describe(ours)}, not {_describe(native)}"
    if not ours.numel():
        return None
    same = (_bytes(ours) == _bytes(native)).all(1).view(ours.shape)
    # Some of ATen's moves on the CPU change the bits of a NaN.
    if (op.leeway or not ours.is_cuda) and not same.all():
        leeway = op.leeway(native, *arguments) if op.leeway else 0
        same |= leeway == math.inf
        if ours.is_floating_point() or ours.is_complex():
            a, b = ours.to(torch.complex128), native.to(torch.complex128)
            same |= ((a - b).abs() <= leeway) | (a.isnan() & b.isnan())
    wrong = ours.numel() - int(same.sum())
    return f"{wrong} of {ours.numel()} elements of {_describe(ours)}" if wrong else None


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).unsqueeze(1).view(torch.uint8)


def _describe(argument: Any) -> str:
    if isinstance(argument, torch.Tensor):
        dtype = str(argument.dtype).removeprefix("torch.")
        return f"{dtype}{list(argument.shape)} with strides {argument.stride()}"
    if isinstance(argument, list):
        return f"({', '.join(map(_describe, argument))})"
    return repr(argument)
