"""Building the gate and caching it.

The suite's own gate is a real build. Here a stand-in for the compiler hands out copies of it.
"""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from tests.support.checks import finish, has_ended, run_script, start_python, with_imports
from tests.support.jobs import UNEDITED
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate import build, builder, compilation
from torch_tritonops.dispatch.interim import BUILDING
from torch_tritonops.families import all_overloads
from torch_tritonops.runtime.allowance import SPENT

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
            f"echo $PPID >> '{self._log}'\nwhile [ -e '{self.hold}' ]; do sleep 0.1; done\n"
            f"for output; do :; done\ncp '{self.binary}' \"$output\"\n"
        )
        self.path.chmod(0o755)

    @property
    def builds(self):
        return len(self.builders)

    @property
    def builders(self):
        return list(map(int, self._log.read_text().split()))

    def wait_until_started(self, process=None):
        while not self.builds:
            assert not process or process.poll() is None, process.communicate()
            time.sleep(0.1)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CXX", str(compiler.path))
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path / "a cache"))
    return compiler


def built():
    return build.Build(in_background=False).result()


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


@pytest.mark.parametrize("kill", [os.killpg, os.kill], ids=["with_its_compiler", "alone"])
def test_a_builder_that_is_killed_leaves_no_lock_and_another_starts(compiler, kill):
    compiler.hold.touch()
    building = build.Build(in_background=False)
    compiler.wait_until_started()
    kill(compiler.builders[0], signal.SIGKILL)
    compiler.hold.unlink()
    assert building.result().read_bytes() == compiler.binary.read_bytes()
    assert compiler.builds == 2


def test_builders_that_keep_dying_are_given_up(compiler):
    compiler.path.write_text(compiler.path.read_text() + "kill -9 $PPID\n")
    with pytest.raises(OSError, match="its builder was killed"):
        built()
    assert compiler.builds == 3


def test_a_build_that_hangs_is_ended(compiler, monkeypatch):
    compiler.hold.touch()
    monkeypatch.setattr(compilation, "_LONGEST_SECONDS", 0.5)
    with pytest.raises(OSError, match=r"its build took over 0\.5 s"):
        built()


def test_a_compiler_may_be_named_by_a_relative_path(compiler, monkeypatch):
    monkeypatch.chdir(compiler.path.parent)
    monkeypatch.setenv("CXX", "./c++")
    assert built().read_bytes() == compiler.binary.read_bytes()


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
    binary = built()
    assert (built(), compiler.builds) == (binary, 1)
    damage(binary)
    assert built().read_bytes() == compiler.binary.read_bytes()
    assert (compiler.builds, len(list(binary.parent.glob("*.so")))) == (2, 1)


def test_a_cached_gate_that_this_machine_cannot_load_is_rebuilt(compiler):
    build.cache_folder().mkdir(parents=True)
    (build.cache_folder() / builder.name_of(b"foreign")).write_bytes(b"foreign")
    assert (run_script(PROGRAM), compiler.builds) == ("on\n", 1)


def test_a_full_cache_needs_no_compiler(compiler, tmp_path):
    built()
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
        built()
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


@pytest.mark.parametrize(
    ("cores", "in_background", "share"), [(1, True, 1), (2, False, 2), (3, False, 3), (16, True, 8)]
)
def test_each_source_and_overload_is_in_one_part(monkeypatch, cores, in_background, share):
    monkeypatch.setattr(compilation, "cores", lambda: cores)
    order = compilation.order_for(all_overloads(), in_background)
    words = " ".join(word for part in order.parts for word in part)
    assert {words.count(str(source)) for source in compilation.SOURCES.glob("*.cpp")} == {1}
    assert words.count("at::_ops::") == len(all_overloads())
    assert order.cores == share
    assert len(order.parts) == len(compilation.order_for(["cat"], in_background).parts)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", sorted(each.name for each in compilation.SOURCES.glob("*.cpp")))
