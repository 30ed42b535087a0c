"""What users get with no `force`: which calls are taken, and what the others cost."""

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.families.elementwise.random_expressions import random_cases
from tests.families.elementwise.support import assert_as_aten, values
from tests.support import DEVICE
from tests.support.checks import accelerated, declined
from tests.support.planning import launch_of, meta, plan_for
from torch_tritonops.core.plan import Decline
from torch_tritonops.core.tiles import LAUNCH_BOUND_ITERATIONS
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate.binding import RARE
from torch_tritonops.families.expressions.ops.pointwise_results import DENSE_OPERANDS

pytestmark = [pytest.mark.gate, pytest.mark.usefixtures("fresh_plans")]

DENSE = {
    "add": lambda x, mask: x + x,
    "mul": lambda x, mask: x.T.mul_(0.5),
    "abs": lambda x, mask: x.abs(),
    "relu": lambda x, mask: x.relu(),
    "lt": lambda x, mask: x < 2,
    "clamp": lambda x, mask: x.clamp(x, None),
    "where": lambda x, mask: torch.where(mask, x, x),
    "masked_fill": lambda x, mask: x.masked_fill_(mask, 1),
}


def keys_built():
    return sum(routes.choose().new_shapes())


@pytest.mark.parametrize("op", DENSE)
def test_a_large_dense_call_is_passed_on_with_no_key(op):
    x = values((LAUNCH_BOUND_ITERATIONS + 1, 1))
    mask, before = x > 0, keys_built()
    with tto.enable() as report:
        DENSE[op](x, mask)
    assert {name: each.declined for name, each in report.items() if each.declined} == {
        op: {DENSE_OPERANDS: 1}
    }
    assert keys_built() == before


def test_the_planner_draws_the_same_line():
    small, large = meta(LAUNCH_BOUND_ITERATIONS), meta(LAUNCH_BOUND_ITERATIONS + 1)
    assert plan_for("mul", small, small, force=False).launches
    with pytest.raises(Decline, match=DENSE_OPERANDS):
        plan_for("mul", large, large, force=False)
    assert plan_for("mul", large, large.half(), force=False).launches
    assert plan_for("masked_fill", large, large.bool(), 0, force=False).launches


def test_a_small_dense_call_is_taken_once_it_has_come_256_times():
    x, before = values((3, 1009)), keys_built()
    with tto.enable() as report:
        results = [F.silu(x) for _ in range(258)]
    assert (report["silu"].accelerated, report["silu"].declined) == (2, {RARE: 256})
    assert keys_built() == before + 1
    assert_as_aten(results[-1], results[0])


def test_one_that_is_declined_anyway_seldom_gets_a_key():
    x = torch.ones(3, 1013, dtype=torch.float64, device=DEVICE)
    with tto.enable() as report:
        for _ in range(2 * 257):
            x.neg()
    assert report["neg"].declined == {RARE: 512, "torch.float64 is not supported": 2}


def test_small_dense_calls_of_new_sizes_get_none():
    before = keys_built()
    with tto.enable():
        for size in range(5000, 5600):
            torch.ones(size, device=DEVICE).tanh()
    assert keys_built() == before


def test_a_large_call_that_is_not_dense_is_taken_at_once():
    x = values((1024, 2048))
    with accelerated("mul", force=False):
        result = x * x[0]
    assert_as_aten(result, x * x[0])


def test_a_new_number_needs_no_new_plan():
    x, before = values((5, 6)).T, keys_built()
    with accelerated("add"):
        results = [x.add(number / 4, alpha=number / 2) for number in range(20)]
    assert keys_built() == before + 1
    for number, result in enumerate(results):
        assert_as_aten(result, x + number**2 / 8)


def test_relu_that_is_off_or_declined_does_not_become_our_clamp():
    x = values((5, 6))
    with tto.enable(exclude="relu", force=True) as report:
        x.relu()
    with (
        declined("relu", "torch.float64 is not supported", force=True),
        tto.enable(force=True) as inner,
    ):
        x.double().relu()
    assert not report["clamp_min"].accelerated
    assert not inner["clamp_min"].declined


def test_300_random_calls_need_at_most_120_kernels():
    assert len({launch_of(case).variant for case in random_cases()}) <= 120
