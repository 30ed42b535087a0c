"""Errors, deterministic mode, autograd and verifying."""

import json

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated, declined, deterministic, outcome, python, same_outcome
from tests.support.planning import meta, plan_for, plan_of
from tests.support.tensors import random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.families.resample.checks import RACES

from .support import cases_of, last

aten = torch.ops.aten


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def image():
    return ones(2, 3, 6, 6)


BAD = {
    "a kernel of 0": lambda: aten.avg_pool2d(image(), [0, 2], [1, 1]),
    "a stride of 0": lambda: aten.max_pool2d_with_indices(image(), [2], [0]),
    "a dilation of 0": lambda: aten.max_pool2d_with_indices(image(), [2], [2], [0], [0]),
    "three entries": lambda: aten.avg_pool2d(image(), [2, 2, 2]),
    "no entries": lambda: aten.avg_pool2d(image(), [2], [2], []),
    "a wide padding": lambda: aten.max_pool2d_with_indices(image(), [3], [1], [2], [2]),
    "a large window": lambda: aten.avg_pool2d(image(), [7, 7]),
    "a window beyond a volume": lambda: aten.avg_pool3d(ones(1, 2, 2, 2), [3], [1], [1]),
    "a divisor of 0": lambda: aten.avg_pool2d(image(), [2], [], [0], False, True, 0),
    "a huge stride": lambda: aten.avg_pool2d(image(), [2], [2**31]),
    "no channels": lambda: aten.avg_pool2d(ones(2, 0, 6, 6), [2]),
    "a matrix": lambda: aten._adaptive_avg_pool2d(ones(6, 6), [2, 2]),
    "another gradient": lambda: aten.avg_pool2d_backward(
        ones(2, 3, 2, 3), image(), [2], [2], [0], False, True, None
    ),
    "another dtype": lambda: aten.reflection_pad2d_backward(
        ones(2, 3, 6, 6, dtype=torch.half),
        image(),
        [0] * 4,
    ),
    "other indices": lambda: aten.max_pool2d_with_indices_backward(
        ones(2, 3, 3, 3), image(), [2], [2], [0], [1], False, ones(2, 3, 3, 2, dtype=torch.long)
    ),
    "no outputs": lambda: aten.upsample_nearest2d(image(), [0, 4]),
    "no batch": lambda: aten.upsample_bilinear2d(ones(3, 6, 6), [4, 4], False),
    "other sizes": lambda: aten.upsample_nearest2d_backward(image(), [6, 5], [2, 3, 3, 3]),
    "no bicubic outputs": lambda: aten.upsample_bicubic2d(image(), [0, 4], False),
    "another smoothed gradient": lambda: aten._upsample_bilinear2d_aa_backward(
        image(), [6, 5], [2, 3, 3, 3], False
    ),
    "three bins": lambda: aten.adaptive_max_pool2d(image(), [2, 2, 2]),
    "a reflection as wide": lambda: aten.reflection_pad2d(image(), [6, 0, 0, 0]),
    "all cropped": lambda: aten.replication_pad1d(ones(2, 4), [-2, -2]),
    "too few widths": lambda: aten.reflection_pad2d(image(), [1, 1]),
}


@pytest.mark.both_routes
@pytest.mark.parametrize("call", BAD.values(), ids=BAD)
def test_a_bad_call_raises_as_in_aten(call):
    same_outcome(call)


RACING = (
    "uneven bins, 2d",
    "halving, 3d",
    "uneven max, 3d",
    "linear, far, 1d",
    "upsample_bicubic2d, doubled, 2d",
    "uneven bins of maxima, 2d",
    "reflection, narrow, 2d",
)


@pytest.mark.parametrize("name", RACING)
def test_deterministic_mode_leaves_the_atomics_to_aten(name):
    call = cases_of(name, planes=(1, 2))[1].call(DEVICE)
    with deterministic():
        expected = outcome(call)
        with declined(cases_of(name)[1].op, RACES, force=True):
            assert outcome(call) == expected


@pytest.mark.parametrize("name", ["halving, 2d", "uneven max, 2d", "nearest, far, 3d"])
def test_deterministic_mode_takes_the_rest(name):
    assert all(plan_of(case).launches for case in cases_of(name))
    for case in cases_of(name):
        arguments = case.aten_arguments(case.make_inputs("meta"))
        assert plan_for(case.op, *arguments, deterministic=True).launches


def test_only_a_plane_must_fit_32_bits():
    for op, *arguments in (
        ("reflection_pad2d", meta((2**11, 1, 2**10, 2**10)), [1, 1, 1, 1]),
        ("upsample_nearest2d", meta((2**9, 1, 2**10, 2**10)), [2**11] * 2, None, None),
    ):
        assert plan_for(op, *arguments, force=False).launches
    with pytest.raises(Decline, match="too large"):
        plan_for("upsample_nearest2d", meta((1, 1, 2**15, 2**15)), [2**16] * 2, None, None)


def network(x):
    x = F.max_pool2d(F.pad(x, (1, 2, 1, 0), "reflect"), 3, 2, 1)
    return F.avg_pool2d(F.interpolate(x, scale_factor=2, mode="bilinear"), 3, 1).square().sum()


def test_second_derivatives():
    x = random_tensor((1, 2, 7, 8)).requires_grad_()

    def second():
        (first,) = torch.autograd.grad(network(x), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    expected = second()
    with accelerated("max_pool2d_with_indices_backward", "upsample_bilinear2d_backward"):
        torch.testing.assert_close(second(), expected)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, last])
def test_a_verified_run_agrees(layout, dtype):
    x = layout(random_tensor((2, 4, 7, 8), dtype)).requires_grad_()
    with tto.enable(verify=True) as report:
        (network(x) + F.avg_pool2d(x, 3, 1, 1).sum() + F.adaptive_avg_pool2d(x, 3).sum()).backward()
    backward = [op for op in report if op.endswith("2d_backward") and report[op].verified]
    assert len(backward) == 4


SHARDS = 29


@pytest.mark.sampled(1)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_pytorchs_samples_and_error_inputs(shard):
    assert json.loads(python("-m", "tests.programs.resample_db", shard, SHARDS)) > 0
