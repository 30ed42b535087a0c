"""Each formula in each dtype and form, against ATen."""

import itertools

import pytest
import torch

import torch_tritonops as tto
from tests.families.elementwise.support import (
    CALLS,
    COMPARISONS,
    assert_as_aten,
    check,
    each_call,
    natively,
    values,
)
from tests.support import DEVICE
from tests.support.checks import ELEMENTWISE, accelerated, declined
from tests.support.planning import meta, planned
from tests.support.tensors import assert_same_bits, laid_out
from torch_tritonops.core.plan import Decline, Scalar
from torch_tritonops.dispatch.schema import schema_of
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.kernels.arithmetic import CLAMP_KEEPS_TIES

pytestmark = pytest.mark.gate

SHAPE = 3, 5, 8
PREDICATES = *COMPARISONS, "logical_and", "logical_or", "logical_not"


def operands(call, dtype):
    """The first is sliced and permuted."""
    first, *others = call.inputs(lambda each: values(SHAPE, each), dtype)
    return laid_out(first, (1, 0, 2), gap=1), *others


@each_call
def test_every_dtype(call):
    for dtype in call.dtypes:
        check(call.op, call.function, *operands(call, dtype))


def dtype_for(overload):
    return torch.int32 if overload.startswith("bitwise") else torch.float32


def arguments_for(overload):
    def made(parameter):
        is_number = overload.startswith("masked_fill") and parameter.name == "value"
        if "Tensor" not in str(parameter.type):
            return False if str(parameter.type) == "bool" else 0.5
        if is_number:
            return torch.tensor(0.5)
        return values(
            SHAPE, torch.bool if parameter.name in ("mask", "condition") else dtype_for(overload)
        )

    return [made(each) for each in schema_of(overload).arguments if not each.kwarg_only]


@pytest.mark.parametrize(
    ("op", "overload"), [(op, each) for op in sorted(ELEMENTWISE) for each in OPS[op].overloads]
)
def test_every_overload_writes_its_result_and_no_further(op, overload):
    if op == "masked_fill" and overload.endswith("Tensor") and DEVICE == "cpu":
        pytest.skip("only a GPU tells a tensor on the CPU from its own")
    name, _, form = overload.partition(".")
    function, arguments = (
        getattr(getattr(torch.ops.aten, name), form or "default"),
        arguments_for(overload),
    )
    outs = [each.name for each in schema_of(overload).arguments if each.is_out]
    dtype = torch.bool if outs and op in PREDICATES else dtype_for(overload)

    def run(scope):
        torch.manual_seed(1)
        memory = values((4, 6, 11), dtype)
        written = memory[1:, :5, 2:10]
        given = [written, *arguments[1:]] if name.endswith("_") else arguments
        version = written._version
        with scope:
            result = function(*given, **dict.fromkeys(outs, written))
        result = result[-1] if isinstance(result, tuple) else result
        assert (
            (result is written) == (written._version > version) == bool(outs or given[0] is written)
        )
        return result, memory

    for ours, native in zip(run(accelerated(op)), run(natively()), strict=True):
        assert ours.stride() == native.stride()
        assert_as_aten(ours, native)


@pytest.mark.parametrize(
    "call", [lambda x, y: x.mul_(x), lambda x, y: torch.mul(y, x, out=x)], ids=["twice", "out"]
)
@pytest.mark.parametrize("side", [9, 400])
def test_the_result_may_replace_an_input(call, side):
    x, y = values((side, side)), values((side, side)).T
    expected = call(x.clone(), y)
    with accelerated("mul"):
        call(x, y)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", OPS["fill_"].dtypes, ids=str)
@pytest.mark.parametrize("value", [True, 7, 2.7, -0.0])
def test_a_fill_writes_its_view_and_no_further(dtype, value):
    memory = values((5, 9, 40), dtype)
    expected = memory.clone()
    expected[1:, ::2, 8:].mT.fill_(value)
    with accelerated("fill_"):
        memory[1:, ::2, 8:].mT.fill_(value)
    assert_same_bits(memory, expected)


