"""Where ATen's CUDA kernel is wrong, the default mode is right, however small or rare the call."""

import contextlib
import math
import random

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import lowered_by, run_script
from tests.support.planning import meta, plan_for
from tests.support.tensors import assert_same_bits, random_tensor, whole_numbers
from torch_tritonops.core.plan import NEEDS_NO_CORRECTION, Coverage, Fill
from torch_tritonops.dispatch import verify
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.ops import layer_norm
from torch_tritonops.families.resample import pooling

aten = torch.ops.aten

pytestmark = pytest.mark.both_routes

verified_or_not = pytest.mark.parametrize("verifies", [False, True], ids=["plain", "verified"])


@contextlib.contextmanager
def corrected(*ops, verifies=False, **options):
    """Nothing is forced, and each op must take its first call."""
    with tto.enable(verify=verifies, **options) as report:
        yield
    assert all(report[op].accelerated and not report[op].declined for op in ops), report
    assert all(report[op].verified == report[op].accelerated * verifies for op in ops), report


def last(x):
    return x.contiguous(memory_format=torch.channels_last)


def nearest_backward(size, mode):
    name = "_upsample_nearest_exact" if "exact" in mode else "upsample_nearest"
    return f"{name}{len(size)}d_backward"


def check_nearest(size, mode, verifies=False, dtype=torch.float32, /, **how):
    """The forward of a plane that holds its own positions shows where each gradient belongs."""
    x = torch.arange(math.prod(size), dtype=dtype, device=DEVICE).view(1, 1, *size).requires_grad_()
    with tto.enable(force=True) if DEVICE == "cpu" else contextlib.nullcontext():  # as on a GPU
        y = F.interpolate(x, mode=mode, **how)
    gradient = whole_numbers(y.shape, dtype)
    with corrected(nearest_backward(size, mode), verifies=verifies):
        (result,) = torch.autograd.grad(y, x, gradient)
    expected = torch.bincount(y.detach().long().flatten(), gradient.flatten(), x.numel())
    assert result.flatten().equal(expected.to(dtype))


@verified_or_not
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("size", "how"),
    [
        ((26, 14), {"size": (44, 46)}),
        ((3, 5), {"scale_factor": 1.3}),
        ((7,), {"size": 7 * 41}),
        ((3, 14, 5), {"size": (4, 46, 3)}),
    ],
    ids=str,
)
def test_the_gradient_of_nearest_goes_to_the_pixels_that_were_read(size, how, mode, verifies):
    check_nearest(size, mode, verifies, **how)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("seed", range(120))
