"""The layers, the generated docs, installing and releasing."""

import re
import shutil
import subprocess

import pytest

import torch_tritonops as tto
from benchmarks import results
from scripts.prepare_release import prepare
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


@pytest.fixture
def checkout(tmp_path):
    """A copy without what a build, a run or git has left."""
    left = shutil.ignore_patterns(".[!c]*", ".ca*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=left)


@pytest.mark.skipif((ROOT / "PKG-INFO").exists(), reason="this is an sdist already")
def test_a_release_has_working_links_and_an_sdist_from_which_the_tests_run(checkout, tmp_path):
    (checkout / "CHANGELOG.md").write_text(f"# Changelog\n\n## {tto.__version__}\n")
    repository, tag = "https://example.invalid/owner/name", f"v{tto.__version__}"
    prepare(checkout, repository, tag)
    build = f"from setuptools.build_meta import build_sdist; build_sdist({str(tmp_path)!r})"
    python("-c", build, cwd=checkout)
    (archive,) = tmp_path.glob("*.tar.gz")
    subprocess.run(["tar", "xf", archive], cwd=tmp_path, check=True)
    unpacked = tmp_path / archive.name.removesuffix(".tar.gz")

    page = (unpacked / "PKG-INFO").read_text()
    assert f"Project-URL: Issues, {repository}/issues\n" in page
    links = re.findall(r"\]\(([^)#]*)", page)
    files = [re.sub(f"^{repository}/(blob|raw)/{tag}/", "", each) for each in links]
    assert len(links) > 10
    assert [x for x in files if x in links or not (unpacked / x).exists()] == []

    for folder in "torch_tritonops", "tests", "benchmarks", "docs", "examples", "scripts":
        names = (path.relative_to(checkout) for path in (checkout / folder).rglob("*"))
        assert [name for name in names if not (unpacked / name).exists()] == []
    chosen = "tests/test_stored.py", "tests/benchmarks/test_resume.py"
    output = python("-m", "pytest", "-q", "--exhaustive", *chosen, cwd=unpacked, PYTHONPATH=None)
    assert re.search(r"\d+ passed", output)


@pytest.mark.parametrize(
    ("tag", "message"), [("v99", "the tag is v99"), (f"v{tto.__version__}", "has no section")]
)
def test_a_release_whose_versions_disagree_is_refused(checkout, tag, message):
    (checkout / "CHANGELOG.md").write_text("# Changelog\n\n## Unreleased\n")
    with pytest.raises(ValueError, match=message):
        prepare(checkout, "https://example.invalid/owner/name", tag)
    assert (checkout / "README.md").read_text() == (ROOT / "README.md").read_text()


def test_half_of_a_sample_is_the_same_for_every_seed():
    def sample(seed):
        test = "tests/families/elementwise/test_calls.py::test_every_dtype"
        options = "--collect-only", "-q", "--most=8", f"--seed={seed}"
        output = python("-m", "pytest", *options, test, TORCH_TRITONOPS_GATE=None)
        return {line for line in output.splitlines() if "::" in line}

    first, second = sample("a"), sample("b")
    assert len(first) == len(second) == 8
    assert 4 <= len(first & second) < 8


def test_the_results_have_one_record_on_each_line():
    lines = results.RECORDED.read_text().splitlines()
    assert len(lines) == len(results.read(results.RECORDED)) + 2


def test_usage_lists_the_whole_public_api():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "usage.md").read_text()))
    for module in tto, tto.functional, tto.nn, tto.shapes:
        assert set(module.__all__) <= listed
