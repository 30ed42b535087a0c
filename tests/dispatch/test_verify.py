"""Verifying: it takes every call that a long run would, and cannot pass by doing nothing."""

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.opinfos import each_op
from tests.support import DEVICE
from tests.support.checks import accelerated, lowered_by
from tests.support.jobs import BROKEN_UNFOLD, UNEDITED, WITHOUT_A_GPU
from tests.support.tensors import assert_same_bits, random_bits, random_tensor
from torch_tritonops.core.plan import Fill
from torch_tritonops.dispatch import verify
from torch_tritonops.families import OPS

BROKEN_ROLL = """
from torch_tritonops.families import OPS
lower = OPS["roll"].lower
vars(OPS["roll"])["lower"] = lambda plan, x, shifts, dims: lower(plan, x, (shifts[0] + 1,), dims)
"""
ONE_SMALL_ROLL = f"import torch\ntorch.arange(5.0, device={DEVICE!r}).roll(1, 0)\n"
DECLINED = f"import torch\ntorch.cat([torch.empty(5, device={DEVICE!r})] * 2)\n"


def test_run_counts_what_it_compared(app):
    _, errors = app.command(UNEDITED + "work(), work()", "run", "--verify", "app.py")
    assert errors == (
        "torch_tritonops: compared im2col 2, col2im 2, unsqueeze_copy 2\n"
        "torch_tritonops: verified 6 calls; none differed\n"
    )


@pytest.mark.sampled(1)
@pytest.mark.parametrize("call", ["work()", "try: work()\nexcept Exception: pass"])
def test_run_names_the_first_call_that_differs_even_if_the_program_catches_it(app, call):
    _, errors = app.command(UNEDITED + BROKEN_UNFOLD + call, "run", "--verify", "app.py", status=1)
    assert errors.splitlines()[-1] == (
        "torch_tritonops: im2col(float32[2, 3, 6, 6] with strides (108, 36, 6, 1), (3, 3), (1, 1), "
        "(0, 0), (1, 1)) differs from PyTorch: 863 of 864 elements of float32[2, 27, 16] with "
        "strides (432, 16, 1)"
    )


def test_a_wrong_kernel_is_caught_in_a_program_of_one_small_call(app):
    _, errors = app.command(BROKEN_ROLL + ONE_SMALL_ROLL, "run", "--verify", "app.py", status=1)
    assert errors.splitlines()[-1].startswith("torch_tritonops: roll(float32[5]")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("source", "variables", "why"),
    [
        ("", {}, "no op that it accelerates was switched on and called"),
        (DECLINED, {}, "every call was declined: 1 because ATen is as fast"),
        ("", WITHOUT_A_GPU, "there is no GPU"),
    ],
    ids=["no call", "declined", "no GPU"],
)
def test_a_run_that_compared_nothing_says_why_and_ends_with_3(app, source, variables, why):
    source += "unclosed = open('results', 'w'); unclosed.write('kept')"
    _, errors = app.command(source, "run", "--verify", "app.py", status=3, **variables)
    assert f"torch_tritonops: verified nothing: {why}" in errors
    assert (app.folder / "results").read_text() == "kept"


def test_a_program_that_fails_keeps_its_own_status(app):
    _, errors = app.command("raise SystemExit(7)", "run", "--verify", "app.py", status=7)
    assert "verified nothing" in errors


def test_force_takes_what_is_declined_for_speed(app):
    _, errors = app.command(DECLINED, "run", "--verify", "--force", "app.py")
    assert "compared cat 1\n" in errors


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        (ONE_SMALL_ROLL, 0, "verified 1 calls"),
        ("", 3, "verified nothing"),
        (f"{BROKEN_ROLL}try: exec({ONE_SMALL_ROLL!r})\nexcept RuntimeError: pass", 1, "differs"),
    ],
    ids=["right", "nothing", "wrong"],
)
def test_install_gives_the_same_verdict(app, source, status, said):
    source = f"import torch_tritonops as tto\ntto.install(verify=True)\n{source}"
    assert said in app.python(source, "app.py", status=status)[1]


