"""Comparing an accelerated call's result with the native kernel's."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..core.record import Op
from ..locks import fork_safe_lock
from ..shapes import MemOverlap, has_internal_overlapping
from .tally import Tally, Total

wanted = False
"""Whether the blocks and installs that come from now on run each accelerated call twice."""

mismatches: list[str] = []
"""Kept as well as raised, since a program may catch the exception."""

listeners: list[Callable[[], None]] = []
"""Each is called at a mismatch."""

_compared: Counter[str] = Counter()
_lock = fork_safe_lock()


class MismatchError(RuntimeError):
    pass


def tally() -> Tally:
    with _lock:
        return {(op, Total.VERIFIED): calls for op, calls in _compared.items()}


def compare(op: Op, arguments: Sequence[Any], ours: Sequence[Any], native: Sequence[Any]) -> None:
    """Each side has the call's results, and then the tensors that it wrote in place."""
    # A result that is written in place comes twice, and one that is not wanted is None.
    places: dict[int, int] = {}
    for at, (each, _) in enumerate(zip(ours, native, strict=True)):
        if each is not None:
            places.setdefault(id(each), at)
    if any(ours[at].is_cuda for at in places.values()) and torch.cuda.is_current_stream_capturing():
        return  # no result exists yet
    with _lock:
        _compared[op.name] += 1
    exact = op.exact(*arguments) if op.exact else [None] * len(ours)
    for at in places.values():
        if difference := _difference(op, arguments, ours[at], native[at], exact[at]):
            call = f"{op.name}({', '.join(map(_describe, arguments))})"
            mismatches.append(f"{call} differs from PyTorch: {difference}")
            for listener in listeners:
                listener()
            raise MismatchError(mismatches[-1])


def _difference(
    op: Op,
    arguments: Sequence[Any],
    ours: torch.Tensor,
    native: torch.Tensor,
    exact: torch.Tensor | None,
) -> str | None:
    # A tensor with gaps is the caller's own, and the native kernel was given a dense copy.
    has_gaps = has_internal_overlapping(ours) is not MemOverlap.NO
    strided_alike = ours.stride() == native.stride() or has_gaps
    if (ours.dtype, ours.shape) != (native.dtype, native.shape) or not strided_alike:
        return f"the result is {_describe(ours)}, not {_describe(native)}"
    if not ours.numel():
        return None
    same = (_bytes(ours) == _bytes(native)).all(1).view(ours.shape)
    if exact is not None and op.tolerance and not same.all():
        same |= _is_as_accurate(ours, native, exact, op.tolerance(native, *arguments))
    elif (op.tolerance or not ours.is_cuda) and not same.all():
        # Some of ATen's moves on the CPU change the bits of a NaN.
        tolerance = op.tolerance(native, *arguments) if op.tolerance else 0
        if op.is_elementwise and ours.is_floating_point():  # ours round as ATen's do on a GPU
            tolerance = 4 * torch.finfo(ours.dtype).eps * (1 + native.abs())
        same |= tolerance == math.inf
        if ours.is_floating_point() or ours.is_complex():
            a, b = ours.to(torch.complex128), native.to(torch.complex128)
            same |= ((a - b).abs() <= tolerance) | (a.isnan() & b.isnan())
    wrong = ours.numel() - int(same.sum())
    return f"{wrong} of {ours.numel()} elements of {_describe(ours)}" if wrong else None


def _is_as_accurate(
    ours: torch.Tensor, native: torch.Tensor, exact: torch.Tensor, tolerance: torch.Tensor
) -> torch.Tensor:
    """Each element may be off by twice ATen's worst error, and by two roundings besides."""
    worst = (native - exact).abs().nan_to_num(0, 0).max()
    roundings = 2 * torch.finfo(ours.dtype).eps * exact.abs() + torch.finfo(ours.dtype).tiny
    is_close = (ours - exact).abs() <= 2 * worst + roundings + tolerance.nan_to_num(0, 0)
    # Whether an infinity among the terms leaves a NaN depends on their order.
    return is_close | (~ours.isfinite() & ~(native.isfinite() & exact.isfinite()))


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).unsqueeze(1).view(torch.uint8)


def _describe(argument: Any) -> str:
    if isinstance(argument, torch.Tensor):
        dtype = str(argument.dtype).removeprefix("torch.")
        return f"{dtype}{list(argument.shape)} with strides {argument.stride()}"
    if isinstance(argument, list):
        return f"({', '.join(map(_describe, argument))})"
    return repr(argument)
