"""Convolutions and dynamic filters in float64 PyTorch, and calls of ours that cannot fall back."""

import math
from dataclasses import dataclass
from unittest import mock

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.windows.support import Windows
from tests.support.checks import tensors_among, without_fallback, without_kernels
from tests.support.planning import H100, meta, planned
from tests.support.sanitizer import sanitized
from tests.support.tensors import poison_free_memory, random_tensor
from torch_tritonops.core.plan import Coverage
from torch_tritonops.dispatch import routes
from torch_tritonops.families.conv.problem import DGRAD, FPROP, WGRAD
from torch_tritonops.functional.filters.calls import CONVOLUTION, DYNAMIC_FILTER, Call
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.runtime import INTERPRETED, executor, interpreter
from torch_tritonops.runtime.loader import Compile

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
    kinds = CONVOLUTION, DYNAMIC_FILTER
    return without_fallback(*[mock.patch.dict(vars(kind), portable=None) for kind in kinds])


def within_bounds():
    """In the interpreter, each access of a call must lie in its operands, result or workspace."""

    def checked(entry, *arguments):
        call, allocated = executor.Call(entry, arguments), []

        def poisoned(like, device):
            memory = torch.full((like.span,), 0xFF, dtype=torch.uint8).view(like.dtype)
            allocated.append(memory.as_strided(like.sizes, like.strides))
            return allocated[-1]

        if call.prepare(Coverage.ALL, force=True, compile=Compile.WAIT):
            return None
        with mock.patch.object(interpreter, "allocate", poisoned), sanitized() as accesses:
            result = call.run()
        accesses.assert_within(tensors_among(*arguments) + allocated, allocated[-1], allocated)
        return result

    return mock.patch.object(routes, "execute", checked if INTERPRETED else routes.execute)


def filter_plans(call, shapes, dtype, tf32=False, device=H100):
    """What a GPU would get for dgrad, wgrad and fprop."""

    def plan(direction):
        # A repeating padding's gradient goes by way of one without padding.
        mode = "zeros" if direction == DGRAD else call.geometry.padding_mode
        geometry = call.geometry._replace(padding_mode=mode)
        each = call._replace(direction=direction, shape=shapes[direction], geometry=geometry)
        operands = [meta(shape, dtype) for at, shape in enumerate(shapes) if at != direction]
        if call.channels_last:
            operands = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in operands]
        return planned(each.lower, tf32, *operands, device=device)

    return [plan(DGRAD), plan(WGRAD), plan(FPROP)]


def convolution_plans(workload, dtype=torch.bfloat16, tf32=False, device=H100):
    image, kernel, groups = tuple(workload["shape"]), workload["kernel"], workload.get("groups", 1)
    rank, mode = len(image) - 2, workload.get("padding_mode", "zeros")
    options = kernel, 1, workload["padding"], workload["stride"], mode, "columns"
    call = Call(CONVOLUTION, FPROP, (), True, groups, parse_geometry(rank, *options))
    weight = workload["out_channels"], image[1] // groups, *[kernel] * rank
    shapes = [image, weight, call.describe(image, weight).output_shape]
    return filter_plans(call, shapes, dtype, tf32, device)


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
    with in_tf32(tf32), without_kernels():
        # PyTorch's own kernels may round a partial sum.
        compare(with_gradients(filter, operands, gradient), summing + 4 * limits.eps)
    return results
