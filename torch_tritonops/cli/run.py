"""Running a program as `python` would."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

# What the interpreter itself calls. Unlike the public functions, it leaves `__main__` in place for
# exit handlers and threads, and ends with one line if there is no such module.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def run(program: list[str], is_module: bool) -> None:
    """Whatever the program raises passes through, and so sets the exit status as it would have."""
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
        exec(loader.source_to_code(loader.get_data(path), path), vars(main))
