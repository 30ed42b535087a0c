"""`compare`, and what its result says."""

import dataclasses
import io
import json
import sys

import pytest
import torch
from expecttest import assert_expected_inline

import torch_tritonops as tto
from tests.support import INTERPRETED
from tests.support.jobs import WITHOUT_A_GPU
from tests.support.tensors import random_tensor
from torch_tritonops.profiling import comparison
from torch_tritonops.profiling.comparison import Comparison, Side
from torch_tritonops.profiling.op_table import op_times
from torch_tritonops.profiling.remaining import Remaining


@pytest.mark.both_routes
@pytest.mark.usefixtures("fresh_plans")
def test_it_alternates_and_counts_a_settled_steps_calls(capsys):
    tensor, seen = random_tensor((3, 4)), []

    def step():
        seen.append(tto.is_enabled())
        tensor.roll(1, 0), tensor.roll(1, 1), tensor.flip(0)

    tto.install()
    try:
        result = tto.compare(step, steps=4, include=["roll", "index"], compile="background")
        assert tto.is_enabled("flip")
    finally:
        tto.uninstall()
    figures = json.loads(json.dumps(result.to_dict()))
    assert seen[6:14] == [False, True, True, False] * 2
    assert len(seen) <= 2 * 4 + 13
    assert [(x["op"], x["accelerated"], x["declined"]) for x in figures["ops"]] == [("roll", 2, 0)]
    assert figures["speedup"] == result.speedup > 0
    assert len(figures["native"]["steps_ms"]) == 4
    assert (result.device_speedup is None) == INTERPRETED == ("device time" not in str(result))
    assert "compare" not in capsys.readouterr().err


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    tto.compare(lambda: None, steps=1)
    assert "compare:" in terminal.getvalue()


def test_without_a_gpu_it_gives_wall_times_and_says_why_nothing_gains(app):
    source = "import torch, torch_tritonops as t\nprint(t.compare(lambda: torch.ones(3).roll(1)))"
    output, _ = app.python(source, "app.py", **WITHOUT_A_GPU)
    assert "wall time, ms" in output
    assert "device" not in output
    assert "no call was accelerated, because there is no GPU" in output


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"step": 3}, TypeError, "step must be a function"),
        ({"steps": 0}, ValueError, "steps must be a positive integer"),
        ({"include": "unfold"}, ValueError, "unknown op 'unfold'"),
        ({"verify": True}, TypeError, "unexpected keyword argument 'verify'"),
        ({"step": lambda: 1 / (not tto.is_enabled())}, ZeroDivisionError, "division"),
    ],
)
def test_an_error_leaves_the_switch_as_it_was(arguments, error, message):
    with pytest.raises(error, match=message):
        tto.compare(**{"step": print} | arguments)
    assert not tto.is_enabled()


COUNTS = {
    "copy_": {"accelerated": 48, "declined": {"dense": 12}},
    "roll": {"accelerated": 24, "declined": {}},
}


def result_of(enabled_ms, device_ms=(9.8, 7.9), remaining=()):
    native = Side([10.0] * len(enabled_ms), device_ms[0], 2 * 10**9)
    ops = op_times(COUNTS, {"copy_": (1, 0.6), "roll": (2, 0.5)}, steps=24)
    return Comparison(native, Side(enabled_ms, device_ms[1], 10**9), ops, list(remaining))


@pytest.mark.parametrize(
    ("enabled_ms", "verdict"),
    [
        (
            [7.9, 8, 8.1] * 8,
            "Enabled, the step is 1.25 times as fast: the speed-up is 1.23 to 1.27.",
        ),
        ([8, 9, 12] * 8, "No gain that can be told from noise: the speed-up is 0.83 to 1.25."),
        ([9.9] * 24, "No gain: the difference is under 2%, which may be noise. The step is bound"),
        ([11] * 24, "Enabled, the step is 10% slower"),
        ([8] * 5, "Too few steps"),
        ([8] * 6, "Enabled, the step is 1.25 times"),
    ],
)
def test_the_verdict(enabled_ms, verdict, monkeypatch):
    monkeypatch.setattr(comparison, "INTERPRETED", False)
    said = result_of(enabled_ms).to_dict()["verdict"]
    assert said.startswith(verdict)
    assert ("bound by the host" in said) == (enabled_ms[0] > 9.5)


