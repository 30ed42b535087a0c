"""Building the gate and caching it.

The suite's own gate is a real build. Here a stand-in for the compiler hands out copies of it.
"""

import os
import shutil
import signal
import time

import pytest
import torch

from tests.support.checks import finish, run_script, start_python, with_imports
from torch_tritonops import files
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate import build, compilation
from torch_tritonops.families import all_overloads

pytestmark = pytest.mark.gate

PROGRAM = """
    from torch_tritonops.dispatch import routes

    image = torch.randn(1, 2, 4, 4, device=DEVICE)
    expected = F.unfold(image, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "torch_tritonops")
        for _ in range(2):
            with tto.enable():
                assert F.unfold(image, 2).equal(expected)
    assert tto.report()["im2col"].accelerated == 2
    print(routes.chosen.description.split(",")[0], *(each.message for each in caught), sep="\\n")
"""


class Compiler:
    def __init__(self, folder):
        routes.choose()
        self.binary = build._intact_binary(build.cache_folder())
        self.path, self._log, self.hold = folder / "c++", folder / "log", folder / "hold"
        self._log.touch()
        self.path.write_text(
            f'#!/bin/sh\ncase "$*" in *-shared*) ;; *) exit;; esac\n'  # it only links
            f"echo >> '{self._log}'\nwhile [ -e '{self.hold}' ]; do sleep 0.1; done\n"
            f"for output; do :; done\ncp '{self.binary}' \"$output\"\n"
        )
        self.path.chmod(0o755)

    @property
    def builds(self):
        return len(self._log.read_text())

    def wait_until_started(self, process):
        while not self.builds:
            assert process.poll() is None, process.communicate()
            time.sleep(0.1)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CXX", str(compiler.path))
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path / "a cache"))
    return compiler


def start(**variables):
    return start_python("-c", with_imports(PROGRAM), **variables)


@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.exhaustive)])
def test_processes_on_cold_caches_share_one_build(compiler, tmp_path, count):
    compiler.hold.touch()
    processes = [start(TRITON_CACHE_DIR=tmp_path / "triton") for _ in range(count)]
    compiler.wait_until_started(processes[0])
    time.sleep(3)  # lets the others reach the lock; the result is the same if they do not
    compiler.hold.unlink()
    assert [finish(process)[0] for process in processes] == ["on\n"] * count
    assert compiler.builds == 1


@pytest.mark.sampled(1)
@pytest.mark.parametrize("kill", [os.killpg, os.kill], ids=["with_its_compiler", "alone"])
def test_a_build_that_is_killed_leaves_no_lock(compiler, tmp_path, kill):
    compiler.hold.touch()
    victim = start(TMPDIR=tmp_path)
    compiler.wait_until_started(victim)
    kill(victim.pid, signal.SIGKILL)
    victim.wait()
    quick = compiler.path.with_name("quick")
    quick.write_text(compiler.path.read_text().replace(str(compiler.hold), "/nothing"))
    quick.chmod(0o755)
    try:
        assert run_script(PROGRAM, CXX=quick) == "on\n"
    finally:
        compiler.hold.unlink()
        victim.communicate()


def _flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, 5000),
    "empty": lambda path: os.truncate(path, 0),
    "one_bit": _flip_a_bit,
    "missing": lambda path: path.unlink(),
    "no_folder": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt(compiler, damage):
    binary = build.build_job()()
    assert (build.build_job()(), compiler.builds) == (binary, 1)
    damage(binary)
    assert build.build_job()().read_bytes() == compiler.binary.read_bytes()
    assert (compiler.builds, len(list(binary.parent.glob("*.so")))) == (2, 1)


def test_a_cached_gate_that_this_machine_cannot_load_is_rebuilt(compiler):
    build.cache_folder().mkdir(parents=True)
    (build.cache_folder() / f"{files.digest(b'foreign')}.so").write_bytes(b"foreign")
    assert (run_script(PROGRAM), compiler.builds) == ("on\n", 1)


