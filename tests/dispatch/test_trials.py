"""On a setup that has not been tested, a kernel must show ATen's bits on its first call."""

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import lowered_by, python, run_script
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops import warn
from torch_tritonops.core.plan import Fill
from torch_tritonops.dispatch import trials
from torch_tritonops.families import OPS

pytestmark = pytest.mark.both_routes

# The last element of the result gets the one before it, which differs in its lowest bit.
WITH_ONE_WRONG_BIT = """
import logging, pathlib, sys
from torch_tritonops import files
from torch_tritonops.dispatch import routes, trials
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.plan import plan_copy

routes.choose()
files.cache_root = lambda: pathlib.Path({cache!r})
trials.is_tested = lambda device: False
find, compared = trials.find_difference, []
trials.find_difference = lambda op, *rest: compared.append(op.name) or find(op, *rest)
lower = OPS["unsqueeze_copy"].lower

def planted(plan, x, dim):
    result = lower(plan, x, dim)
    plan_copy(plan, result.view((1,), (1,), 7), x.view((1,), (1,), 6))
    return result

vars(OPS["unsqueeze_copy"])["lower"] = planted
x = torch.arange(2**30, 2**30 + 8, dtype=torch.int32, device=DEVICE).view(torch.float32)
expected = x[None].clone(), x.flip(0)
scope = tto.enable(include=["flip", "unsqueeze_copy"], force=True)
with warnings.catch_warnings(record=True) as caught, scope as report:
    warnings.filterwarnings("always", "torch_tritonops")
    for _ in range(3):
        assert torch.unsqueeze_copy(x, 0).equal(expected[0]) and x.flip(0).equal(expected[1])
print(compared, len(caught), report["flip"].accelerated, report["unsqueeze_copy"].accelerated)
assert report["unsqueeze_copy"].declined == {{trials.DIFFERS: 3}}
"""


def test_one_wrong_bit_is_caught_once_and_the_next_process_does_not_check_again(tmp_path):
    script = WITH_ONE_WRONG_BIT.format(cache=str(tmp_path))
    assert run_script(script) == "['unsqueeze_copy', 'flip'] 1 3 0\n"
    assert run_script(script) == "[] 0 3 0\n"
    for verdict in tmp_path.glob("trials-*/flip-*"):
        verdict.write_bytes(b"\xff")
    assert run_script(script) == "['flip'] 0 3 0\n"


def test_a_verdict_against_another_librarys_kernel_does_not_outlast_that(tmp_path):
    script = """
        import pathlib
        from torch_tritonops.dispatch import routes, trials

        routes.choose()
        trials.files.cache_root = lambda: pathlib.Path({cache!r})
        trials.is_tested = lambda device: False
        if {has_another}:
            other = torch.library.Library("aten", "IMPL")
            other.impl("flip", lambda x, dims: x + 0, DEVICE.upper(), allow_override=True)
        with tto.enable(include="flip", force=True) as report:
            print(torch.arange(2, device=DEVICE).flip(0).tolist(), report["flip"].accelerated)
    """
    assert run_script(script.format(cache=str(tmp_path), has_another=True)) == "[0, 1] 0\n"
    assert run_script(script.format(cache=str(tmp_path), has_another=False)) == "[1, 0] 1\n"


def test_our_own_overrides_do_not_change_which_verdict_is_read():
    output = run_script("""
        from torch_tritonops.dispatch import python_path, trials

        count = lambda: trials._kernels_of(tto.families.OPS["flip"], torch.device(DEVICE))
        native, stand_in = count(), python_path.PythonPath("")
        stand_in.register(frozenset({"flip"}))
        with tto.enable(include="flip", compile="wait"):
            print(native, count())
    """)
    assert output == "[1] [1]\n"