@pytest.mark.both_routes
@pytest.mark.usefixtures("fresh_plans")
def test_a_block_takes_a_small_call_at_once_and_counts_it():
    tensor = random_tensor((3, 4))
    with tto.enable(verify=True, compile="background") as report:
        tensor.roll(1, 0)
    assert (report["roll"].accelerated, report["roll"].verified) == (1, 1)
    with tto.enable(force=True) as report:
        tensor.roll(1, 0)
    assert (report["roll"].accelerated, report["roll"].verified) == (1, 0)


def test_a_block_or_an_install_that_compared_nothing_raises_and_is_closed():
    with pytest.raises(RuntimeError, match="verified nothing"), tto.enable(verify=True):
        pass
    tto.install(verify=True)
    with pytest.raises(RuntimeError, match="verified nothing"):
        tto.uninstall()
    assert not tto.is_enabled()


def test_a_blocks_own_exception_comes_first():
    with pytest.raises(RuntimeError, match="sliding blocks"), tto.enable(verify=True):
        F.unfold(random_tensor((1, 1, 2, 2)), 5)


@pytest.fixture
def _verifying(monkeypatch):
    monkeypatch.setattr(verify, "wanted", True)
    monkeypatch.setattr(verify, "mismatches", [])


@pytest.mark.sampled(6)
@pytest.mark.usefixtures("_verifying")
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@each_op
@pytest.mark.both_routes
def test_verify_accepts_every_dtype_nans_and_out(info):
    for dtype in info.dtypes:
        adds = info.sums or info.name == "col2im"
        make = random_tensor if adds or dtype == torch.bool else random_bits
        tensor = make(info.typical.shape, dtype)
        arguments = info.typical.arguments_like(tensor)
        if adds and (dtype.is_floating_point or dtype.is_complex):
            tensor[0, 0] = torch.nan
        with accelerated(info.name) as report:
            result = info.op(tensor, *arguments)
            out = info.op(tensor, *arguments, out=torch.empty_like(result))
        assert report[info.name].accelerated == report[info.name].verified == 2
        assert_same_bits(out, result)


@pytest.mark.usefixtures("_verifying")
@each_op
@pytest.mark.both_routes
def test_verify_sees_an_out_that_was_not_written(info):
    def idle(plan, *arguments):
        add, plan.add = plan.add, lambda *steps: None
        result = lower(plan, *arguments)
        if result in plan._allocations:  # new memory may still hold an earlier, right result
            add(Fill(result.slot, 0))
        return result

    inputs, lower = info.inputs(info.typical), OPS[info.name].lower
    out = torch.zeros_like(info.op(*inputs))
    with (
        lowered_by(info.name, idle),
        tto.enable(include=info.name, force=True),
        pytest.raises(verify.MismatchError, match=info.name),
    ):
        info.op(*inputs, out=out)


@pytest.mark.usefixtures("_verifying")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.both_routes
def test_verify_allows_for_any_order_of_writes_and_sums_in_place(dtype):
    table, source = random_tensor((4, 16), dtype)[:, ::2], random_tensor((300, 8), dtype)
    ids = torch.randint(3, (300,), device=DEVICE)
    with accelerated("index_add", "index_copy", "index_put", "scatter", "scatter_add") as report:
        table.index_add_(0, ids, source, alpha=0.3).index_copy_(0, ids, source)
        table.index_put_((ids,), source).index_put_((ids,), source, accumulate=True)
        spread = ids[:, None].expand(300, 8)
        table.scatter_(0, spread, source).scatter_add_(0, spread, source)
    assert sum(each.verified for each in report.values()) == 6


@pytest.mark.gpu
@pytest.mark.usefixtures("_verifying")
def test_verify_lets_a_graph_be_captured():
    tensor, graph = random_tensor((4, 4)), torch.cuda.CUDAGraph()
    with accelerated("unsqueeze_copy"), torch.cuda.graph(graph):
        result = torch.unsqueeze_copy(tensor, 0)
    graph.replay()
    assert_same_bits(result, tensor[None])
