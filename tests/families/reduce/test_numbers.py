"""Large means, outliers, NaNs, infinities and zeros."""

import pytest
import torch

from tests.support import DEVICE
from tests.support.checks import accelerated
from tests.support.planning import meta
from tests.support.tensors import assert_same_bits

from .support import (
    BACK,
    BATCH,
    GROUP,
    LAYER,
    assert_accurate,
    batch,
    group,
    last,
    layer,
    ours,
    summed,
)

NORMS = {
    "in registers": layer(LAYER, meta((40, 768))),
    "by steps": layer(LAYER, meta((3, 20000))),
    "split": group(GROUP, meta((2, 8, 20000)), 1),
    "down the columns": batch(BATCH, last(meta((8, 12, 20, 20)))),
}
each_norm = pytest.mark.parametrize("case", NORMS.values(), ids=NORMS)


@each_norm
def test_a_mean_of_1e4_with_a_spread_of_1(case):
    x, *rest = case.make_inputs(DEVICE)
    inputs = x + 1e4, *rest
    (y, *statistics), (exact, *others) = ours(case, inputs), case.exact(inputs)
    assert_accurate(statistics, others, units=0.25)
    assert (statistics[0] - others[0]).abs().max() < 0.51 * 2**-10  # half a unit
    assert (y - exact).abs().max() < 0.6 * 2**-10 * rest[0].abs().max()


@each_norm
@pytest.mark.parametrize("place", [0, 0.25, 0.5])
def test_an_outlier_is_no_shift(case, place):
    x, *rest = case.make_inputs(DEVICE)
    index = [int(place * size) for size in x.shape]
    index[int(case.op == BATCH)] = slice(None)
    x[tuple(index)] = 3e4
    assert_accurate(ours(case, (x, *rest))[1:], case.exact((x, *rest))[1:])


def spiked(x, period):
    x[..., ::period] += 77.7


PATTERNS = {
    "spikes at the quarters": lambda rows: spiked(rows, rows.shape[-1] // 4),
    "spikes at each step": lambda rows: spiked(rows, 256),
    "a far start": lambda rows: rows[..., :300].add_(77.7),
    "a far end": lambda rows: rows[..., -3:].add_(77.7),
    "a ramp": lambda rows: rows.add_(torch.linspace(1e3, 1001, rows.shape[-1], device=DEVICE)),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
@pytest.mark.parametrize(
    "case",
    [
        layer(LAYER, meta((2, 2**20))),
        layer(LAYER, meta((300, 20000))),
        layer(LAYER, meta((40, 768))),
        batch(BATCH, meta((1, 2**15, 12)).mT),
    ],
    ids=["split", "read twice", "in registers", "down the columns"],
)
def test_a_variance_is_accurate_on_any_data(case, pattern):
    x, *rest = case.make_inputs(DEVICE)
    pattern(x.mul_(0.01))
    rstd, exact = ours(case, (x, *rest))[2], case.exact((x, *rest))[2]
    assert (rstd / exact - 1).abs().max() < 3e-7


def test_the_rstd_of_a_backward_in_evaluation_is_rounded_once():
    ones, variance = torch.ones(2, 300, 4, device=DEVICE), torch.rand(300, device=DEVICE)
    weight, eps = torch.ones_like(variance), 2**-10
    arguments = ones, ones, weight, weight, variance, weight, weight, False, eps, [True] * 3
    with accelerated("native_batch_norm_backward"):
        gradient = torch.ops.aten.native_batch_norm_backward(*arguments)[0]
    assert_same_bits(gradient[0, :, 0], (variance.double() + eps).rsqrt().float())


@each_norm
def test_a_constant_has_no_variance(case):
    x, *rest = case.make_inputs(DEVICE)
    _, mean, rstd, *_ = ours(case, (torch.full_like(x, 12345.678), *rest))
    assert_same_bits(mean, torch.full_like(mean, 12345.678))
    torch.testing.assert_close(rstd, torch.full_like(rstd, 1e-5**-0.5), rtol=1e-6, atol=0)


@pytest.mark.sampled(4)
@each_norm
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_what_is_not_finite_spoils_its_own_statistic_and_no_other(case, value):
    x, *rest = case.make_inputs(DEVICE)
    x[(-1,) * x.ndim] = value  # the element that spare lanes read again
    for result, native in zip(ours(case, (x, *rest)), case.exact((x, *rest)), strict=True):
        assert result.isfinite().equal(native.isfinite())
    y = ours(case, (x, *rest))[0]
    assert y.isnan().equal(case.result(case.function(), (x, *rest)).isnan())


def test_a_row_of_one_element_has_no_gradient():
    case = layer(LAYER + BACK, meta((100, 1)))
    assert not ours(case, case.make_inputs(DEVICE))[0].any()


@pytest.mark.parametrize("shape", [(6, 5), (6, 70001)])
def test_special_values_in_a_sum(shape):
    x = torch.ones(shape, device=DEVICE)
    x[0] = -0.0
    x[1, -1], x[2, 0], x[3, -1] = torch.inf, -torch.inf, torch.nan
    x[4, 0], x[4, -1] = torch.inf, -torch.inf
    x[5] = 2.0**-149
    expected = torch.tensor([0, torch.inf, -torch.inf, torch.nan, torch.nan, shape[1] * 2.0**-149])
    (total,) = ours(summed(meta(shape), (1,)), (x,))
    torch.testing.assert_close(total.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    assert not total[0].signbit()


def test_a_lone_float32_sum_is_rounded_once():
    x = torch.randn(300001, device=DEVICE)
    assert_same_bits(ours(summed(meta(x.shape), (0,)), (x,))[0], x.double().sum().float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_terms_are_converted_before_they_are_added(dtype):
    x = torch.tensor([[1 + 2.0**-13, -1]], device=DEVICE)
    assert ours(summed(meta(x.shape), (1,), dtype=dtype), (x,))[0].tolist() == [0]


def test_float16_does_not_overflow_on_the_way():
    x = torch.full((2, 4096), 60000.0, dtype=torch.float16, device=DEVICE)
    assert ours(summed(meta(x.shape, x.dtype), (1,), "mean"), (x,))[0].tolist() == [60000] * 2
