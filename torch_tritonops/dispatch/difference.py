"""Whether an accelerated call's results are right, and if not how they differ."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..core.dtypes import INTEGERS
from ..core.expected import Expected
from ..core.record import Op
from ..shapes import MemOverlap, has_internal_overlapping
from .examiner import Values

# Results are compared in pieces of about so many elements, so that no large temporary is needed.
_PIECE = 2**22

_INTEGER_OF_WIDTH = {dtype.itemsize: dtype for dtype in INTEGERS}


@torch.no_grad()
def find_difference(op: Op, inputs: Values, ours: Values, native: Values | None) -> str | None:
    """Return a sentence on the first result that is wrong, if one is.

    `inputs` are as they were before the call. Each side has the call's results, and then the
    tensors that it wrote in place. There are no native ones for a call that our plan corrects.
    """
    # A result that is written in place comes twice, and one that is not wanted is None.
    places: dict[int, int] = {}
    for at, each in enumerate(ours):
        if each is not None:
            places.setdefault(id(each), at)
    with torch._C.DisableTorchFunction():  # a subclass has no say in this
        for difference in _differences(op, inputs, ours, native, list(places.values())):
            if difference:
                call = f"{op.name}({', '.join(map(_describe, inputs))})"
                judge = "PyTorch" if native else "the right result"
                return f"{call} differs from {judge}: {difference}"
    return None


def _differences(
    op: Op, inputs: Values, ours: Values, native: Values | None, places: list[int]
) -> Iterator[str | None]:
    if native is None:
        assert op.reference
        right = op.reference(*inputs)
        for at in places:
            assert (expected := right[at]) is not None
            yield _wrong_elements(ours[at], expected)
        return
    exact = op.exact(*inputs) if op.exact else [None] * len(ours)
    for at in places:
        own, theirs = ours[at], native[at]
        # A tensor with gaps is the caller's own, and the native kernel was given a dense copy.
        has_gaps = has_internal_overlapping(own) is not MemOverlap.NO
        is_strided_alike = own.stride() == theirs.stride() or has_gaps
        if (own.dtype, own.shape) != (theirs.dtype, theirs.shape) or not is_strided_alike:
            yield f"the result is {_describe(own)}, not {_describe(theirs)}"
        elif _wrong_elements(own, Expected(theirs)):
            yield _wrong_elements(own, _expected_of(op, inputs, theirs, exact[at]), theirs)


def _expected_of(op: Op, inputs: Values, native: Tensor, exact: Tensor | None) -> Expected:
    """Return what will do in place of the native bits, which is mostly nothing else."""
    tolerance = op.tolerance(native, *inputs) if op.tolerance else None
    if exact is not None and tolerance is not None:
        # Each element may be off by twice ATen's worst error, and by two roundings besides.
        worst, info = (native - exact).abs().nan_to_num(0, 0).max(), torch.finfo(native.dtype)
        bound = 2 * worst + 2 * info.eps * exact.abs() + info.tiny + tolerance.nan_to_num(0, 0)
        return Expected(exact, bound)
    if native.is_cuda:
        return Expected(native, tolerance)
    if op.is_elementwise and native.is_floating_point():  # ours round as ATen's do on a GPU
        tolerance = 4 * torch.finfo(native.dtype).eps * (1 + native.abs())
    # Some of ATen's moves on the CPU change the bits of a NaN.
    return Expected(
        native, native.new_zeros((), dtype=torch.float32) if tolerance is None else tolerance
    )


def _wrong_elements(ours: Tensor, expected: Expected, native: Tensor | None = None) -> str | None:
    """Return a phrase that counts the wrong elements, if there are any.

    An element that has the bits of `native` is right, whatever is expected.
    """
    if ours.shape != expected.values.shape:
        return f"the result is {_describe(ours)}, not {_describe(expected.values)}"
    operands = [ours, expected.values, expected.values if native is None else native]
    if expected.tolerance is not None:
        operands.append(expected.tolerance.expand(ours.shape))
    wrong: Tensor | int = 0
    for own, values, rival, *tolerance in _pieces(operands):
        rival = rival.to(own.dtype)
        is_right = _has_bits(own, rival)
        if tolerance:
            is_right |= _is_within(own, values, *tolerance)
        if values.dtype != own.dtype:
            # Whether an infinity among the terms leaves a NaN depends on their order.
            is_right |= ~own.isfinite() & ~(rival.isfinite() & values.isfinite())
        wrong = wrong + (~is_right).sum()
    count = int(wrong)
    return f"{count} of {ours.numel()} elements of {_describe(ours)}" if count else None


def _pieces(tensors: list[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    first = tensors[0]
    if first.numel() <= _PIECE:
        return iter([tuple(tensors)])
    longest = max(range(first.ndim), key=first.size)
    return zip(*[each.chunk(first.numel() // _PIECE + 1, longest) for each in tensors], strict=True)


def _has_bits(ours: Tensor, others: Tensor) -> Tensor:
    if ours.is_complex():
        return _has_bits(torch.view_as_real(ours), torch.view_as_real(others)).all(-1)
    integer = _INTEGER_OF_WIDTH[ours.itemsize]
    return ours.view(integer) == others.view(integer)


def _is_within(ours: Tensor, values: Tensor, tolerance: Tensor) -> Tensor:
    """Return which elements are within their tolerance.

    An infinite tolerance allows anything, and a NaN allows another.
    """
    is_right = tolerance == math.inf
    if ours.is_floating_point() or ours.is_complex():
        wide = torch.complex128 if ours.is_complex() else torch.float64
        a, b = ours.to(wide), values.to(wide)
        is_right |= ((a - b).abs() <= tolerance) | (a.isnan() & b.isnan())
    return is_right


def _describe(argument: Any) -> str:
    if isinstance(argument, Tensor):
        dtype = str(argument.dtype).removeprefix("torch.")
        return f"{dtype}{list(argument.shape)} with strides {argument.stride()}"
    if isinstance(argument, list):
        return f"({', '.join(map(_describe, argument))})"
    return repr(argument)
