"""Convolutions and dynamic filters in float64 PyTorch, and calls of ours that cannot fall back."""

import contextlib
import math
from dataclasses import dataclass
from unittest import mock

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from torch_tritonops.functional.filters import execution
from torch_tritonops.runtime import runner

from .checks import without_fallback
from .sanitizer import sanitized
from .tensors import poison_free_memory, random_tensor
from .windows import Windows

FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


@dataclass(frozen=True)
class Convolution:
    """`channels` and `filters` are those of one group."""

    windows: Windows
    channels: int
    filters: int
    groups: int = 1
    bias: bool = True

    def shapes(self, batch):
        filters = self.groups * self.filters
        image = batch, self.groups * self.channels, *self.windows.size
        return [image, (filters, self.channels, *self.windows.kernel), (filters,)][: 2 + self.bias]

    def __call__(self, image, weight, bias=None):
        _, dilation, padding, stride = self.windows.arguments
        function, mode = getattr(tto.functional, f"conv{len(stride)}d"), self.windows.mode
        return function(
            image, weight, bias, stride, padding, dilation, self.groups, padding_mode=mode
        )

    def reference(self, image, weight, bias=None):
        _, dilation, _, stride = self.windows.arguments
        function = getattr(F, f"conv{len(stride)}d")
        return function(self.windows.padded(image), weight, bias, stride, 0, dilation, self.groups)


@dataclass(frozen=True)
class DynamicFilter:
    windows: Windows
    channels: int
    groups: int = 1

    @property
    def counts(self):
        per_dim = zip(self.windows.size, *self.windows.arguments, strict=True)
        return [(n + sum(pair) - d * (k - 1) - 1) // s + 1 for n, k, d, pair, s in per_dim]

    def shapes(self, batch):
        weight = batch, self.groups, math.prod(self.windows.kernel), *self.counts
        return [(batch, self.groups * self.channels, *self.windows.size), weight]

    def __call__(self, image, weight):
        return tto.functional.dynamic_filter2d(image, weight, *self.windows.arguments)

    def reference(self, image, weight):
        kernel, dilation, _, stride = self.windows.arguments
        columns = F.unfold(self.windows.padded(image), kernel, dilation, 0, stride)
        by_group = columns.view(len(image), self.groups, self.channels, -1, *self.counts)
        return (by_group * weight[:, :, None]).sum(3).flatten(1, 2)


def operands_for(filter, batch=2, dtype=torch.float64):
    return [random_tensor(shape, dtype) for shape in filter.shapes(batch)]


def with_gradients(function, operands, gradient):
    leaves = [each.detach().requires_grad_() for each in operands]
    output = function(*leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, gradient)


def in_tf32(allowed):
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed)


def by_kernels():
    return without_fallback(execution, "_run_portably")


@contextlib.contextmanager
def by_pytorch():
    with (
        mock.patch.object(execution, "_prepared", execution._prepared.__wrapped__),
        mock.patch.object(execution, "has_kernels", return_value=False),
        mock.patch.object(execution, "run", None),
    ):
        yield


@contextlib.contextmanager
def within_bounds():
    """Every access of a call must lie in its operands, its result or its scratch."""
    execute, scratch = execution.execute, []

    def run(plan, kernels, addresses, device):
        sizes = (length * itemsize for length, itemsize in plan.scratch)
        scratch[:] = [torch.full((size,), 0xFF, dtype=torch.uint8, device=device) for size in sizes]
        addresses += [each.data_ptr() for each in scratch]
        runner.run(plan._replace(scratch=()), kernels, addresses, device)

    def checked(first, second, bias, call):
        if call.wanted == 0 and call.geometry.padding_mode != "zeros":
            return execute(first, second, bias, call)  # which calls again, without the padding
        with sanitized() as accesses:
            result = execute(first, second, bias, call)
        operands = [first, second] if bias is None else [first, second, bias]
        accesses.assert_within(operands + scratch, result, scratch)
        return result

    with (
        mock.patch.object(execution, "run", run),
        mock.patch.object(execution, "execute", checked),
        mock.patch("torch_tritonops.functional.filters.derivatives.execute", checked),
        mock.patch("torch_tritonops.functional.filters.ops.execute", checked),
    ):
        yield


def check_filter(filter, operands, tf32=False, store_gradient=lambda tensor: tensor):
    """The output and every gradient, by the kernels and in plain PyTorch.

    Each may be off by one rounding, and by a little of the sum of its terms' magnitudes.
    """
    dtype, exact = operands[0].dtype, [each.cpu().double() for each in operands]
    gradient = store_gradient(random_tensor(filter.reference(*exact).shape, dtype))
    expected = with_gradients(filter.reference, exact, gradient.cpu().double())
    magnitudes = with_gradients(
        filter.reference, [each.abs() for each in exact], gradient.cpu().double().abs()
    )
    limits = torch.finfo(dtype)
    summing = 1e-14 if dtype == torch.float64 else 2e-3 if tf32 else 4e-6
    # What lies in a repeating padding is rounded before it is added to the border.
    bordering = 0 if filter.windows.mode == "zeros" else len(filter.windows.size) * limits.eps

    def compare(results, summing):
        names = "output", "input", "weight", "bias"
        for name, result, right, size in zip(names, results, expected, magnitudes, strict=False):
            assert (result.shape, result.dtype) == (right.shape, dtype), name
            slack = summing + bordering * (name == "input")
            allowed = limits.eps / 2 * (right.abs() + limits.tiny) + slack * size
            assert ((result.cpu() - right).abs() <= allowed).all(), name

    with in_tf32(tf32), within_bounds(), by_kernels():
        for each in expected[:3]:
            poison_free_memory(each.to(dtype))
        results = with_gradients(filter, operands, gradient)
    compare(results, summing)
    with in_tf32(tf32), by_pytorch():
        # PyTorch's own kernels may round a partial sum.
        compare(with_gradients(filter, operands, gradient), summing + 4 * limits.eps)
    return results
