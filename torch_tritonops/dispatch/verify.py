"""Comparing an accelerated call's result with the native kernel's."""

from collections.abc import Sequence
from typing import Any

import torch

from ..ops.record import Op, Operand
from ..runtime import INTERPRETED

# ATen's CPU kernels add in another order than its CUDA ones, and in the tensor's own dtype.
_CPU_SUM_EPSILONS = 16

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
    if difference := _difference(op, ours, native):
        call = f"{op.name}({', '.join(map(_describe, arguments))})"
        mismatches.append(f"{call} differs from PyTorch: {difference}")
        raise MismatchError(mismatches[-1])


def _difference(op: Op, ours: torch.Tensor, native: torch.Tensor) -> str | None:
    if (ours.dtype, ours.shape, ours.stride()) != (native.dtype, native.shape, native.stride()):
        return f"the result is {_describe(ours)}, not {_describe(native)}"
    if not ours.numel():
        return None
    if op.adds and (ours.is_floating_point() or ours.is_complex()):
        same = torch.isclose(ours, native, rtol=0, atol=_tolerance(native), equal_nan=True)
    else:
        same = (_bytes(ours) == _bytes(native)).all(1)
    wrong = ours.numel() - int(same.sum())
    return f"{wrong} of {ours.numel()} elements of {_describe(ours)}" if wrong else None


def _tolerance(sums: torch.Tensor) -> float:
    if not INTERPRETED:
        return 0
    largest = float(sums.abs().nan_to_num(posinf=0).max())
    return _CPU_SUM_EPSILONS * torch.finfo(sums.dtype).eps * largest


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).unsqueeze(1).view(torch.uint8)


def _describe(argument: Any) -> str:
    if isinstance(argument, torch.Tensor):
        sizes, strides = tuple(argument.shape), argument.stride()
    elif isinstance(argument, Operand):
        sizes, strides = argument.layout.sizes, argument.layout.strides
    else:
        return repr(argument)
    return f"{str(argument.dtype).removeprefix('torch.')}{list(sizes)} with strides {strides}"
