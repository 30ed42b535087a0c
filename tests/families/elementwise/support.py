"""Every elementwise formula as a call, and its comparison with ATen."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import tensors_among
from tests.support.sanitizer import sanitized
from tests.support.tensors import poison_free_memory, random_tensor
from torch_tritonops.families import OPS

aten = torch.ops.aten

FLOATS = torch.float16, torch.bfloat16, torch.float32
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"


class Call(NamedTuple):
    """A parameter that is named `mask` takes bools, and one named `divisor` no integer 0."""

    op: str
    function: Callable
    floats_only: bool = False

    @property
    def parameters(self):
        every = inspect.signature(self.function).parameters.values()
        return [each.name for each in every if each.default is each.empty]

    @property
    def dtypes(self):
        return FLOATS if self.floats_only else OPS[self.op].dtypes

    def inputs(self, make, dtype):
        made = {each: make(torch.bool if each == "mask" else dtype) for each in self.parameters}
        if "divisor" in made and not dtype.is_floating_point:
            made["divisor"].masked_fill_(made["divisor"] == 0, 3)
        return list(made.values())


def _calls():
    for op in (
        *("neg", "abs", "relu", "silu", "gelu", "sigmoid", "tanh", "logical_not", "bitwise_not"),
        *("sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "sin", "cos", "erf", "floor"),
        *("sign", "leaky_relu", "hardtanh", "hardswish", "hardsigmoid", "softplus"),
    ):
        yield op, Call(op, lambda x, op=op: getattr(aten, op)(x))
    for op in (
        *("add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max"),
        *("logical_and", "logical_or", *COMPARISONS, "rsub", "_prelu_kernel"),
        *(f"bitwise_{each}" for each in ("and", "or", "xor", "left_shift", "right_shift")),
        *(f"{each}_backward" for each in ("silu", "gelu", "sigmoid", "tanh")),
        *("hardswish_backward", "hardsigmoid_backward"),
    ):
        yield op, Call(op, lambda x, y, op=op: getattr(aten, op)(x, y))
    for op in "remainder", "fmod":
        yield op, Call(op, lambda x, divisor, op=op: getattr(aten, op)(x, divisor))
    for exponent in 2, 3, 0.5, -0.5, -1, -2:
        yield f"pow {exponent}", Call("pow", lambda x, exponent=exponent: x.pow(exponent))
    for at, name in enumerate(("_prelu_kernel_backward", "_prelu_kernel_backward weight")):
        yield (
            name,
            Call(name.split()[0], lambda x, y, z, at=at: aten._prelu_kernel_backward(x, y, z)[at]),
        )
    with_a_number = "add", "sub", "mul", "div", "remainder", "fmod", "clamp_min", "clamp_max"
    for op in *with_a_number, *COMPARISONS:
        yield f"{op} 3", Call(op, lambda x, op=op: getattr(torch, op)(x, 3))
        yield f"{op} 0.1", Call(op, lambda x, op=op: getattr(torch, op)(x, 0.1), True)
    yield from {
        "add alpha": Call("add", lambda x, y: x.add(y, alpha=0.3), True),
        "add number alpha": Call("add", lambda x: x.add(0.7, alpha=0.3), True),
        "sub alpha": Call("sub", lambda x, y: x.sub(y, alpha=3)),
        "sub zero alpha": Call("sub", lambda x, y: x.sub(y, alpha=0)),
        "sub from a number": Call("rsub", lambda x: 0.1 - x, True),
        "div by zero": Call("div", lambda x: x / -0.0),
        "div of a number": Call("div", lambda x: torch.div(0.1, x)),
        "addcmul": Call("addcmul", lambda x, y, z: x.addcmul(y, z)),
        "addcmul value": Call("addcmul", lambda x, y, z: x.addcmul(y, z, value=0.3), True),
        "addcdiv": Call("addcdiv", lambda x, y, z: x.addcdiv(y, z)),
        "addcdiv value": Call("addcdiv", lambda x, y, z: x.addcdiv(y, z, value=0.3)),
        "lerp": Call("lerp", lambda x, y, z: x.lerp(y, z)),
        "lerp 0.1": Call("lerp", lambda x, y: x.lerp(y, 0.1)),
        "lerp 0.999": Call("lerp", lambda x, y: x.lerp(y, 0.999)),
        "bitwise_and 1": Call("bitwise_and", lambda x: x & True),
        "leaky_relu 0.2": Call("leaky_relu", lambda x: F.leaky_relu(x, 0.2)),
        "leaky_relu_backward": Call(
            "leaky_relu_backward", lambda x, y: aten.leaky_relu_backward(x, y, 0.2, False)
        ),
        "hardtanh 0 6": Call("hardtanh", lambda x: F.hardtanh(x, 0, 6)),
        "hardtanh_backward": Call(
            "hardtanh_backward", lambda x, y: aten.hardtanh_backward(x, y, -0.1, 3)
        ),
        "softplus 0.3": Call("softplus", lambda x: F.softplus(x, 0.3, 0.5)),
        "softplus_backward": Call(
            "softplus_backward", lambda x, y: aten.softplus_backward(x, y, 0.3, 0.5)
        ),
        "native_dropout_backward": Call(
            "native_dropout_backward",
            lambda x, mask: aten.native_dropout_backward(x, mask, 1 / 0.9),
        ),
        "where": Call("where", lambda mask, x, y: torch.where(mask, x, y)),
        "where number": Call("where", lambda mask, x: torch.where(mask, x, 0.1), True),
        "masked_fill": Call("masked_fill", lambda x, mask: x.masked_fill(mask, 1)),
        "masked_fill nan": Call(
            "masked_fill", lambda x, mask: x.masked_fill(mask, torch.nan), True
        ),
        "clamp": Call("clamp", lambda x, y, z: x.clamp(y, z)),
        "clamp below": Call("clamp", lambda x, y: x.clamp(min=y)),
        "clamp numbers": Call("clamp", lambda x: x.clamp(0, 6)),
        "clamp tiny": Call("clamp", lambda x: x.clamp(1e-12, 1e10 if x.is_cuda else 1e4), True),
        "clamp crossed": Call("clamp", lambda x: x.clamp(0.3, -0.0), True),
        "clamp above zero": Call("clamp", lambda x: x.clamp(max=-0.0), True),
        "gelu tanh": Call("gelu", lambda x: F.gelu(x, approximate="tanh")),
        "gelu_backward tanh": Call(
            "gelu_backward", lambda x, y: aten.gelu_backward(x, y, approximate="tanh")
        ),
        "threshold_backward": Call(
            "threshold_backward", lambda x, y: aten.threshold_backward(x, y, 0)
        ),
        "threshold_backward 0.1": Call(
            "threshold_backward", lambda x, y: aten.threshold_backward(x, y, 0.1), True
        ),
    }.items()


CALLS = dict(_calls())

OF_FLOATS = {name: call for name, call in CALLS.items() if torch.float32 in call.dtypes}

each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def values(shape, dtype=torch.float32):
    """Integers are few, so that they tie."""
    if dtype.is_floating_point or dtype is torch.bool:
        return random_tensor(shape, dtype)
    return torch.randint(-4 * dtype.is_signed, 9, shape, dtype=dtype, device=DEVICE)


def natively():
    """On the CPU, oneDNN's gelu has strides of its own, and ignores those of `out`."""
    return torch.backends.mkldnn.flags(False, allow_tf32=None)