@pytest.mark.parametrize("wide", [torch.float32, torch.float16], ids=str)
def test_in_place_the_result_is_rounded_once(wide):
    x, y = values((7, 9), torch.bfloat16), values((9,), wide)
    expected = (x.float() + y.float()).bfloat16()
    with accelerated("add"):
        x += y
    assert_same_bits(x, expected)


def test_a_number_stays_in_float32_and_a_divisor_becomes_a_factor():
    x = values((50, 8), torch.bfloat16).T
    with accelerated("mul", "div"):
        product, quotient = x * 0.1, x.float() / 3
    assert_same_bits(product, (x.float() * 0.1).bfloat16())
    assert_same_bits(quotient, x.float() * torch.tensor(1 / 3))


def test_zeros_keep_the_signs_that_aten_gives_them():
    zeros = torch.tensor([0.0, -0.0], device=DEVICE)
    with accelerated("neg", "abs", "maximum", "minimum", "relu"):
        results = -zeros, abs(zeros), zeros.maximum(zeros.flip(0)), zeros.minimum(zeros.flip(0))
        results += (zeros.relu(),)
    signs = [[1, 0], [0, 0], [0, 0], [1, 1], [0, CLAMP_KEEPS_TIES]]
    assert [each.signbit().tolist() for each in results] == signs


@pytest.mark.parametrize("name", ["maximum", "clamp", "clamp numbers", "relu", "where"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_choice_keeps_a_nans_payload(name, dtype):
    call = CALLS[name]
    nans = torch.full(SHAPE, -2, dtype=getattr(torch, f"int{8 * dtype.itemsize}"), device=DEVICE)
    inputs = call.inputs(lambda each: nans.view(each) if each is dtype else nans < 0, dtype)
    with accelerated(call.op):
        result = call.function(*inputs)
    assert_same_bits(result, nans.view(dtype))


def test_any_byte_but_zero_is_true():
    mask = torch.tensor([0, 1, 2, 255], dtype=torch.uint8, device=DEVICE).view(torch.bool)
    with accelerated("mul"):
        assert (torch.full((2, 4), 3.0, device=DEVICE) * mask).tolist() == [[0, 3, 3, 3]] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int16, torch.bool], ids=str)
def test_a_tensor_on_the_cpu_with_no_dims_is_a_number(dtype):
    x, number = values((9, 7), torch.float16).T, torch.tensor(2.7).to(dtype)
    for op, call in (
        ("mul", lambda x, y: y * x),
        ("div", lambda x, y: x / y),
        ("lt", lambda x, y: y < x),
        ("maximum", torch.maximum),
        ("where", lambda x, y: torch.where(x > 0, y, x)),
        ("masked_fill", lambda x, y: x.masked_fill(x > 0, y)),
    ):
        check(op, call, x, number)
    if dtype is not torch.float64:
        check("add", torch.add, values((9, 7), torch.int8), number)


@pytest.mark.parametrize(
    ("op", "reason", "call"),
    [
        ("add", "torch.float64 is not supported", lambda x: x + x[0].double()),
        ("mul", "the result would have the default dtype", lambda x: x.long() * 0.5),
        ("mul", "a number is complex", lambda x: x * 1j),
        ("div", "torch.int64 is not supported", lambda x: x.long() / 2),
        ("add", "the scalar does not fit the dtype", lambda x: x.byte() + 300),
        ("clamp", "the scalar does not fit the dtype", lambda x: x.clamp(torch.nan, 1)),
        ("pow", "ATen has no formula for this exponent", lambda x: x**1.7),
        ("sqrt", "torch.int64 is not supported", lambda x: x.long().sqrt()),
        ("neg", "ATen is as fast for an empty result", lambda x: -x[:0]),
        ("add", "out overlaps an input", lambda x: x[:, :2].add_(x[:, 2:4])),
    ],
)
def test_what_is_left_to_aten(op, reason, call):
    x = values((4, 6)).abs()
    expected = call(x.clone())
    with declined(op, reason, force=True):
        result = call(x)
    assert_same_bits(result, expected)