def test_each_source_compiles_alone_and_so_in_any_part(name, monkeypatch):
    monkeypatch.setattr(compilation, "_parts", lambda cores: [[name]])
    order = compilation.order_for(["cat"], in_background=False)
    (part,) = order.parts
    subprocess.run([*order.compiler, "-fsyntax-only", *part], check=True)


@pytest.mark.exhaustive
def test_the_gate_builds_in_many_parts(monkeypatch, tmp_path):
    monkeypatch.setattr(compilation, "cores", lambda: 16)
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path))
    built()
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
        tto.wait()
        unfold()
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


def test_the_build_outlives_a_short_program_and_holds_nothing_of_it(compiler, app):
    compiler.hold.touch()
    source = f"""{UNEDITED}
import os
kept = open("kept", "w")
os.set_inheritable(kept.fileno(), True)
work()
try:
    while os.wait():  # on a GPU it has workers that compile, which end once they are idle
        pass
except ChildProcessError:
    print("no child")
"""
    for _ in range(2):
        assert app.python(source, "app.py", TORCH_TRITONOPS=1) == ("no child\n", "")
    compiler.wait_until_started()
    (pid,) = compiler.builders
    held = {os.readlink(each) for each in [*Path(f"/proc/{pid}/fd").iterdir(), f"/proc/{pid}/cwd"]}
    files = {each for each in held if not each.startswith("pipe:")}  # those are to its compiler
    assert files == {"/dev/null", str(build.cache_folder()), str(build.cache_folder() / "lock")}
    assert (os.getpriority(os.PRIO_PROCESS, pid), os.getpgid(pid)) == (19, pid)
    compiler.hold.unlink()
    assert has_ended(pid)
    source = f"{UNEDITED}work()\nfrom torch_tritonops.dispatch import routes\n"
    source += "print(routes.chosen.description)"
    assert app.python(source, "app.py", TORCH_TRITONOPS=1, CXX="missing")[0].startswith("on,")


# As on a GPU: calls wait for so long, and then workers compile for an H100.
WITH_PATIENCE = """
    import os, time
    from torch_tritonops.dispatch import interim, routes
    from torch_tritonops.runtime import allowance, backend, interpreter, loader, patience

    backend.NEEDS_BINARIES, patience.SECONDS, interim.MOST_FRUITLESS_SECONDS = True, 3600, 3600
    interpreter.FACTS = interpreter.FACTS._replace(tile_scale=1)
    image = torch.randn(1, 2, 4, 4, device=DEVICE)

    def show(op, call):
        with tto.enable() as report:
            call()
        print(type(routes.chosen).__name__, report[op].accelerated, *report[op].declined)
"""


def test_with_no_gate_yet_a_first_call_runs_our_kernel_and_later_ones_ask_for_theirs(compiler):
    compiler.hold.touch()
    script = """
    show("im2col", lambda: F.unfold(image, 2))
    patience.SECONDS = 0
    show("im2col", lambda: F.unfold(image, 2))
    show("im2col", lambda: F.unfold(image, 3))
    print(str(tto.report()).split("; ")[1].startswith("the gate is being built"))
    os.remove(os.environ["HOLD"])
    tto.wait()
    show("im2col", lambda: F.unfold(image, 3))
    """
    assert run_script(WITH_PATIENCE + script, HOLD=compiler.hold).splitlines() == [
        *("PythonPath 1", "PythonPath 1", f"PythonPath 0 {BUILDING}"),
        *("True", "Gate 1"),
    ]


