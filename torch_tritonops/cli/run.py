"""Running a program as `python` would."""

import atexit
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ..dispatch import verify
from ..dispatch.report import report


def run(program: list[str], is_module: bool, with_report: bool) -> int:
    """Whatever the program raises passes through, and so sets the exit status as it would have."""
    # Handlers run newest first, so this one follows the program's own, and its threads.
    atexit.register(_summarise, with_report)
    sys.argv = list(program)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program[0]))
    try:
        if is_module:
            runpy.run_module(program[0], run_name="__main__", alter_sys=True)
        else:
            _run_script(os.path.abspath(program[0]))
    except SystemExit as exit:
        if exit.code:
            raise
    return 1 if verify.mismatches else 0


def _run_script(path: str) -> None:
    """Unlike `runpy.run_path`, this leaves `argv[0]` as typed, and `__main__` in place at exit."""
    loader = SourceFileLoader("__main__", path)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, main.__loader__ = path, loader
    exec(loader.source_to_code(loader.get_data(path), path), vars(main))


def _summarise(with_report: bool) -> None:
    lines = []
    rank = f" on rank {os.environ['RANK']}" if "RANK" in os.environ else ""
    if with_report:
        lines += [f"torch_tritonops{rank}:", str(report())]
    if verify.mismatches:
        lines.append(f"torch_tritonops{rank}: {verify.mismatches[0]}")
    elif verify.wanted:
        lines.append(f"torch_tritonops{rank}: verified {verify.compared} calls; none differed")
    # One write, so that the ranks' tables do not interleave.
    sys.stderr.write("".join(line + "\n" for line in lines))