def aliased(x):
    return x.view(-1)[1:], x.view(-1)[:-1]


ERRORS = {
    "shapes": lambda x: x + x[:, :5],
    "in place, larger": lambda x: x[0].add_(x),
    "in place, wider kind": lambda x: x.long().add_(x),
    "in place, expanded": lambda x: x[:1].expand(4, 6).mul_(x),
    "partial overlap": lambda x: torch.Tensor.add_(*aliased(x)),
    "out overlaps": lambda x: torch.neg(aliased(x)[0], out=aliased(x)[1]),
    "out of a narrower kind": lambda x: torch.mul(x, 2, out=x.long()),
    "bool minus": lambda x: x - True,
    "minus bool": lambda x: -(x > 0),
    "relu of bool": lambda x: (x > 0).relu(),
    "bool alpha": lambda x: x.add(x, alpha=True),
    "float alpha": lambda x: x.long().add(x.long(), alpha=0.5),
    "complex alpha": lambda x: x.add(x, alpha=1j),
    "no limit": lambda x: x.clamp(),
    "float limit in place": lambda x: x.long().clamp_(0.5),
    "float mask": lambda x: x.masked_fill(x, 1),
    "float condition": lambda x: torch.where(x, x, x),
    "fill too large": lambda x: x.half().masked_fill(x > 0, 1e9),
    "approximation": lambda x: torch.nn.functional.gelu(x, approximate="other"),
    "bitwise floats": lambda x: x & x,
    "lerp to another dtype": lambda x: x.lerp(x.half(), 0.5),
    "addcdiv of integers": lambda x: x.addcdiv(x.long(), x.long()),
    "fill too large for bytes": lambda x: x.view(torch.uint8)[:, 1:].fill_(256),
    "silu of integers": lambda x: torch.nn.functional.silu(x.long()),
}


@pytest.mark.parametrize("call", ERRORS.values(), ids=ERRORS)
def test_bad_input_raises_pytorchs_error_and_writes_nothing(call):
    x = values((4, 6))
    before = x.clone()
    with pytest.raises(RuntimeError) as native:
        call(x)
    with tto.enable(force=True) as report, pytest.raises(native.type) as ours:
        call(x)
    assert str(ours.value) == str(native.value)
    assert sum(sum(report[op].declined.values()) for op in ELEMENTWISE) == 1
    assert_same_bits(x, before)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.bool], ids=str)
def test_numbers_at_the_ends_of_an_integers_range(dtype):
    x = values((4, 6), dtype).T
    ops = torch.add, torch.sub, torch.mul, torch.lt, torch.eq, torch.clamp_min, torch.clamp_max

    def outcome(op, number):
        try:
            return (result := op(x, number)).dtype, result.tolist()
        except RuntimeError as error:
            return str(error)

    numbers = True, -1, -128, -129, -255, 128, 255, 256, -(2**31), 2**31, -(2**63), 2**63
    calls = list(itertools.product(ops, numbers))
    with tto.enable(force=True) as report:
        ours = [outcome(*call) for call in calls]
    assert report["lt"].accelerated
    assert [call for call, each in zip(calls, ours, strict=True) if outcome(*call) != each] == []


@pytest.mark.parametrize(
    ("op", "arguments", "reason"),
    [
        ("clamp", (meta(3), Scalar(0, float, torch.float32), None), "a limit is a tensor on"),
        ("clamp", (meta(3), Scalar(0, float), meta(3)), "a limit is a tensor on"),
        ("mul", (Scalar(0, int), Scalar(1, int)), "every operand is a number"),
        ("where", (meta(3, torch.bool), Scalar(0, float), Scalar(1, int)), "the default dtype"),
    ],
)
def test_numbers_where_aten_wants_tensors_are_left_to_it(op, arguments, reason):
    with pytest.raises(Decline, match=reason):
        planned(OPS[op].lower, *arguments)
