"""The layers, the generated docs, and installing."""

import re
import shutil
import subprocess

import pytest

import torch_tritonops as tto
from tests.support import ROOT
from tests.support.checks import python, run_script


def test_imports_go_one_way():
    pytest.importorskip("importlinter")
    output = python(
        "-c", "from importlinter.cli import lint_imports; exit(lint_imports(no_cache=True))"
    )
    assert "0 broken" in output


def test_the_generated_docs_are_current():
    from scripts.generate_docs import PAGES, regenerate

    assert [page.name for page in PAGES if regenerate(page.read_text()) != page.read_text()] == []


@pytest.mark.sampled(1)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(source, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "torch_tritonops", project / "torch_tritonops")
    for name in "pyproject.toml", "README.md", "LICENSE", "_torch_tritonops_autoload.py":
        shutil.copy(ROOT / name, project)
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    if source == "wheel":
        python("-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("torch_tritonops-*-py3-none-any.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in ["init"], ["add", "."], ["commit", "-m", "Test"]:
            subprocess.run(git + command, cwd=project, check=True, capture_output=True)
        requirement = f"git+{project.as_uri()}"
    python("-m", "pip", "install", *offline, "--target", site, requirement)

    output = run_script(
        """
        warnings.filterwarnings("error", "torch_tritonops")
        with tto.enable() as report:
            total = F.unfold(torch.ones(1, 1, 3, 3, device=DEVICE), 2).sum()
        print(tto.__file__, int(total), report["im2col"].accelerated)
        """,
        cwd=tmp_path,
        PYTHONPATH=str(site),
    )
    assert output == f"{site}/torch_tritonops/__init__.py 16 1\n"
    doctor = python(site / "bin" / "torch-tritonops", "doctor", cwd=tmp_path, PYTHONPATH=site)
    assert re.match(rf"torch_tritonops +{tto.__version__}\n", doctor)
    assert list(site.glob(f"torch_tritonops-{tto.__version__}.dist-info"))
    loaded = "import sys, torch; print(sys.modules['torch_tritonops'].is_enabled())"
    assert python("-c", loaded, cwd=tmp_path, PYTHONPATH=site, TORCH_TRITONOPS=1) == "True\n"
    assert (site / "torch_tritonops" / "py.typed").exists()


def test_usage_lists_the_whole_public_api():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "usage.md").read_text()))
    for module in tto, tto.functional, tto.nn, tto.shapes:
        assert set(module.__all__) <= listed
