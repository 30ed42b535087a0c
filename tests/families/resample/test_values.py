"""Results against ATen's: its bits on a GPU, and its values in the interpreter."""

import math

import pytest
import torch
import torch.nn.functional as F

from benchmarks.families.resample.cases import with_backward
from benchmarks.families.resample.random_resamplings import random_cases
from tests.support import DEVICE
from tests.support.checks import accelerated
from tests.support.planning import meta
from tests.support.tensors import LAYOUTS, assert_same_bits, random_bits, random_tensor
from torch_tritonops.families.resample import tiles

from .support import CALLS, DTYPES, cases_of, check, last, with_special_values

aten = torch.ops.aten


@pytest.fixture
def large_blocks(monkeypatch, fresh_plans):
    """A small call gets the blocks of one that fills the GPU."""
    monkeypatch.setattr(tiles, "_BUSY_THREADS", 0)


def varied(names):
    """Each name with both layouts. The dtypes take turns."""
    pairs = [(name, layout) for name in names for layout in (torch.Tensor.contiguous, last)]
    cases = [
        pytest.param(name, layout, DTYPES[at % 3], id=f"{name}-{layout.__name__}")
        for at, (name, layout) in enumerate(pairs)
    ]
    return pytest.mark.parametrize(("name", "layout", "dtype"), cases)


@pytest.mark.sampled(24)
@pytest.mark.usefixtures("large_blocks")
@varied(CALLS)
def test_both_passes(name, layout, dtype):
    # ATen's backward on the CPU breaks this one's tie the other way.
    passes = 1 if DEVICE == "cpu" and name.startswith("exact, to one") else 2
    for case in cases_of(name, dtype, layout)[:passes]:
        check(case)
        if DEVICE == "cuda" and not case.rounds_otherwise:
            first, *others = case.make_inputs(DEVICE)
            check(case, (with_special_values(first), *others))


@pytest.mark.gpu
@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, last])
@pytest.mark.parametrize(
    "name", ["overhang, 2d", "uneven bins, 2d", "even bins, 2d", "linear, doubled, 2d"]
)
def test_each_layout_and_dtype_has_its_own_roundings(name, layout, dtype):
    for case in cases_of(name, dtype, layout):
        inputs = case.make_inputs(DEVICE)
        check(case, inputs)
        # ATen's atomics meet no other term in even bins, and it has none in channels last.
        if "bins" in name and ("uneven" not in name or layout is last):
            with accelerated(case.op):
                result = case.result(case.function(), inputs)
            assert_same_bits(result, case.result(case.function(), inputs))


@pytest.mark.sampled(6)
@pytest.mark.both_routes
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "name", ["max with overlap, 2d", "linear, doubled, 2d", "reflection, narrow, 3d"]
)
def test_any_strides(name, layout):
    for case in cases_of(name, planes=(3, 6)):
        check(case, tuple(map(layout, case.make_inputs(DEVICE)[:1])) + case.make_inputs(DEVICE)[1:])


@pytest.mark.sampled(8)
@pytest.mark.usefixtures("large_blocks")
@pytest.mark.parametrize("case", list(random_cases(42, bits=(13, 15))), ids=lambda case: case.name)
def test_random_calls(case):
    check(case)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "name", ["overhang, 2d", "dilated max, 3d", "uneven bins, 2d", "replication, cropped, 1d"]
)
def test_an_input_without_a_batch(name):
    size, op, *arguments = CALLS[name]
    x = meta((5, *size))
    for case in with_backward(op, name, x, *arguments):
        check(case)


@pytest.mark.sampled(2)
@varied(["nearest, doubled, 2d", "exact, a fraction, 3d"])
def test_bytes_are_upsampled(name, layout, dtype):
    check(cases_of(name, torch.uint8, layout)[0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_copy_keeps_every_bit(dtype):
    x = random_bits((2, 3, 6, 8), dtype)
    with accelerated("upsample_nearest2d", "reflection_pad2d"):
        doubled, padded = F.interpolate(x, scale_factor=2), F.pad(x, (1, 1, 1, 1), "reflect")
    assert_same_bits(doubled[..., 1::2, ::2], x)
    assert_same_bits(padded[..., 0, 1:-1], x[..., 1, :])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_first_of_equals_and_the_last_nan_are_chosen(dtype):
    rows = [[1, 3, 3, 2], [math.nan, 9, math.nan, math.inf], [-math.inf] * 4, [-0.0, 0, -1, 0]]
    x = torch.tensor(rows, dtype=dtype, device=DEVICE).view(1, 1, 16)
    with accelerated("max_pool2d_with_indices"):
        values, indices = F.max_pool1d(x, 4, return_indices=True)
    assert indices.tolist() == [[[1, 6, 8, 12]]]
    assert_same_bits(values, x[..., [1, 6, 8, 12]])


def test_the_gradient_of_a_padded_average_is_right_in_channels_last():
    """Before torch 2.14 ATen's is shifted by the padding."""
    x = last(random_tensor((1, 4, 2, 2))).requires_grad_()
    gradient = torch.arange(9.0, device=DEVICE).view(3, 3).expand(1, 4, 3, 3)
    with accelerated("avg_pool2d_backward"):
        F.avg_pool2d(x, 2, 1, 1).backward(gradient)
    assert x.grad[0, 3].tolist() == [[2, 3], [5, 6]]


def test_a_gradient_is_summed_in_float32_and_repeats():
    """In bfloat16 a sum of ones stops at 256."""
    x = torch.zeros(1, 2, 3, dtype=torch.bfloat16, device=DEVICE)
    gradient = random_tensor((1, 2, 1002), torch.bfloat16)
    with accelerated("replication_pad1d_backward"):
        ones = aten.replication_pad1d_backward(torch.ones_like(gradient), x, (0, 999))
        results = [aten.replication_pad1d_backward(gradient, x, (0, 999)) for _ in range(2)]
    assert ones.tolist() == [[[1, 1, 1000]] * 2]
    assert_same_bits(*results)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_mean_is_the_ieee_quotient(dtype):
    """With ties between subnormals, infinities and overflow."""
    x = random_bits((1, 1, 1, 4096), dtype)
    x[..., :2048] = (
        torch.arange(2048, device=DEVICE) * torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    )
    for divisor in 6, 9, 82, 2**16 - 1:
        with accelerated("avg_pool2d"):
            result = F.avg_pool2d(x, 1, divisor_override=divisor)
        expected = (x.double() / divisor).float().to(dtype)
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_filter_far_from_the_origin_is_not_moved_by_a_rounding(mode):
    x, ratio = random_tensor((1, 1, 2, 20000)), float(torch.tensor(1.7))
    options = {"scale_factor": (1, 1 / ratio), "mode": mode, "antialias": True}
    with accelerated(f"_upsample_{mode}2d_aa"):
        result = F.interpolate(x, **options)
    torch.testing.assert_close(result, F.interpolate(x.double(), **options).float())