def test_it_says_how_much_of_what_remains_max_would_take():
    rows = [Remaining(op, 1, ms, 0.5, "", "", None) for op, ms in [("sum", 3), ("cumsum", 1)]]
    result = dataclasses.replace(result_of([8] * 6, remaining=rows), _left_to_max=["sum", "mean"])
    sentence = 'mode="max" would also take sum and mean: 75% of the loss that remains.'
    assert result.to_dict()["verdict"].endswith(sentence)


@pytest.mark.gate
@pytest.mark.parametrize("mode", ["default", "max"])
def test_it_names_the_steps_ops_that_max_would_take(mode):
    tensor = random_tensor((4, 4))
    verdict = tto.compare(lambda: tensor.sum(0), steps=1, mode=mode).to_dict()["verdict"]
    assert ('mode="max" would also take sum' in verdict) == (mode == "default")


def test_what_is_printed(monkeypatch):
    monkeypatch.setattr(comparison, "INTERPRETED", False)
    remaining = [
        Remaining("native_batch_norm", 53, 3, 0.1, "bfloat16[8, 64]", "/a/b/net.py:12", None),
        Remaining("index", 1, 0.5, 0.2, "float32[900]", "train.py:7, backward", "it is a mask"),
    ]
    assert_expected_inline(
        str(result_of([7.9, 8, 8.1] * 8, remaining=remaining)),
        """\
24 steps each           native       enabled  speed-up
wall time, ms    10.00 +- 0.00  8.00 +- 0.10      1.25
device time, ms           9.80          7.90      1.24
peak memory, MB        2,000.0       1,000.0

Enabled, the step is 1.25 times as fast: the speed-up is 1.23 to 1.27.

Supported ops, in one step:
op     accelerated  declined  native, ms  enabled, ms  saved, ms
roll             1         0       2.000        0.500      1.500
copy_            2       0.5       1.000        0.600      0.400

Memory-bound calls that remain lose 3.10 ms, and the most in
native_batch_norm (2.70), index (0.40). The slowest calls:
op                 calls     ms  efficiency  largest tensor   line                  declined
native_batch_norm     53  3.000        0.10  bfloat16[8, 64]  b/net.py:12
index                  1  0.500        0.20  float32[900]     train.py:7, backward  it is a mask""",
    )


@pytest.mark.gpu
def test_on_a_gpu_it_finds_each_op_and_the_line_of_what_remains():
    tensor = random_tensor((64, 64, 64, 64), torch.bfloat16).requires_grad_()
    mask, norm = tensor[:, 0, 0, 0] > 0, torch.nn.GroupNorm(1, 64).to(tensor)
    weight, rows = random_tensor((64, 64), torch.bfloat16), torch.arange(64).to(mask.device)

    def step():
        (norm(tensor.roll(3, 2)) @ weight).sum().backward()
        tensor.detach()[mask, rows[:, None]]

    figures, line = tto.compare(step, steps=2).to_dict(), step.__code__.co_firstlineno + 1
    (roll,) = (row for row in figures["ops"] if row["op"] == "roll")
    assert roll["accelerated"] == 2
    for side in "native", "enabled":
        assert 0 < roll[f"{side}_ms"] < figures[side]["device_ms"]
        assert figures[side]["peak_bytes"] > tensor.nbytes
    remaining = {row["op"]: row for row in figures["remaining"]}
    assert remaining["native_group_norm"]["source"] == f"{__file__}:{line}"
    assert remaining["native_group_norm_backward"]["source"] == f"{__file__}:{line}, backward"
    assert remaining["index"]["declined"] == "there is a mask among several indices"
    assert not {"roll", "mm", "bmm"} & remaining.keys()