def test_it_does_so_for_any_sizes_and_factors(seed):
    chance = random.Random(seed)
    size = [chance.randint(3, 60 // rank) for rank in [chance.randint(1, 3)] for _ in range(rank)]
    how = {"size": [chance.randint(1, 4 * each) for each in size]}
    if chance.random() < 0.5:
        how = {"scale_factor": [round(chance.uniform(0.4, 4), 1) for _ in size]}
    check_nearest(size, chance.choice(["nearest", "nearest-exact"]), **how)


@pytest.mark.parametrize("factor", [0.5, 5.0, 1e-30, 1e30])
def test_it_does_so_for_a_factor_that_does_not_match_the_sizes(factor):
    gradient = whole_numbers((1, 1, 11))
    with corrected("upsample_nearest1d_backward"):
        result = aten.upsample_nearest1d_backward(gradient, [11], [1, 1, 5], factor)
    expected = [0] * 5
    for output, term in enumerate(gradient.flatten().tolist()):
        expected[min(int(output / factor + 1e-6), 4)] += term
    assert result.flatten().tolist() == expected


@pytest.mark.gpu
def test_it_does_so_past_the_positions_that_float32_holds():
    size, outputs = 2**23 + 77, 2**24 + 2**22 + 1
    x = torch.arange(size, dtype=torch.float32, device=DEVICE)[None, None].requires_grad_()
    y = F.interpolate(x, outputs)
    with corrected("upsample_nearest1d_backward"):
        (result,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert result.flatten().equal(torch.bincount(y.long().flatten(), minlength=size).float())


@verified_or_not
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_channels_last_window_of_minus_infinity_has_its_own_first_pixel(dtype, verifies):
    x = last(torch.full((1, 2, 4, 4), -math.inf, dtype=dtype, device=DEVICE)).requires_grad_()
    with corrected("max_pool2d_with_indices", verifies=verifies):
        y, indices = F.max_pool2d(x, 2, return_indices=True)
        (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert indices.tolist() == [[[[0, 2], [8, 10]]] * 2]
    assert gradient.tolist() == [[[[1, 0, 1, 0], [0] * 4] * 2] * 2]


@verified_or_not
@pytest.mark.parametrize(("size", "bins"), [(50021, 44100), (44100, 50021), (96000, 48000)])
def test_adaptive_pooling_finds_the_bins_of_a_long_signal(size, bins, verifies):
    x = random_tensor((1, 2, size)).requires_grad_()
    gradient = random_tensor((1, 2, bins))
    with corrected("_adaptive_avg_pool2d", "_adaptive_avg_pool2d_backward", verifies=verifies):
        y = F.adaptive_avg_pool1d(x, bins)
        (result,) = torch.autograd.grad(y, x, gradient)
    numbers = torch.arange(bins, device=DEVICE)
    starts, stops = numbers * size // bins, -(-(numbers + 1) * size // bins)
    totals = F.pad(x.double().cumsum(-1), (1, 0))
    means = (totals[..., stops] - totals[..., starts]) / (stops - starts)
    torch.testing.assert_close(y, means.float())
    torch.testing.assert_close(result, torch.autograd.grad(means, x, gradient.double())[0])


@pytest.mark.gpu
@verified_or_not
def test_a_float16_window_may_have_more_elements_than_float16_can_count(verifies):
    x = last(torch.full((1, 8, 512, 512), 3.0, dtype=torch.float16, device=DEVICE)).requires_grad_()
    ops = "_adaptive_avg_pool2d", "_adaptive_avg_pool2d_backward", "avg_pool2d_backward"
    with corrected(*ops, verifies=verifies):
        for y in F.adaptive_avg_pool2d(x, 2), F.avg_pool2d(x, 256):
            assert (y == 3).all()
            assert (torch.autograd.grad(y, x, torch.full_like(y, 2048))[0] == 2**-5).all()


def mean_by_index_reduce(table, ids, terms):
    return table.index_reduce(0, ids, terms, "mean", include_self=False)


def mean_by_scatter_reduce(table, ids, terms):
    return table.scatter_reduce_(0, ids[:, None].expand_as(terms), terms, "mean")


@verified_or_not
@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("mean", [mean_by_index_reduce, mean_by_scatter_reduce])
@pytest.mark.parametrize(
    ("dtype", "rows", "width"),
    [(torch.bfloat16, 3000, 1024), (torch.bfloat16, 900, 1), (torch.float16, 9000, 3)],
    ids=str,
)
def test_a_mean_counts_more_terms_than_its_dtype_can(dtype, rows, width, mean, verifies):
    table, terms = (torch.full((n, width), 2.5, dtype=dtype, device=DEVICE) for n in (3, rows))
    with corrected(mean.__name__.removeprefix("mean_by_"), verifies=verifies):
        result = mean(table, torch.arange(rows, device=DEVICE) % 3, terms)
    assert (result == 2.5).all()


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_it_does_so_where_deterministic_mode_would_only_warn():
    table, terms = (torch.full((n, 4), 2.5, dtype=torch.bfloat16, device=DEVICE) for n in (1, 900))
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with corrected("index_reduce"):
            result = mean_by_index_reduce(table, torch.zeros(900, device=DEVICE).long(), terms)
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert (result == 2.5).all()


@pytest.mark.usefixtures("fresh_plans")
@verified_or_not
def test_the_padded_gradient_of_a_channels_last_average_is_taken_for_every_shape(
    verifies, monkeypatch
):
    """Other small calls wait for admission once their class has had eight plans."""
    monkeypatch.setattr(pooling, "HAS_SHIFTED_GRADIENT", True)
    for kernel in range(3, 4 if verifies else 14):
        x = random_tensor((1, 2, 14, 15))
        window = [kernel] * 2, [1, 1], [1, 1], False, True, None
        gradient = random_tensor(aten.avg_pool2d(x, *window).shape)
        with corrected("avg_pool2d_backward", verifies=verifies):
            result = aten.avg_pool2d_backward(last(gradient), last(x), *window)
        torch.testing.assert_close(result, aten.avg_pool2d_backward(gradient, x, *window))


@pytest.mark.sampled(2)
@pytest.mark.usefixtures("fresh_plans")
@verified_or_not
@pytest.mark.parametrize(
    "kind", ["several dims", "no weight", pytest.param("rms", marks=pytest.mark.gpu)]
)
def test_a_norm_of_many_short_rows_has_whole_gradients_in_the_default_mode(kind, verifies):
    x, gradient = random_tensor((2, 2**16 + 1, 2, 3))
    parameter = torch.ones(2, 3, device=DEVICE, requires_grad=True)
    normalized = F.layer_norm(x.double(), (2, 3))
    if kind == "rms":
        y, normalized = F.rms_norm(x, (2, 3), parameter, 1e-5), F.rms_norm(x, (2, 3), None, 1e-5)
    else:
        y = F.layer_norm(x, (2, 3), **{"bias" if kind == "no weight" else "weight": parameter})
    op = "_fused_rms_norm_backward" if kind == "rms" else "native_layer_norm_backward"
    with corrected(op, verifies=verifies):
        (result,) = torch.autograd.grad(y, parameter, gradient)
    expected = (gradient.double() * (1 if kind == "no weight" else normalized)).sum(0)
    torch.testing.assert_close(result, expected.float(), rtol=1e-5, atol=1e-3)


def test_any_other_norm_is_left_alone_and_is_not_counted():
    x, weight = random_tensor((50, 2, 3)), random_tensor((2, 3)).requires_grad_()
    expected = torch.autograd.grad(F.layer_norm(x, (2, 3), weight), weight, x)[0]
    with tto.enable() as report:
        result = torch.autograd.grad(F.layer_norm(x, (2, 3), weight), weight, x)[0]
        assert not tto.is_enabled("native_layer_norm_backward")
    assert_same_bits(result, expected)
    assert not any("norm" in op for op in report.to_dict()["ops"])


@pytest.mark.gpu
@pytest.mark.exhaustive
@pytest.mark.skipif(not layer_norm.OVERFLOWS_32_BITS, reason="this torch is right")
def test_a_layer_norm_past_2_to_the_32_elements():
    row = torch.arange(1024, dtype=torch.bfloat16, device=DEVICE)
    with corrected("native_layer_norm"):
        y = F.layer_norm(row.expand(2**22 + 8, -1), (1024,))
    torch.testing.assert_close(y[-1], F.layer_norm(row, (1024,)))
    assert y[-1].equal(y[0])


@pytest.mark.gpu
@pytest.mark.exhaustive
def test_a_correction_may_span_more_than_2_to_the_31_elements():
    x = torch.empty((1, 4096, 4100, 128), dtype=torch.bfloat16, device=DEVICE).permute(0, 3, 1, 2)
    x.fill_(-math.inf)[0, -1, -1, -1] = 7
    with corrected("max_pool2d_with_indices"):
        y, indices = F.max_pool2d(x, 4, return_indices=True)
    assert (y[0, -1, -1, -1], indices[0, -1, -1, -1]) == (7, 4096 * 4100 - 1)
    assert indices[0, 0, -1, -1] == 4092 * 4100 + 4096


def test_a_correction_is_planned_past_2_to_the_31_elements():
    window = [2], [2], [0], [1], False
    x = meta((40, 2048, 2048, 16)).permute(0, 3, 1, 2)
    policy = {"force": False, "coverage": Coverage.CORRECTIONS}
    assert plan_for("max_pool2d_with_indices", x, *window, **policy).launches
    with pytest.raises(Exception, match=NEEDS_NO_CORRECTION):
        plan_for("max_pool2d_with_indices", x.contiguous(), *window, **policy)


def test_verify_catches_a_correction_that_is_wrong(monkeypatch):
    monkeypatch.setattr(verify, "mismatches", [])
    lower = OPS["upsample_nearest1d_backward"].lower

    def spoiled(plan, *arguments):
        result = lower(plan, *arguments)
        plan.add(Fill(result.slot, 1))
        return result

    with (
        lowered_by("upsample_nearest1d_backward", spoiled),
        pytest.raises(verify.MismatchError, match="differs from the right result"),
        tto.enable(verify=True),
    ):
        aten.upsample_nearest1d_backward(random_tensor((1, 1, 11)), [11], [1, 1, 5])


@pytest.mark.gate
def test_a_correction_is_made_while_the_gate_is_still_being_built(tmp_path):
    (compiler := tmp_path / "c++").write_text("#!/bin/sh\nsleep 600\n")
    compiler.chmod(0o755)
    script = """
        x = torch.zeros(1, 2, 4, 4, device=DEVICE)
        with tto.enable(compile="background") as report:
            for each in x, x.contiguous(memory_format=torch.channels_last):
                F.max_pool2d(each, 2, return_indices=True)
        print(report["max_pool2d_with_indices"])
    """
    assert run_script(script, CXX=compiler, TORCH_TRITONOPS_CACHE_DIR=tmp_path / "cache") == (
        "Counts(accelerated=1, declined={'the gate is being built in the background': 1})\n"
    )
