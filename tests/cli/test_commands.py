"""python -m torch_tritonops"""

import re
import sys
from unittest import mock

import pytest
import torch

from tests.families.opinfos import each_op
from tests.support import DEVICE
from tests.support.checks import accelerated, finish, lowered_by, python, start_python
from tests.support.tensors import assert_same_bits, random_bits, random_tensor
from torch_tritonops.cli import main
from torch_tritonops.core.plan import Decline, Fill
from torch_tritonops.dispatch import routes, verify
from torch_tritonops.families import OPS

UNEDITED = f"""
import torch, torch.nn.functional as F
image = torch.randn(2, 3, 6, 6, device={DEVICE!r})
def work():
    torch.unsqueeze_copy(F.fold(F.unfold(image, 3), 6, 3), 0)
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, status=0, **variables):
        (tmp_path / "app.py").write_text(source)
        process = start_python("-m", "torch_tritonops", *arguments, cwd=tmp_path, **variables)
        return finish(process, status)

    return run


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "program", [["inner/app.py"], ["-m", "inner.app"]], ids=["script", "module"]
)
def test_a_program_sees_what_python_would_show_it(run, tmp_path, program):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "app.py").write_text(
        "import sys\n"
        "print(sys.argv, sys.path[0], __name__, __file__, vars(sys.modules[__name__]) is globals())"
    )
    command = *program, "--report", "-m", "--", "two words", "--ver", "-h", ""
    assert run("", "run", *command) == (python(*command, cwd=tmp_path), "")


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit", 0, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_the_exit_status_is_the_programs_and_the_report_comes_anyway(run, ending, status, said):
    options = "--report", "--compile", "wait"
    output, errors = run(f"{UNEDITED}work()\n{ending}", "run", *options, "app.py", status=status)
    assert output == ""
    assert said in errors
    assert re.search(r"\nim2col +1 +0\ncol2im +1 +0\nunsqueeze_copy +1 +0\n", errors)


def test_include_and_exclude(run):
    options = "--include", "im2col,col2im", "--exclude=im2col", "--report", "--compile=wait"
    _, errors = run(UNEDITED + "work()", "run", *options, "app.py")
    assert re.search(r"\nim2col +0 +0\ncol2im +1 +0\nunsqueeze_copy +0 +0\n", errors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run"], "name a script"),
        (["run", "--report", "-m"], "name a script"),
        (["run", "missing.py"], "cannot open 'missing.py'"),
        (["run", "--compile", "later", __file__], "invalid choice: 'later'"),
        (["warm", "missing"], "cannot read 'missing'"),
        (["warm", __file__, "--arch", "70"], "no architecture from 80 on"),
        (["run", "--include", "unfold", __file__], "unknown op 'unfold'.*im2col, col2im"),
    ],
)
def test_a_bad_command_is_refused(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert re.search(message, capsys.readouterr().err)


def test_verify_counts_what_it_compared(run):
    _, errors = run(UNEDITED + "work(), work()", "run", "--verify", "app.py")
    assert errors == "torch_tritonops: verified 6 calls; none differed\n"


BROKEN_UNFOLD = """
from torch_tritonops.families import OPS
lower = OPS["im2col"].lower
vars(OPS["im2col"])["lower"] = lambda plan, image, *geometry: lower(
    plan, image._replace(strides=(0, 0, 0, 0)), *geometry
)
"""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("call", ["work()", "try: work()\nexcept Exception: pass"])
def test_verify_names_the_first_call_that_differs_even_if_the_program_catches_it(run, call):
    _, errors = run(UNEDITED + BROKEN_UNFOLD + call, "run", "--verify", "app.py", status=1)
    assert errors.splitlines()[-1] == (
        "torch_tritonops: im2col(float32[2, 3, 6, 6] with strides (108, 36, 6, 1), (3, 3), (1, 1), "
        "(0, 0), (1, 1)) differs from PyTorch: 863 of 864 elements of float32[2, 27, 16] with "
        "strides (432, 16, 1)"
    )


@pytest.fixture
def _verifying(monkeypatch):
    monkeypatch.setattr(verify, "wanted", True)
    monkeypatch.setattr(verify, "compared", 0)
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
        assert report[info.name].accelerated == 2
        assert_same_bits(out, result)
    assert verify.compared >= 2 * len(info.dtypes)  # and some `out` forms end in a `copy_`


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
        accelerated(),
        pytest.raises(verify.MismatchError, match=info.name),
    ):
        info.op(*inputs, out=out)


@pytest.mark.usefixtures("_verifying")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.both_routes
def test_verify_allows_for_any_order_of_writes_and_sums_in_place(dtype):
    table, source = random_tensor((4, 16), dtype)[:, ::2], random_tensor((300, 8), dtype)
    ids = torch.randint(3, (300,), device=DEVICE)
    with accelerated("index_add", "index_copy", "index_put", "scatter", "scatter_add"):
        table.index_add_(0, ids, source, alpha=0.3).index_copy_(0, ids, source)
        table.index_put_((ids,), source).index_put_((ids,), source, accumulate=True)
        spread = ids[:, None].expand(300, 8)
        table.scatter_(0, spread, source).scatter_add_(0, spread, source)
    assert verify.compared == 6


@pytest.mark.gpu
@pytest.mark.usefixtures("_verifying")
def test_verify_lets_a_graph_be_captured():
    tensor, graph = random_tensor((4, 4)), torch.cuda.CUDAGraph()
    with accelerated("unsqueeze_copy"), torch.cuda.graph(graph):
        result = torch.unsqueeze_copy(tensor, 0)
    graph.replay()
    assert_same_bits(result, tensor[None])


NEEDS_GATE = "off, because it needs the gate"


@pytest.mark.both_routes
def test_doctor(run):
    output, _ = run("", "doctor", TORCH_TRITONOPS_EXCLUDE="col2im")
    lines = dict(line.split(maxsplit=1) for line in output.splitlines())
    assert list(lines) == ["torch_tritonops", "Python", "torch", "Triton", "device", "gate", *OPS]
    assert lines["torch"] == torch.__version__
    assert ("sm_" if DEVICE == "cuda" else "interpreter") in lines["device"]
    assert lines["gate"] == routes.choose().description
    assert lines.pop("col2im") == "off, by TORCH_TRITONOPS_EXCLUDE"
    assert lines.pop("copy_") == ("ok" if lines["gate"].startswith("on") else NEEDS_GATE)
    assert {lines[op] for op in OPS if op in lines} == {"ok"}


def test_doctor_without_a_gpu_still_readies_the_gate(run):
    output, _ = run("", "doctor", TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")
    assert "no GPU" in output
    assert routes.choose().description in output
    assert output.count("not checked") + output.count(NEEDS_GATE) == len(OPS)


@pytest.mark.usefixtures("_verifying")
def test_doctor_fails_when_an_op_does(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "doctor"])
    with lowered_by("col2im", mock.Mock(side_effect=Decline("out of sorts"))):
        assert main() == 1
    assert re.search("col2im +FAILED: it ran natively: out of sorts", capsys.readouterr().out)
