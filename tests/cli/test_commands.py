"""python -m torch_tritonops"""

import os
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import lowered_by
from tests.support.jobs import UNEDITED, WITHOUT_A_GPU
from torch_tritonops.cli import main
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import routes, verify
from torch_tritonops.dispatch.gate.build import cache_folder
from torch_tritonops.families import OPS


@pytest.fixture
def run(app):
    return app.command


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "program",
    [["inner/app.py"], ["-m", "inner.app"], ["-minner.app"], ["-minner"], ["inner"], ["app.zip"]],
    ids=" ".join,
)
def test_a_program_sees_what_python_would_show_it(app, program):
    (inner := app.folder / "inner").mkdir()
    for name in "app.py", "__main__.py":
        (inner / name).write_text(
            "import atexit, sys\n"
            "print(sys.argv, sys.path[0], __name__, __file__, __package__, type(__builtins__))\n"
            "print(sorted(globals()), __spec__ and __spec__.name)\n"
            "atexit.register(lambda: print(vars(sys.modules[__name__]) is globals()))"
        )
    shutil.make_archive(app.folder / "app", "zip", inner)
    command = *program, "--report", "-m", "-mine", "--", "two words", "--ver", "-h", ""
    assert app.command("", "run", *command) == app.python("", *command)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("program", [["-m", "nope"], ["-mnope.inner"], ["site"]], ids=" ".join)
def test_a_program_that_is_not_there_gets_pythons_own_line(app, program):
    _, errors = app.command("", "run", *program, status=1)
    assert errors == app.python("", *program, status=1)[1]
    assert errors.count("\n") == 1


def test_version(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "--version"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capsys.readouterr().out == f"torch-tritonops {tto.__version__}\n"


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
    assert re.search(r"\nim2col +1 +0 +4.32kB\ncol2im +1 +0 .*\nunsqueeze_copy +1 +0 ", errors)


def test_include_and_exclude(run):
    options = "--include", "im2col,col2im", "--exclude=im2col", "--report", "--compile=wait"
    _, errors = run(UNEDITED + "work()", "run", *options, "app.py")
    assert re.fullmatch(
        r"torch_tritonops:\nAccelerated 1 of 1 call, .*\nop .*\ncol2im +1 +0 .*\n", errors
    )


def test_all_can_be_excluded(run):
    _, errors = run(UNEDITED + "work()", "run", "--exclude", "all", "--report", "app.py")
    assert errors == "torch_tritonops:\nNo supported op was called while it was switched on.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run"], "name a script"),
        (["run", "--report", "-m"], "name a script"),
        (["run", "missing.py"], "cannot open 'missing.py'"),
        (["run", "--compile", "later", __file__], "invalid choice: 'later'"),
        (["run", "--report-file", "missing/report.json", __file__], "cannot write"),
        (["run", "--report-file", ".", __file__], "cannot write"),
        (["run", "--verify", "--profile", __file__], "not allowed with"),
        (["warm", "missing"], "cannot read 'missing'"),
        (["warm", __file__, "--arch", "70"], "no architecture from 80 on"),
        (["run", "--include", "unfold", __file__], "unknown op 'unfold'.*mean im2col, col2im"),
        (["run", "no-such-command", "train.py"], "no such file or command"),
    ],
)
def test_a_bad_command_is_refused(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]], ids=" ".join)
@pytest.mark.parametrize(
    "source", ["def fail():\n    1 / 0\nfail()", "def :"], ids=["raises", "bad"]
)
def test_a_programs_traceback_is_the_one_that_python_prints(app, program, source):
    assert app.command(source, "run", *program, status=1) == app.python(source, *program, status=1)