@pytest.mark.parametrize(("fails", "route"), [(False, "Gate"), (True, "PythonPath")])
def test_while_the_gate_is_built_python_stops_planning_and_leaves_the_ops_way(
    compiler, fails, route
):
    compiler.hold.touch()
    compiler.path.write_text(compiler.path.read_text() + "exit 1\n" * fails)
    script = """
    patience.SECONDS, interim.MOST_FRUITLESS_SECONDS = 0.5, 0
    show("im2col", lambda: F.unfold(image, 2))
    time.sleep(0.5)
    for size in 3, 3, 4, 4:  # a new kernel, no new one, the last call through Python, and another
        show("im2col", lambda: F.unfold(image, size))
    print(routes.chosen.cached_plans())
    add = lambda: image.index_add(1, torch.tensor([0, 0], device=DEVICE), image)
    show("index_add", add)
    with tto.enable(mode="max") as report:  # whose results must repeat in deterministic mode
        add()
        torch._C._set_deterministic_algorithms(True)
        image.sum(1)
        torch._C._set_deterministic_algorithms(False)
    print(*report["index_add"].declined, report["sum"].accelerated)
    os.remove(os.environ["HOLD"])
    tto.wait()
    patience.SECONDS = 3600
    show("im2col", lambda: F.unfold(image, 2))
    """
    building = f"PythonPath 0 {BUILDING}"
    assert run_script(WITH_PATIENCE + script, HOLD=compiler.hold).splitlines() == [
        *("PythonPath 1", building, building, building, "PythonPath 0", "2", building),
        *(f"{BUILDING} 1", f"{route} 1"),
    ]


def test_an_op_that_several_threads_call_stays_in_pythons_hands(compiler):
    compiler.hold.touch()
    script = """
    import threading

    patience.SECONDS, interim.MOST_FRUITLESS_SECONDS = 0, 0
    other = threading.Thread(target=lambda: F.unfold(image, 2))
    show("im2col", lambda: (other.start(), other.join()))
    for _ in range(3):
        show("im2col", lambda: F.unfold(image, 2))
    os.remove(os.environ["HOLD"])
    """
    output = run_script(WITH_PATIENCE + script, HOLD=compiler.hold)
    assert output.splitlines() == [f"PythonPath 0 {BUILDING}"] * 4


def test_without_the_gate_planning_has_an_allowance_that_no_result_depends_on():
    script = """
    allowance.FIRST_SECONDS, allowance.SHARE_OF_LATER_TIME = 0, 0
    for size in 2, 3, 2:
        show("im2col", lambda: F.unfold(image, size))
    backward = torch.ops.aten.upsample_nearest2d_backward
    show("upsample_nearest2d_backward", lambda: backward(image, (4, 4), (1, 2, 3, 3)))
    with tto.enable(mode="max") as report:
        image.sum(1)
    print(report["sum"].accelerated)
    """
    assert run_script(WITH_PATIENCE + script, TORCH_TRITONOPS_GATE=0).splitlines() == [
        *("PythonPath 1", f"PythonPath 0 {SPENT}", "PythonPath 1"),
        *("PythonPath 1", "1"),
    ]


def test_a_long_wait_for_the_gate_shows_one_line_on_a_terminal(compiler):
    compiler.hold.touch()
    controller, terminal = os.openpty()
    script = f"import os; os.dup2(os.open({os.ttyname(terminal)!r}, os.O_WRONLY | os.O_NOCTTY), 2)"
    process = start_python("-c", with_imports(f"{script}\ntto.install(compile='wait')"))
    shown = os.read(controller, 1000)
    compiler.hold.unlink()
    finish(process)
    while not shown.endswith(b"\x1b[K"):
        shown += os.read(controller, 1000)
    os.close(controller), os.close(terminal)
    line = rb"\r\x1b\[Ktorch_tritonops: the gate is being built \(\d+ s\)"
    assert re.fullmatch(rb"(%s)+\r\x1b\[K" % line, shown)


def test_the_cache_is_private_whatever_the_umask(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS_CACHE_DIR", str(tmp_path / "new" / "cache"))
    umask = os.umask(0)
    try:
        binary = built()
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
    expose(built().parents[level])
    for use in build.find_gate, built:
        with pytest.raises(PermissionError, match="another user can write"):
            use()


def test_a_binary_that_another_user_can_write_is_built_again(compiler):
    built().chmod(0o666)
    assert build.find_gate() is None
    assert (built().stat().st_mode & 0o022, compiler.builds) == (0, 2)
