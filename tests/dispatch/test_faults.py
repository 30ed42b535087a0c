"""A planner that fails, overflows or is slow does no lasting harm to the program."""

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import lowered_by, run_script
from tests.support.tensors import random_tensor
from torch_tritonops import warn
from torch_tritonops.core.plan import TOO_LARGE, Launch
from torch_tritonops.dispatch import routes
from torch_tritonops.families import OPS
from torch_tritonops.runtime import planning

FLIP = OPS["flip"].lower


def flips(*sizes):
    with tto.enable(include="flip", force=True) as report:
        for size in sizes:
            x = random_tensor((size,))
            assert x.flip(0).tolist() == x.tolist()[::-1]
    return report["flip"].accelerated, report["flip"].declined


@pytest.mark.both_routes
@pytest.mark.filterwarnings("ignore:torch_tritonops failed to plan")
@pytest.mark.parametrize("error", [MemoryError, RecursionError])
def test_a_failure_that_passes_declines_only_its_own_call(error, monkeypatch):
    monkeypatch.setattr(warn, "_given", set())
    monkeypatch.setattr(planning, "_faults", type(planning._faults)())
    errors = [error]

    def failing_once(*arguments):
        if errors:
            raise errors.pop()
        return FLIP(*arguments)

    with lowered_by("flip", failing_once):
        assert flips(9, 9, 11) == (2, {planning.PLANNING_FAILED: 1})


@pytest.mark.gate
def test_an_overflow_in_one_shapes_trace_keeps_the_plans_of_the_others():
    def overflowing(plan, x, dims):
        assert x.sizes[0] * 2**55 % 7 < 7
        return FLIP(plan, x, dims)

    with lowered_by("flip", overflowing):
        flips(9, 301)
        planned = routes.choose().new_shapes().by_python
        routes.choose().forget_shapes()
        assert flips(11, 301, 9, 13) == (4, {})
        assert routes.choose().new_shapes().by_python == planned


@pytest.mark.both_routes
def test_a_value_that_its_argument_cannot_hold_declines_the_call():
    """The value's low half is right for every size, as the driver would read it."""

    def widened(plan, x, dims):
        def add(launch: Launch):
            at = launch.variant.signature.narrow[0]
            values = list(launch.values)
            values[at] += x.sizes[0] // 100 * 2**32
            type(plan).add(plan, launch._replace(values=tuple(values)))

        plan.add = add
        return FLIP(plan, x, dims)

    with lowered_by("flip", widened):
        assert flips(9, 101) == (1, {TOO_LARGE: 1})


@pytest.mark.gate
def test_a_result_that_no_memory_could_hold_is_left_to_aten_at_once():
    x = torch.ones(1, device=DEVICE).expand(30_000_000)
    with tto.enable(force=True) as report, pytest.raises(RuntimeError, match="memory"):
        x[:, None] - x
    assert report["sub"].declined == {TOO_LARGE: 1}


@pytest.mark.both_routes
def test_a_sum_of_65_dims_raises_as_it_does_natively():
    x = torch.ones([1] * 64 + [3], device=DEVICE)
    with tto.enable(mode="max", force=True) as report, pytest.raises(RuntimeError, match="64 dims"):
        x.sum(0)
    assert report["sum"].declined == {"a tensor has too many dims": 1}


@pytest.mark.gate
@pytest.mark.exhaustive
def test_a_planner_that_never_ends_holds_up_neither_the_call_nor_the_exit():
    script = """
        from torch_tritonops.families import OPS

        def endless(*arguments):
            while True:
                pass

        vars(OPS["flip"])["lower"] = endless
        with tto.enable(force=True):
            print(torch.arange(2, device=DEVICE).flip(0).tolist())
    """
    assert run_script(script) == "[1, 0]\n"