@pytest.fixture
def compared(monkeypatch, tmp_path, fresh_plans):
    """The ops that are compared from here on, on a setup that counts as untested."""
    names, find = [], trials.find_difference
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(trials, "is_tested", lambda device: False)
    monkeypatch.setattr(trials, "find_difference", lambda *x: names.append(x[0].name) or find(*x))
    monkeypatch.setattr(warn, "_given", set())
    trials._trial.cache_clear()
    yield names
    trials._trial.cache_clear()


@pytest.mark.usefixtures("gpu_tiles")
def test_other_sizes_need_no_trial_and_another_dtype_does(compared):
    with tto.enable(include="flip", force=True) as report:
        for size, dtype in (40, torch.float16), (56, torch.float16), (40, torch.bfloat16):
            random_tensor((size, size), dtype).flip(0)
    assert (compared, report["flip"].accelerated) == (["flip"] * 2, 3)


def test_a_write_in_place_that_differs_is_undone_and_made_natively(compared):
    table, ids = random_tensor((6, 8))[:, ::2], torch.tensor([4, 1], device=DEVICE)
    rows, lower = random_tensor((2, 4)), OPS["index_add"].lower
    expected = table.index_add(0, ids, rows)

    def spoiled(plan, *arguments):
        result = lower(plan, *arguments)
        plan.add(Fill(result.slot, 1))
        return result

    with (
        lowered_by("index_add", spoiled),
        pytest.warns(RuntimeWarning, match="so those run natively. index_add"),
        tto.enable(include="index_add", force=True) as report,
    ):
        table.index_add_(0, ids, rows)
    assert report["index_add"].declined == {trials.DIFFERS: 1}
    assert_same_bits(table, expected)


def test_a_comparison_that_finds_no_memory_is_left_to_a_later_call(compared, monkeypatch):
    def failing(*_):
        raise torch.OutOfMemoryError

    x, out = random_tensor((2, 4, 4))
    with tto.enable(include="unsqueeze_copy", force=True) as report:
        with monkeypatch.context() as patch:
            patch.setattr(trials, "find_difference", failing)
            assert torch.unsqueeze_copy(x, 0, out=out[None]).equal(x[None])
        torch.unsqueeze_copy(x, 0, out=out[None])
    counts = report["unsqueeze_copy"]
    assert (counts.accelerated, counts.declined) == (1, {trials.UNTRIED: 1})
    assert compared == ["unsqueeze_copy"]


def test_what_promises_no_bits_has_no_trial(compared):
    x, ids = random_tensor((40, 8)), torch.arange(40, device=DEVICE) // 2
    with tto.enable(include=["sum", "index_put"], force=True) as report:
        x.sum(0), x.index_put((ids,), x, accumulate=True)
    assert (compared, report["sum"].accelerated, report["index_put"].accelerated) == ([], 1, 1)


@pytest.mark.gpu
def test_a_call_in_a_graph_or_short_of_memory_stays_native_until_one_is_compared(
    compared, monkeypatch
):
    x, graph = random_tensor((64, 64)), torch.cuda.CUDAGraph()
    with tto.enable(include="flip", force=True) as report:
        with torch.cuda.graph(graph):
            captured = x.flip(0)
        with monkeypatch.context() as patch:
            patch.setattr(trials, "_SPARE_BYTES", 2**50)
            x.flip(0)
        assert (compared, report["flip"].declined) == ([], {trials.UNTRIED: 2})
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)  # the comparison must wait for this stream, and not another
            result = x.flip(0)
    graph.replay()
    torch.cuda.synchronize()
    assert (compared, report["flip"].accelerated) == (["flip"], 1)
    assert result.equal(captured)


def test_a_later_torch_keeps_every_op_of_the_default_mode():
    script = (
        "import torch; torch.__version__ = type(torch.__version__)('2.15.0'); "
        "from torch_tritonops.dispatch.switch import ops_of; print(*ops_of('default'))"
    )
    assert {"add", "avg_pool2d", "upsample_bilinear2d"} <= {*python("-c", script).split()}
