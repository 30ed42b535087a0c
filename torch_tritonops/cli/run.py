"""Running a program under a job's options: a script as `python` would, or any other command."""

import builtins
import importlib.metadata
import os
import pkgutil
import runpy
import shutil
import signal
import subprocess
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from .. import job
from ..dispatch import switch
from ..job.options import Options
from ..tracebacks import without_our_frames

# What the interpreter itself calls. Unlike the public functions, it leaves `__main__` in place for
# exit handlers and threads, and ends with one line if there is no such module.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def is_for_python(program: str) -> bool:
    """Return whether it is a script, a folder or a zip file for `python`, and no command."""
    path = Path(program)
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline(256)
        names_another = first_line.startswith(b"#!") and b"python" not in first_line
        return not (first_line.startswith(b"\x7fELF") or names_another and path.suffix != ".py")
    if path.exists() and not path.is_dir():
        return True  # a pipe, which can be read only once
    if shutil.which(program) and not (path / "__main__.py").exists():
        return False  # many projects have a folder that is named "python"
    return bool(pkgutil.get_importer(os.path.abspath(program)))


def why_no_autoload() -> str | None:
    """Return what keeps TORCH_TRITONOPS from reaching a new process, if anything does."""
    if not importlib.metadata.entry_points(group="torch.backends", name="torch_tritonops"):
        return "the package is not installed"
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return "TORCH_DEVICE_BACKEND_AUTOLOAD is off"
    return None


def run_command(command: list[str], options: Options) -> NoReturn:
    """Become the command, so that signals and its status pass as they would without us.

    A verified run must fail even if the command never imports torch, so there this process stays,
    as the job's leader. Raises `OSError` if the command cannot be started.
    """
    if options.verify:
        summary = job.start(options)
        summary.has_failed = True
        status = subprocess.call(command, close_fds=False)
        summary.has_failed = bool(status)
        sys.exit(status if status >= 0 else 128 - status)  # as a shell tells of a signal
    job.leave()
    options.export()
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and a command would too
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def run_python(program: list[str], is_module: bool, options: Options) -> None:
    """Run it in this process. What it raises passes through, and so sets the exit status."""
    options.export()
    summary = job.start(options)
    switch.install(**options.of_the_switch())
    try:
        _run_as_main(program, is_module)
    except BaseException as ending:
        summary.has_failed = not isinstance(ending, SystemExit) or bool(ending.code)
        show, own = sys.excepthook, without_our_frames(ending.__traceback__)
        sys.excepthook = lambda kind, error, _: show(kind, error.with_traceback(own), own)
        raise


def _run_as_main(program: list[str], is_module: bool) -> None:
    name, path = program[0], os.path.abspath(program[0])
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    is_isolated = getattr(sys.flags, "safe_path", sys.flags.isolated)
    first = slice(0, 0 if is_isolated else 1)  # in `sys.path`, what Python put there for us
    sys.argv = list(program)
    if is_module:
        sys.argv[0], sys.path[first] = "-m", [] if is_isolated else [os.getcwd()]
        _run_module_as_main(name)
    elif pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[first] = [path]
        _run_module_as_main("__main__", alter_argv=False)
    else:
        sys.path[first] = [] if is_isolated else [os.path.dirname(os.path.realpath(path))]
        loader = SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __loader__=loader, __cached__=None)
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