def test_a_full_cache_needs_no_compiler(compiler, tmp_path):
    build.build_job()()
    moved = (tmp_path / "a cache").rename(tmp_path / "elsewhere")
    assert run_script(PROGRAM, CXX=tmp_path / "missing", TORCH_TRITONOPS_CACHE_DIR=moved) == "on\n"


def test_the_cache_is_keyed_by_torch_python_and_the_source(tmp_path, monkeypatch):
    folders = [build.cache_folder()]
    sources = shutil.copytree(compilation.SOURCES, tmp_path / "gate")
    monkeypatch.setattr(compilation, "SOURCES", sources)
    assert build.cache_folder() == folders[0]
    with open(tmp_path / "gate" / "key.hpp", "a") as source:
        source.write("\n")
    folders.append(build.cache_folder())
    monkeypatch.setattr(torch, "__version__", "9.9.9")
    folders.append(build.cache_folder())
    monkeypatch.setitem(build.sysconfig.get_config_vars(), "SOABI", "cpython-399")
    folders.append(build.cache_folder())
    assert len(set(folders)) == 4


def test_the_default_cache_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_TRITONOPS_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert build.cache_folder().parent == tmp_path / ".cache" / "torch_tritonops"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert build.cache_folder().parent == tmp_path / "xdg" / "torch_tritonops"


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("script", "cache", "cause"),
    [
        (None, "cache", "No such file"),
        ("echo 'unknown option -std=c++20' >&2; exit 1", "cache", "unknown option -std=c++20"),
        ('for output; do :; done; echo rubbish > "$output"', "cache", "too short"),
        ("exit 1", "c++/cache", "Not a directory"),
    ],
    ids=["no_compiler", "old_compiler", "does_not_load", "unwritable_cache"],
)
def test_without_a_gate_it_warns_once_and_takes_the_python_path(tmp_path, script, cache, cause):
    if script:
        (tmp_path / "c++").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "c++").chmod(0o755)
    output = run_script(PROGRAM, CXX=tmp_path / "c++", TORCH_TRITONOPS_CACHE_DIR=tmp_path / cache)
    state, warning = output.splitlines()
    assert state == "off"
    assert "could not build or load its native gate" in warning
    assert cause in warning


def test_the_python_path_on_request_is_silent_and_builds_nothing(compiler):
    assert run_script(PROGRAM, TORCH_TRITONOPS_GATE=0) == "off\n"
    assert compiler.builds == 0


@pytest.mark.parametrize(("is_built", "route"), [(False, "PythonPath"), (True, "Gate")])
def test_a_function_alone_uses_a_gate_that_is_there_and_builds_none(compiler, is_built, route):
    if is_built:
        build.build_job()()
    output = run_script("""
        from torch_tritonops.dispatch import routes

        warnings.filterwarnings("error", "torch_tritonops")
        total = tto.functional.unfold2d(torch.ones(1, 1, 3, 3, device=DEVICE), 2).sum()
        route = routes._until_chosen()
        print(int(total), type(route).__name__, route.cached_plans())
        print("tritonops" in torch._C._dispatch_dump("aten::im2col"))
    """)
    assert (output, compiler.builds) == (f"16 {route} 1\nFalse\n", is_built)


def test_a_gate_that_builds_but_does_not_load_is_not_built_again(compiler):
    compiler.path.write_text(compiler.path.read_text().replace(str(compiler.binary), __file__))
    for _ in range(2):
        assert run_script(PROGRAM).startswith("off\n")
    assert compiler.builds == 1
    compiler.path.write_text(compiler.path.read_text().replace(__file__, str(compiler.binary)))
    assert run_script(PROGRAM) == "on\n"


def test_a_compiler_command_that_cannot_be_parsed_is_a_warning(tmp_path):
    output = run_script(PROGRAM, CXX="g++ '", TORCH_TRITONOPS_CACHE_DIR=tmp_path)
    assert output.startswith("off\n")
    assert "CXX is no command: No closing quotation" in output


