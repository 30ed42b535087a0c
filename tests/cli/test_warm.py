"""run --record, and warm."""

import contextlib
import io
import resource
import shutil
import sys

import pytest

from tests.support import DEVICE
from tests.support.checks import finish, python, start_python
from tests.support.jobs import WITHOUT_A_GPU
from tests.support.planning import meta, plan_for
from torch_tritonops.cli import main
from torch_tritonops.job.record import read_record, recorder

PROGRAM = f"""
import torch
image = torch.randn(2, 3, 6, 6, device={DEVICE!r})
torch.nn.functional.unfold(image, 3), torch.unsqueeze_copy(image.mT, 0)
"""

# It fails if Triton has anything left to compile.
FROM_THE_CACHE = """
import pathlib, sys, triton
from torch_tritonops.job.record import read_record
from torch_tritonops.runtime.compiler import binary_of

hits = []
triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
for variant in read_record(pathlib.Path(sys.argv[1])):
    binary_of(variant, 90)
print(hits)
"""

FIRST, SECOND = (
    plan_for("unsqueeze_copy", each, 0).launches[0].variant for each in (meta(8), meta((3, 5)).T)
)


def test_a_record_fills_the_caches_of_a_machine_with_no_gpu(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    python("-m", "torch_tritonops", "run", "--record", "kernels", "app.py", cwd=tmp_path)
    bare = WITHOUT_A_GPU | {"TRITON_CACHE_DIR": tmp_path}
    output = python("-m", "torch_tritonops", "warm", tmp_path / "kernels", "--arch=90", **bare)
    assert output.endswith("\nkernels: 2 of 2 compiled for sm_90\n")
    assert python("-c", FROM_THE_CACHE, tmp_path / "kernels", **bare) == "[True, True]\n"


def test_a_kernel_that_does_not_compile_fails_the_command_and_spares_the_others(tmp_path):
    (tmp_path / "kernels").write_text(f"{FIRST.name}\n{SECOND.name.replace('i32@', 'x@')}")
    process = start_python("-m", "torch_tritonops", "warm", tmp_path / "kernels", "--arch=90")
    output, errors = finish(process, status=1)
    assert "kernels: 1 of 2 compiled" in output
    assert "for sm_90 FAILED" in errors


@pytest.mark.parametrize("text", ["{}", "{}\n", "\ufeff{}\r\n\r\n", "{0}\n{0}\n"])
def test_recording_adds_to_a_file_and_repeats_nothing(tmp_path, text):
    path = tmp_path / "kernels"
    path.write_bytes(text.format(FIRST.name).encode())
    before, record = path.read_bytes(), recorder(path)
    for variant in FIRST, SECOND, SECOND:
        record(variant)
    assert read_record(path) == [FIRST, SECOND]
    assert path.read_bytes().removeprefix(before).split() == SECOND.name.encode().split()


@pytest.mark.parametrize("command", [["warm"], ["run", "--record"]], ids=["warm", "run"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"import torch\n", "line 1 names no kernel"),
        (FIRST.name.encode() + b"\n" + FIRST.name[:50].encode(), "line 2 names no kernel"),
        (b'[{"os:getpid": null}, 1, 0, []]', "line 1 names no kernel"),
        (b"[1, 2, 3, 4]", "line 1 names no kernel"),
        (b"\xff\x00", "decode"),
    ],
    ids=["a_program", "cut_short", "foreign", "numbers", "binary"],
)
def test_a_file_that_is_no_record_is_refused_and_left_alone(
    tmp_path, monkeypatch, capsys, command, contents, message
):
    path = tmp_path / "kernels"
    path.write_bytes(contents)
    program = [__file__] * ("run" in command)
    monkeypatch.setattr(sys, "argv", ["torch-tritonops", *command, str(path), *program])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err
    assert path.read_bytes() == contents


def test_a_folder_that_has_gone_costs_the_record_and_nothing_else(tmp_path, capsys):
    (folder := tmp_path / "records").mkdir()
    record = recorder(folder / "kernels")
    shutil.rmtree(folder)
    record(FIRST), record(SECOND)
    assert capsys.readouterr().err.count("lacks some kernels") == 1


def test_a_short_write_leaves_a_record_that_the_next_run_takes(tmp_path):
    path, limits = tmp_path / "kernels", resource.getrlimit(resource.RLIMIT_FSIZE)
    record = recorder(path)
    record(FIRST)
    with contextlib.redirect_stderr(io.StringIO()):  # pytest's is a file, and so has the limit too
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 50, limits[1]))
        try:
            record(SECOND)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_record(path) == [FIRST]
    recorder(path)(SECOND)
    assert read_record(path) == [FIRST, SECOND]