def check(op, function, *inputs):
    """Our kernel gives ATen's result, and touches nothing else. The call is not in place."""
    with natively():
        expected = function(*inputs)
    poison_free_memory(expected)
    with tto.enable(include=op, force=True) as report, sanitized() as accesses:
        result = function(*inputs)
    assert (report[op].accelerated, report[op].declined) == (1, {})
    assert result.stride() == expected.stride()
    assert_as_aten(result, expected, inputs)
    return result, accesses


def check_accesses(op, function, *inputs):
    result, accesses = check(op, function, *inputs)
    accesses.assert_within(tensors_among(*inputs), result)
    accesses.assert_wrote_once(result)


def assert_as_aten(result, expected, inputs=()):
    """On a GPU every bit is the same. ATen's kernels for the CPU round at other places."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if not result.is_cuda:
        is_half = result.dtype in FLOATS[:2]
        bounds = {"rtol": 0.03, "atol": 0.03} if is_half else {}
        return torch.testing.assert_close(result, expected, equal_nan=True, **bounds)
    wrong = _bits(result) != _bits(expected)
    shown = [each for each in (*tensors_among(inputs), result, expected) if each.is_cuda]
    assert not wrong.any(), (
        int(wrong.sum()),
        [[hex(x) for x in _bits(each).expand_as(wrong)[wrong][:4].tolist()] for each in shown],
    )


def _bits(tensor):
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))
