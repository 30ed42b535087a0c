"""TORCH_TRITONOPS, by PyTorch's autoload hook."""

import re

import pytest

from tests.support import DEVICE
from tests.support.jobs import BROKEN_UNFOLD, UNEDITED, WITHOUT_A_GPU
from torch_tritonops.job.options import options_of_the_switch

IMPORTED = """
import sys, torch
print(sorted(name for name in sys.modules if name.lstrip("_").startswith("torch_tritonops")))
"""

SETTLED = """
import torch_tritonops as tto
work(), tto.wait()
before = tto.report()["im2col"].accelerated
work()
print(tto.report()["im2col"].accelerated - before, tto.is_enabled())
"""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("value", [None, "0", "off"])
def test_unless_it_is_wanted_the_hook_imports_nothing(app, value):
    output = app.python(IMPORTED, "app.py", TORCH_TRITONOPS=value)
    assert output == ("['_torch_tritonops_autoload']\n", "")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("first", ["torch", "torch_tritonops.functional"])
def test_it_installs_whichever_is_imported_first(app, first):
    source = f"import {first}\n{UNEDITED}{SETTLED}"
    assert app.python(source, "app.py", TORCH_TRITONOPS=1) == ("1 True\n", "")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", None),
        ("Off", None),
        ("1", {}),
        ("max", {"mode": "max"}),
        ("1, Report,WAIT,", {"report": True, "compile": "wait"}),
        ("verify", {"verify": True}),
    ],
)
def test_the_variable_takes_words(text, options, monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS", text)
    assert options_of_the_switch() == options


@pytest.mark.parametrize("text", ["0,max", "max,fast", "2"])
def test_any_other_word_is_refused(text, monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS", text)
    with pytest.raises(ValueError, match=f"max, .*, wait .*, got '{text}'"):
        options_of_the_switch()


def test_max_and_report_need_no_wrapper(app):
    source = f"{UNEDITED}torch.randn(9, 9, device={DEVICE!r}).sum(0)"
    variables = {"TORCH_TRITONOPS": "max,report,wait", "TMPDIR": app.folder}
    output, errors = app.python(source, "app.py", **variables)
    assert output == ""
    assert re.fullmatch(
        r"torch_tritonops:\nAccelerated 1 of 1 call, .*\nop .*\nsum +1 .*\n", errors
    )
    assert not list(app.folder.glob("torch_tritonops-*"))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("work()", 0, "verified 3 calls; none differed"),
        ("", 3, "verified nothing"),
        (f"{BROKEN_UNFOLD}try: work()\nexcept RuntimeError: pass", 1, "im2col"),
        (
            "import os, sys\nwork() if sys.argv[1:] else os.system(f'{sys.executable} app.py 1')",
            0,
            "with its children: verified 3 calls",
        ),
    ],
    ids=["agrees", "nothing", "differs", "in a child"],
)
def test_verify_gives_one_verdict_on_all_the_processes(app, source, status, said):
    _, errors = app.python(UNEDITED + source, "app.py", TORCH_TRITONOPS="verify", status=status)
    assert said in errors.splitlines()[-1]


def test_run_starts_from_the_variables_words(app):
    source = "import os; print(os.environ['TORCH_TRITONOPS'])"
    variables = {"TORCH_TRITONOPS": "max,report", "TMPDIR": app.folder}
    output, errors = app.command(source, "run", "--mode=default", "app.py", **variables)
    assert (output, errors.count("torch_tritonops:")) == ("report\n", 1)
    assert not list(app.folder.glob("torch_tritonops-*"))


def test_the_programs_own_choice_stands(app):
    source = f"import torch_tritonops as tto\ntto.uninstall()\n{UNEDITED}{SETTLED}"
    assert app.python(source, "app.py", TORCH_TRITONOPS=1) == ("0 False\n", "")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("prelude", "variables", "said"),
    [
        ("", {"TORCH_TRITONOPS": "maybe"}, "TORCH_TRITONOPS must be 0, or any of 1, max"),
        ("", {"TORCH_TRITONOPS_EXCLUDE": "unfold"}, "unknown op 'unfold'"),
        ("", {"TORCH_TRITONOPS_GATE": "maybe"}, "TORCH_TRITONOPS_GATE must be one of"),
        ("import sys; sys.modules['torch_tritonops'] = None", {}, "ModuleNotFoundError"),
    ],
)
def test_nothing_makes_the_import_of_torch_fail(app, prelude, variables, said):
    source = f"{prelude}\n{UNEDITED}work()\nprint('ran')"
    output, errors = app.python(source, "app.py", **{"TORCH_TRITONOPS": 1} | variables)
    assert output == "ran\n"
    assert errors.startswith("torch_tritonops stays off.")
    assert said in errors


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "variables", [WITHOUT_A_GPU, pytest.param({}, marks=pytest.mark.gpu)], ids=["no GPU", "a GPU"]
)
def test_a_process_that_never_uses_cuda_builds_and_prints_nothing(app, variables):
    source = """
import threading, torch
torch.ones(4, 4).T.contiguous().roll(1)
print(torch.cuda.is_initialized(), threading.active_count())
"""
    variables = variables | {
        "TORCH_TRITONOPS": 1,
        "TORCH_TRITONOPS_CACHE_DIR": app.folder / "cache",
    }
    assert app.python(source, "app.py", **variables) == ("False 1\n", "")
    assert not (app.folder / "cache").exists()