@pytest.mark.parametrize("cores", [2, 16])
def test_each_source_and_overload_is_in_one_part(monkeypatch, cores):
    monkeypatch.setattr(compilation, "cores", lambda: cores)
    words = " ".join(str(word) for part in compilation._parts(all_overloads()) for word in part)
    for source in compilation.SOURCES.glob("*.cpp"):
        assert words.count(str(source)) == 1 or source.name == "typed.cpp"
    assert words.count("at::_ops::") == len(all_overloads())


@pytest.mark.exhaustive
def test_the_gate_builds_in_many_parts(monkeypatch, tmp_path):
    monkeypatch.setattr(compilation, "_CORES_FOR_PARTS", 1)
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path))
    build.build_job()()
    assert run_script(PROGRAM, CXX=tmp_path / "missing") == "on\n"


IN_BACKGROUND = """
    import os
    from torch_tritonops.dispatch import routes

    def unfold():
        assert F.unfold(image, 2).equal(expected)

    image = torch.randn(1, 2, 4, 4, device=DEVICE)
    expected = F.unfold(image, 2)
    with warnings.catch_warnings(record=True) as caught, tto.enable(compile="background") as report:
        warnings.filterwarnings("always", "torch_tritonops")
        unfold()
        print(report["im2col"])
        os.remove(os.environ["HOLD"])
        for _ in range(2):  # the gate, and then the kernel
            tto.wait()
            unfold()
    print(routes.chosen.description.split(",")[0], len(caught), tto.is_enabled())
    counts = report["im2col"]
    print(counts.accelerated > 0, counts.accelerated + sum(counts.declined.values()))
"""


@pytest.mark.parametrize(("fails", "state"), [(False, "on 0"), (True, "off 1")])
def test_in_the_background_calls_run_natively_until_the_build_ends(compiler, fails, state):
    compiler.hold.touch()
    compiler.path.write_text(compiler.path.read_text() + "exit 1\n" * fails)
    assert run_script(IN_BACKGROUND, HOLD=compiler.hold).splitlines() == [
        "Counts(accelerated=0, declined={'the gate is being built in the background': 1})",
        f"{state} False",
        "True 3",
    ]


def test_a_program_does_not_outlast_its_work_for_a_build(compiler):
    compiler.hold.touch()
    script = """
        import os, time

        tto.install(compile="background")
        while not os.path.getsize(os.environ["LOG"]):
            time.sleep(0.1)
    """
    process = start_python("-c", with_imports(script), LOG=compiler._log)
    assert finish(process) == ("", "")
    compiler.hold.unlink()
    assert run_script(PROGRAM) == "on\n"


def test_the_cache_is_private_whatever_the_umask(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path / "new" / "cache"))
    umask = os.umask(0)
    try:
        binary = build.build_job()()
    finally:
        os.umask(umask)
    assert [each.stat().st_mode & 0o777 for each in list(binary.parents)[:3]] == [0o700] * 3
    assert not binary.stat().st_mode & 0o022


def _give_away(path):
    if os.geteuid():
        pytest.skip("only root can")
    os.chown(path, 54321, -1)


def _open_to_a_group(path):
    if os.geteuid():
        pytest.skip("only root can")
    os.chown(path, -1, 54321)
    path.chmod(0o770)


@pytest.mark.parametrize("level", [0, 1], ids=["the gate's", "the root"])
@pytest.mark.parametrize("expose", [lambda path: path.chmod(0o777), _give_away, _open_to_a_group])
def test_no_gate_is_loaded_from_a_folder_that_another_user_can_write(compiler, level, expose):
    expose(build.build_job()().parents[level])
    for use in build.find_gate, build.build_job():
        with pytest.raises(PermissionError, match="another user can write"):
            use()


def test_a_binary_that_another_user_can_write_is_built_again(compiler):
    build.build_job()().chmod(0o666)
    assert build.find_gate() is None
    assert (build.build_job()().stat().st_mode & 0o022, compiler.builds) == (0, 2)
