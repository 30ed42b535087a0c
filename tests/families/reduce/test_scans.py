"""Running sums, products and log-sum-exps, against ATen's in float64."""

import functools
import math
import random

import pytest
import torch

from tests.support import DEVICE
from tests.support.checks import accelerated, declined, same_outcome
from tests.support.planning import kernels_of, meta
from tests.support.sanitizer import sanitized
from tests.support.tensors import LAYOUTS, assert_same_bits, poison_free_memory, random_tensor
from torch_tritonops.core.device.addressing import Bits
from torch_tritonops.core.plan import REORDERED, Coverage, Decline
from torch_tritonops.families.expressions.schedule import scans

pytestmark = pytest.mark.gate

OPS = {"cumsum": torch.cumsum, "cumprod": torch.cumprod, "_logcumsumexp": torch.logcumsumexp}

# Short and long lines, along memory and across it. The last five are cut into shares.
LINES = (
    *(((7,), 0), ((300, 1), 1), ((90, 16), 1), ((5, 33, 7), 1), ((9, 4100), 0), ((3, 1001), -1)),
    *(((700, 3), 1), ((410, 65), 1), ((4, 50, 24), 1), ((3, 5001), -1)),
    *(((40001,), 0), ((2, 33000), 1), ((6100, 16), 0), ((2, 9000, 3), 1)),
)


def check(op, x, dim, **options):
    wide = x.double() if x.is_floating_point() else x
    like, exact = OPS[op](x, dim, **options), OPS[op](wide, dim)
    with accelerated(op), sanitized() as accesses:
        poison_free_memory(like)
        result = OPS[op](x, dim, **options)
    assert (result.dtype, result.stride()) == (like.dtype, like.stride())
    if not result.is_floating_point():
        assert_same_bits(result, like)
    else:
        scale = float(exact.double().nan_to_num(0, 0, 0).abs().max())
        eps = torch.finfo(result.dtype).eps + (1e-4 if op == "cumprod" else 2e-6)
        torch.testing.assert_close(
            result.double(), exact.double(), rtol=eps, atol=2e-6 * scale, equal_nan=True
        )
    return result, accesses


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("shape", "dim"), LINES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_floats_are_totalled_in_float32_and_repeat(op, shape, dim, dtype):
    x = random_tensor(shape)
    x = ((x / 4 / math.sqrt(shape[dim])).exp() if op == "cumprod" else x).to(dtype)
    assert_same_bits(check(op, x, dim)[0], check(op, x, dim)[0])


@pytest.mark.sampled(6)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize(("shape", "dim"), LINES, ids=str)
@pytest.mark.parametrize("op", ["cumsum", "cumprod"])
def test_integers_have_atens_bits(op, shape, dim, dtype):
    x = torch.randint(-50, 50, shape, device=DEVICE)
    x = (2 * x + 1 if op == "cumprod" else x).to(dtype)
    result, accesses = check(op, x, dim)
    if len(kernels_of(op, meta(shape, dtype), dim, None)) == 1:
        accesses.assert_within([x], result)
        accesses.assert_wrote_once(result)


def test_a_few_long_lines_are_cut_into_shares():
    lengths = [len(kernels_of("cumsum", meta(shape), dim, None)) for shape, dim in LINES]
    assert lengths == [1] * 9 + [2] * 3 + [3] * 2


@pytest.mark.sampled(4)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(layout):
    check("cumsum", layout(random_tensor((3, 4, 10, 12))), 2)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [(torch.int64, torch.int8), (torch.int32, torch.float32), (torch.float16, torch.float32)],
)
def test_another_dtype(given, dtype):
    check("cumsum", torch.randint(100, (4, 300), device=DEVICE).to(given), 1, dtype=dtype)


def test_in_place_and_into_out():
    x = torch.randint(9, (2, 9000), device=DEVICE, dtype=torch.int32)
    expected, out = x.cumsum(1), torch.empty_like(x, dtype=torch.int64)
    with accelerated("cumsum"):
        torch.cumsum(x, 1, out=out)
        x.cumsum_(1)
    assert out.equal(expected)
    assert x.equal(expected.int())


@pytest.mark.parametrize("op", OPS)
def test_infinities_and_nans_reach_only_what_follows_them(op):
    x = random_tensor((6, 40000 if op == "cumsum" else 50))
    x[0, 7], x[1, 9], x[2, :4], x[3, 5:8] = math.nan, math.inf, -math.inf, math.inf
    x[4, 3], x[4, 30] = math.inf, -math.inf
    check(op, x, 1)


def test_a_log_sum_exp_keeps_a_tiny_term_to_its_own_precision():
    x = torch.linspace(-80, 0, 4000, device=DEVICE)[:, None] * torch.arange(2, device=DEVICE)
    with accelerated("_logcumsumexp"):
        result = x.logcumsumexp(1)
    torch.testing.assert_close(
        result[:, 1].double(), x[:, 1].double().exp().log1p(), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("shape", [(1, 1025), (9, 1031), (5, 9), (3, 97), (21, 13)], ids=str)
def test_a_tensor_that_ends_inside_a_vector(shape):
    x = torch.randint(1, 3, shape, device=DEVICE).half()
    result, accesses = check("cumsum", x, 1)
    assert result.equal(x.double().cumsum(1).half())
    accesses.assert_within([x], result)
    accesses.assert_wrote_once(result)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_are_summed_exactly(seed):
    chance = random.Random(seed)
    for _ in range(8):
        shape = [round(2 ** chance.uniform(0, 6)) for _ in range(2)] + [chance.choice((1, 1, 3, 8))]
        dtype = chance.choice((torch.float16, torch.float32, torch.int64, torch.uint8))
        x = torch.randint(1, 4, shape, device=DEVICE).to(dtype)
        assert check("cumsum", x, 1)[0].double().equal(x.double().cumsum(1))


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize(
    ("shape", "dim"), [((21, 13), 1), ((9001,), 0), ((2, 1100, 3), 1)], ids=str
)
def test_indices_of_64_bits(shape, dim, monkeypatch):
    monkeypatch.setattr(scans, "integer_bits", lambda *_: Bits(64, 64))
    check("cumsum", torch.randint(9, shape, device=DEVICE, dtype=torch.int32), dim)


def test_floats_need_the_mode_max():
    with declined("cumsum", REORDERED):
        random_tensor((4, 9)).cumsum(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_one_long_line_is_left_to_aten_unless_floats_must_repeat(dtype):
    call = functools.partial(kernels_of, "cumsum", force=False, coverage=Coverage.ALL)
    with pytest.raises(Decline, match="single pass"):
        call(meta((1, 10**6), dtype), 1, None)
    assert call(meta((2, 10**6), dtype), 1, None)
    assert call(meta((10**6,)), 0, None, deterministic=True)


BAD = {
    "a dim out of range": lambda x: x.cumsum(2),
    "in place into another dtype": lambda x: x.cumsum_(0, dtype=torch.float16),
    "onto itself": lambda x: x[:1].expand(4, 6).cumsum_(0),
    "an out that overlaps": lambda x: torch.cumsum(x[:3], 0, out=x[1:]),
    "a log-sum-exp of integers": lambda x: x.long().logcumsumexp(0),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_call_ends_as_in_aten(name):
    raises = DEVICE == "cpu" or "overlaps" not in name  # ATen's scans for a GPU do not check that
    same_outcome(lambda: BAD[name](torch.ones(4, 6, device=DEVICE)), *OPS, raises=raises)
