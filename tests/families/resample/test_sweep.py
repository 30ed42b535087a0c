"""A bicubic or antialiased resizing in one pass, at ratios whose terms do not repeat."""

import math

import pytest
import torch

from benchmarks.families.resample.cases import FILTERS, with_backward
from tests.support import DEVICE
from tests.support.checks import accelerated
from tests.support.planning import meta, plan_of

from .support import DTYPES, check, last

SIZE = 37, 26
OUTPUTS = {"larger": (61, 45), "smaller": (23, 17), "taller and narrower": (50, 15)}


def sweeps(case):
    return plan_of(case).launches[-1].variant.kernel.__name__ == "sweep"


@pytest.mark.sampled(6)
@pytest.mark.parametrize("op", FILTERS)
@pytest.mark.parametrize("outputs", OUTPUTS.values(), ids=OUTPUTS)
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, last])
@pytest.mark.parametrize("planes", [(1, 1), (2, 3), (7, 1), (1, 12), (2, 16), (1, 31)], ids=str)
def test_any_number_of_planes(planes, layout, outputs, op):
    x = layout(meta((*planes, *SIZE), DTYPES[(sum(planes) + outputs[0]) % 3]))
    forward, backward = with_backward(op, "sweep", x, outputs, False, None, None)
    assert sweeps(forward)
    check(forward)
    check(backward)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("op", FILTERS)
@pytest.mark.parametrize("outputs", [*OUTPUTS.values(), (7, 17)], ids=str)
def test_an_infinity_spoils_only_the_results_that_it_has_a_part_in(outputs, op):
    for case in with_backward(op, "sweep", meta((1, 4, *SIZE)), outputs, False, None, None):
        (x,) = case.make_inputs(DEVICE)
        x[0, 1, 4, 7] = x[0, 2, -1, -1] = math.inf
        with accelerated(case.op):
            result = case.function()(x)
        assert result.isfinite().equal(case.function()(x).isfinite())