def _commands(app):
    (script := app.folder / "train").write_text(f'#!/bin/sh\nexec {sys.executable} app.py "$@"\n')
    script.chmod(0o755)
    (app.folder / "python").mkdir()
    app.variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {
        "on the path": ["python", "app.py"],
        "a binary": [sys.executable, "app.py"],
        "a shell script": ["./train"],
    }


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", ["on the path", "a binary", "a shell script"])
def test_any_command_gets_the_options_and_keeps_its_status(app, kind):
    source = f"{UNEDITED}work(), torch.randn(9, 9, device={DEVICE!r}).sum(0)\n"
    source += "import os, sys\nprint(sys.argv[1:], os.environ['TORCH_TRITONOPS'])\nsys.exit(7)"
    options = "--mode", "max", "--compile=wait", "--exclude=col2im", "--report"
    output, errors = app.command(source, "run", *options, *_commands(app)[kind], "-h", status=7)
    assert output == "['-h'] max,report,wait\n"
    rows = [line.split()[:2] for line in errors.splitlines()[3:]]
    assert rows == [["im2col", "1"], ["unsqueeze_copy", "1"], ["sum", "1"]]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ([sys.executable, "app.py"], 0, "with its children: verified 3 calls"),
        (["true"], 3, "verified nothing"),
        (["sh", "-c", "kill $$"], 143, "verified nothing"),
    ],
    ids=["compared", "no torch", "killed"],
)
def test_a_verified_command_has_one_verdict(run, command, status, said):
    assert said in run(UNEDITED + "work()", "run", "--verify", *command, status=status)[1]


def test_a_command_that_the_options_cannot_reach_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "run", "true"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "the options cannot reach 'true', because" in capsys.readouterr().err


def test_the_help_of_run_fits_a_screen_and_ops_lists_the_ops(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "run", "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert len(capsys.readouterr().out.splitlines()) <= 24
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "ops"])
    assert main() == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [[name, op.mode] for name, op in OPS.items()]


@pytest.mark.both_routes
def test_doctor(run):
    output, _ = run("", "doctor", TORCH_TRITONOPS_EXCLUDE="col2im")
    lines = dict(line.split(maxsplit=1) for line in output.splitlines())
    labels = "torch_tritonops Python torch Triton device autoload gate ops verdict"
    assert list(lines) == labels.split()
    assert lines["autoload"] == "ok"
    assert lines["torch"] == torch.__version__
    assert ("sm_" if DEVICE == "cuda" else "interpreter") in lines["device"]
    assert lines["gate"] == routes.choose().description
    off = {
        "by TORCH_TRITONOPS_EXCLUDE": 1,
        "without the gate": sum(op.needs_gate for op in OPS.values()) * ("on," not in output),
        "without a GPU": sum(op.needs_gpu for op in OPS.values()) * (DEVICE != "cuda"),
    }
    expected = {f"{count} off {why}" for why, count in off.items() if count}
    assert set(lines["ops"].split(", ")) == {f"{len(OPS) - sum(off.values())} ok", *expected}
    assert lines["verdict"].startswith("it works")


def test_doctor_without_a_gpu_still_readies_the_gate(run):
    output, _ = run("", "doctor", **WITHOUT_A_GPU)
    assert routes.choose().description in output
    assert " not checked" in output
    assert output.endswith("every op runs natively here, because there is no GPU\n")


@pytest.mark.parametrize("variable", ["TORCH_TRITONOPS_EXCLUDE", "TORCH_TRITONOPS_GATE"])
def test_a_bad_variable_is_named_without_a_traceback(variable, monkeypatch, capsys):
    monkeypatch.setenv(variable, "nonsense")
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "doctor"])
    assert main() == 1
    assert re.search(f"environment +FAILED: .*(?={variable})", capsys.readouterr().out)
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "run", __file__])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert variable in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "is_wanted"),
    [("false", False), ("OFF", False), ("0", False), ("on", True), ("", True)],
)
def test_the_gates_variable_takes_words(text, is_wanted, monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS_GATE", text)
    assert routes.is_gate_wanted() is is_wanted


def test_the_cache_folder_may_start_with_a_tilde(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", "~/gates")
    assert cache_folder().parent == tmp_path / "gates"


def test_doctor_fails_when_an_op_does(monkeypatch, capsys):
    monkeypatch.setattr(verify, "wanted", False)  # so that it is put back
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", "doctor"])
    with lowered_by("col2im", mock.Mock(side_effect=Decline("out of sorts"))):
        assert main() == 1
    ending = "\ncol2im +FAILED: it ran natively: out of sorts\nverdict .*EXCLUDE=col2im\n$"
    assert re.search(ending, capsys.readouterr().out)
