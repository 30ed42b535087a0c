"""TORCH_TRITONOPS=1, by PyTorch's autoload hook."""

import pytest

from tests.support.jobs import UNEDITED, WITHOUT_A_GPU

IMPORTED = """
import sys, torch
print(sorted(name for name in sys.modules if name.lstrip("_").startswith("torch_tritonops")))
"""

SETTLED = """
import torch_tritonops as tto
work(), tto.wait(), work(), tto.wait()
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


def test_the_programs_own_choice_stands(app):
    source = f"import torch_tritonops as tto\ntto.uninstall()\n{UNEDITED}{SETTLED}"
    assert app.python(source, "app.py", TORCH_TRITONOPS=1) == ("0 False\n", "")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("prelude", "variables", "said"),
    [
        ("", {"TORCH_TRITONOPS": "maybe"}, "TORCH_TRITONOPS must be one of"),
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
