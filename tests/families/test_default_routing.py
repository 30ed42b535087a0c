"""What users get: no `force`, so a call may be declined for speed, or wait until it recurs."""

import re

import pytest
import torch

import torch_tritonops as tto
from benchmarks import results
from benchmarks.cases import all_cases
from benchmarks.host import SMALL
from tests.families.opinfos import case_of, each_op
from tests.support import DEVICE
from tests.support.planning import plan_of
from tests.support.tensors import LAYOUTS, assert_same_bits, poison_free_memory
from torch_tritonops.core.plan import BULK_ROWS, Coverage, Decline
from torch_tritonops.families import OPS
from torch_tritonops.runtime.cuda import HAS_BULK_SCATTER_ADD

pytestmark = pytest.mark.both_routes

FOR_SPEED = re.compile("ATen is (as fast|faster)|.*not been measured")
RARE = "the call is small, and too rare to repay planning"


def once_admitted(op, call):
    """The result and the counts of the first call that is not declined as rare."""
    for _ in range(256):
        with tto.enable(include=op, mode="max") as report:
            result = call()
        if RARE not in report[op].declined:
            return result, report[op]
    pytest.fail(f"{op} was never planned")


@pytest.mark.sampled(6)
@each_op
def test_a_valid_call_is_right_and_is_declined_only_for_speed(info):
    calls = [
        info.inputs(each)
        for each in info.samples.values()
        if torch.Size(each.shape).numel() < 10**5
    ]
    tensor, *arguments = info.inputs(info.typical)
    calls += [(layout(tensor), *arguments) for layout in LAYOUTS.values()]
    accelerated = 0
    for inputs in calls:
        expected = info.reference(*inputs)
        poison_free_memory(expected)
        result, counts = once_admitted(info.name, lambda inputs=inputs: info.op(*inputs))
        assert counts.accelerated + sum(counts.declined.values()) == 1
        assert all(map(FOR_SPEED.match, counts.declined)), counts
        # What is declined has ATen's own rounding.
        assert_same_bits(result, expected if counts.accelerated else info.op(*inputs))
        accelerated += counts.accelerated
    assert accelerated


@pytest.mark.parametrize(("op", "case"), [case_of(OPS[case.op], case) for case in SMALL])
def test_a_small_call_that_recurs_is_accelerated(op, case):
    inputs = case.make_inputs(DEVICE)
    expected, _ = case.expected(inputs)
    result, counts = once_admitted(op.name, lambda: case.result(case.function(), inputs))
    is_left = HAS_BULK_SCATTER_ADD and op.name in ("scatter_add", "index_add")
    assert (counts.accelerated, counts.declined) == ((0, {BULK_ROWS: 1}) if is_left else (1, {}))
    reordered = {"rtol": 1e-4, "atol": 1e-3} if op.mode == "max" else {}
    torch.testing.assert_close(result, expected, check_dtype=False, **reordered)


def test_each_workload_gets_the_forced_plan_unless_it_was_measured_as_declined():
    measured = results.load()["cases"]
    for case in all_cases():
        if measured[case.name]["ours"].get("declined"):
            with pytest.raises(Decline, match=FOR_SPEED):
                plan_of(case, force=False, coverage=Coverage.ALL)
        else:
            assert plan_of(case, force=False, coverage=Coverage.ALL) == plan_of(case), case.name
