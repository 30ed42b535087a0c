"""`topk`, against the first few of a stable sort."""

import math

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated, same_outcome
from tests.support.planning import kernels_of, meta
from tests.support.tensors import LAYOUTS, poison_free_memory, random_tensor

DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.uint8

# The shape, the dim and k; and whether each level of groups is ranked by counting or by merging.
CALLS = {
    ((5,), 0, 5): "c",
    ((6, 100, 3), 1, 7): "c",
    ((3, 130), -1, 128): "c",
    ((900, 8), 1, 1): "m",
    ((700, 9), 1, 9): "m",
    ((140, 128), 1, 8): "m",
    ((170, 200), 0, 50): "m",
    ((60, 2000), 1, 50): "m",
    ((130, 1101), 1, 2): "mm",
    ((9001, 3), 0, 20): "cc",
    ((12, 6001), 1, 128): "cc",
    ((140001,), 0, 128): "ccc",
    ((20, 150001), 1, 1): "mm",
}


def check(x, k, dim, largest=True):
    like = x.topk(k, dim, largest)
    order = x.cpu().double().argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)
    with accelerated("topk"):
        poison_free_memory(like.indices)
        values, indices = x.topk(k, dim, largest)
    assert indices.cpu().equal(order)
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32}[x.itemsize]  # which keep a NaN's bits
    assert values.view(words).equal(x.view(words).gather(dim, indices))
    assert [values.stride(), indices.stride()] == [each.stride() for each in like]


@pytest.mark.sampled(16)
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("shape", "dim", "k"), CALLS, ids=str)
def test_the_first_of_equals_comes_first(shape, dim, k, dtype, largest):
    check((random_tensor(shape) * 30).round().int().to(dtype), k, dim, largest)


def test_long_rows_are_cut_into_groups_and_few_rows_are_counted():
    launches = [kernels_of("topk", meta(x), k, dim, True, True) for x, dim, k in CALLS]
    ways = ["".join(x[len("top_by_")] for x in each if "top" in x) for each in launches]
    assert ways == list(CALLS.values())


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("shape", [(5, 12), (5, 9000), (200, 70)], ids=str)
def test_a_nan_is_greatest_and_the_zeros_tie(shape, dtype, largest):
    x = random_tensor(shape, dtype)
    x[0], x[1, ::3], x[2, -1], x[2, 4] = math.nan, -math.nan, math.nan, math.inf
    x[3], x[3, ::2], x[4] = 0.0, -0.0, -math.inf
    check(x, 9, 1, largest)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("rows", [2, 200])
def test_the_extreme_integers_rank_above_no_element(rows, largest):
    extreme = -(2**31) if largest else 2**31 - 1
    check(torch.full((rows, 70), extreme, dtype=torch.int32, device=DEVICE), 70, 1, largest)


def test_a_rising_row_has_all_its_best_after_its_last_group():
    check(torch.arange(20013.0, device=DEVICE), 10, 0)


@pytest.mark.sampled(4)
@pytest.mark.both_routes
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(layout):
    check(layout(random_tensor((3, 4, 10, 12))), 3, 2)


def test_a_verified_run_allows_other_choices_among_ties():
    x = torch.randint(4, (9, 60), device=DEVICE).float()
    with tto.enable(mode="max", verify=True) as report:
        x.topk(20), x.topk(60, largest=False), x.T.topk(5, 0, sorted=False)
    assert report["topk"].verified == 3


@pytest.mark.parametrize(("k", "dim"), [(7, 1), (-1, 1), (2, 2)])
def test_a_bad_call_raises_as_in_aten(k, dim):
    same_outcome(lambda: torch.ones(4, 6, device=DEVICE).topk(k, dim), "topk")
