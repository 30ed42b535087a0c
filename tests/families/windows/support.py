"""Sliding windows by `F.pad` and `Tensor.unfold`, and calls of ours that cannot fall back."""

import math
from dataclasses import dataclass, replace
from unittest import mock

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support.checks import without_fallback, without_kernels
from tests.support.planning import planned
from tests.support.sanitizer import sanitized
from tests.support.tensors import assert_same_bits, poison_free_memory, whole_numbers
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.functional.windows import portable
from torch_tritonops.functional.windows.ops import FOLD_ENTRY, UNFOLD_ENTRY

MODES = "zeros", "reflect", "replicate", "circular"
ORDERS = "columns", "patches", "patches_channels_last"


@dataclass(frozen=True)
class Windows:
    """A value for each spatial dim in every field, and a pair for each in `padding`."""

    size: tuple
    kernel: tuple
    dilation: tuple
    padding: tuple
    stride: tuple
    mode: str = "zeros"
    layout: str = "columns"

    @classmethod
    def of(cls, size, kernel, dilation=1, padding=0, stride=1, **options):
        def each(value):
            return value if isinstance(value, tuple) else (value,) * len(size)

        pairs = tuple(pad if isinstance(pad, tuple) else (pad, pad) for pad in each(padding))
        return cls(size, each(kernel), each(dilation), pairs, each(stride), **options)

    def but(self, **changes):
        return replace(self, **changes)

    def unfold(self, image):
        function = getattr(tto.functional, f"unfold{len(self.size)}d")
        return function(image, *self.arguments, **self.options)

    def fold(self, matrix, **options):
        function = getattr(tto.functional, f"fold{len(self.size)}d")
        return function(matrix, self.size, *self.arguments, **self.options, **options)

    @property
    def arguments(self):
        return self.kernel, self.dilation, self.padding, self.stride

    @property
    def options(self):
        return {"padding_mode": self.mode, "layout": self.layout}

    def matrix_shape(self, *planes):
        return self.reference_unfold(torch.empty(*planes, *self.size, device="meta")).shape

    def padded(self, image):
        pads = [pad for pair in reversed(self.padding) for pad in pair]
        return F.pad(image, pads, self.mode.replace("zeros", "constant"))

    def reference_unfold(self, image):
        """For a batch of floats. It is differentiable."""
        windows = self.padded(image)
        for dim, (kernel, dilation, _, stride) in enumerate(zip(*self.arguments, strict=True)):
            windows = windows.unfold(2 + dim, dilation * (kernel - 1) + 1, stride)[..., ::dilation]
        by_tap = windows.flatten(2, 1 + len(self.size)).flatten(3)
        if self.layout == "columns":
            return by_tap.transpose(2, 3).flatten(1, 2)
        return by_tap.permute(0, 2, *((1, 3) if self.layout == "patches" else (3, 1))).flatten(2)

    def sources(self, *planes):
        """For each element of the matrix, one more than its index in the image, or 0 for a zero."""
        numbers = torch.arange(1, math.prod(planes + self.size) + 1, dtype=torch.float64)
        return self.reference_unfold(numbers.view(*planes, *self.size)).long()

    def expected_unfold(self, image):
        elements = image.cpu().contiguous().view(-1, 1).view(torch.uint8)
        chosen = F.pad(elements, (0, 0, 1, 0))[self.sources(*image.shape[:2])]
        return chosen.view(image.dtype).squeeze(-1)

    def expected_fold(self, matrix, reduce="sum", weight=None):
        """Summed in 64 bits, and rounded once."""
        taps, rows = math.prod(self.kernel), matrix.size(1 if self.layout == "columns" else 2)
        planes = len(matrix), rows // taps
        is_whole = not (matrix.is_floating_point() or matrix.is_complex())
        wide = torch.int64 if is_whole else torch.promote_types(matrix.dtype, torch.float64)
        scales = torch.ones(self.kernel, dtype=wide) if weight is None else weight.cpu().to(wide)
        one_window = Windows.of(self.kernel, self.kernel, layout=self.layout)
        scales = one_window.reference_unfold(scales.expand(*planes, *self.kernel))
        sources = self.sources(*planes).flatten()

        def summed(terms):
            sums = torch.zeros(1 + math.prod(planes + self.size), dtype=wide)
            return sums.index_add(0, sources, terms.flatten())[1:].view(*planes, *self.size)

        total = summed(matrix.cpu().to(wide) * scales)
        if reduce == "mean":
            count = summed(scales.expand(matrix.shape)).real
            divisor = count.where(count != 0, 1)
            if total.is_complex():
                total = torch.complex(total.real / divisor, total.imag / divisor)
            else:
                total = total.div(divisor, rounding_mode="floor" if is_whole else None)
            total = total.where(count != 0, 0)
        return total.to(matrix.dtype)


def random_windows(chance, rank, mode, layout):
    """Small, and often with a padding as wide as the mode allows."""
    dims = []
    while len(dims) < rank:
        size = chance.choice([1, 2, 3, 5, 8, 11, 16][: 8 - rank])
        widest = {"reflect": size - 1, "circular": size}.get(mode, 5 if rank < 3 else 2)
        pair = tuple(min(chance.choice([0, 0, 1, 2, 5]), widest) for _ in "ab")
        kernel = chance.randint(1, 6 - rank)
        dilation, stride = chance.choice([1, 1, 2, 3]), chance.choice([1, 1, 2, 3, 4])
        if dilation * (kernel - 1) < size + sum(pair):
            dims.append((size, kernel, dilation, pair, stride))
    return Windows(*zip(*dims, strict=True), mode, layout)


def by_kernels():
    return without_fallback(mock.patch.multiple(portable, unfold_into=None, fold_into=None))


def function_launch(case, reduce="sum"):
    """What a GPU would get for a case of the benchmark's functions."""
    (tensor,), size = case.make_inputs("meta"), case.problem.size
    if case.op == "fold":
        weight, reduce = (case.weight("meta"), "mean") if case.stitched else (None, reduce)
        return fold_launch(tensor, size, case.options, reduce, weight)
    geometry = parse_geometry(len(size), **case.options)
    (launch,) = planned(UNFOLD_ENTRY.function.lower, tensor, *geometry).launches
    return launch


def fold_launch(matrix, size, options, reduce="sum", weight=None):
    arguments = matrix, weight, size, reduce, *parse_geometry(len(size), **options)
    (launch,) = planned(FOLD_ENTRY.function.lower, *arguments).launches
    return launch


def check_unfold(windows, image):
    _check(lambda: windows.unfold(image), windows.expected_unfold(image), [image], assert_same_bits)


def check_fold(windows, matrix, reduce="sum", weight=None):
    """Sums must be exact in any order, as those of `whole_numbers` are."""
    expected = windows.expected_fold(matrix, reduce, weight)
    inputs = [matrix] if weight is None else [matrix, weight]
    _check(lambda: windows.fold(matrix, reduce=reduce, weight=weight), expected, inputs, _equal)


def whole_weights(windows, dtype):
    """As the kernel reads them, so that the sanitizer knows their memory. Some sum to zero."""
    return whole_numbers(windows.kernel, torch.promote_types(dtype, torch.float32).to_real())


def _equal(result, expected):
    """But for the sign of a zero."""
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0)


def _check(call, expected, inputs, compare):
    with by_kernels(), sanitized() as accesses:
        poison_free_memory(expected)
        result = call()
    compare(result, expected)
    assert result.is_contiguous()
    assert result.device == inputs[0].device
    accesses.assert_within(inputs, result)
    accesses.assert_wrote_once(result)
    with without_kernels():
        compare(call(), expected)
