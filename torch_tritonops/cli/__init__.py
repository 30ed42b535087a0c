"""The command line."""

import argparse
import dataclasses
import functools
import os
import shutil
import sys
from pathlib import Path

from .. import __version__, job
from ..core.record import MODES
from ..dispatch import routes
from ..dispatch.switch import split_names
from ..families import OPS
from ..internals import MISSING
from ..job.options import Options, options_of_the_switch
from ..job.record import read_record, recorder
from ..runtime import gpus
from ..runtime.cuda import OLDEST_CAPABILITY
from ..tables import table
from .doctor import doctor
from .run import is_for_python, run_command, run_python, why_no_autoload
from .warm import warm

_RUN_USAGE = "%(prog)s [options] (script.py | -m module | command) ..."


def main() -> int:
    # Abbreviations are off, or a program's own `--ver` would be weighed against our options.
    parser = argparse.ArgumentParser(prog="torch-tritonops", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser(
        "run",
        usage=_RUN_USAGE,
        allow_abbrev=False,
        help="run a program with its ops accelerated",
        formatter_class=functools.partial(argparse.HelpFormatter, max_help_position=23),
    )
    _add_run_options(runner)
    commands.add_parser("doctor", help="check that it works on this machine")
    commands.add_parser("ops", help="list the ops that it accelerates")
    warmer = commands.add_parser("warm", help="fill the caches from a record; needs no GPU")
    warmer.add_argument("record", metavar="FILE", type=Path, help="as run --record wrote it")
    warmer.add_argument(
        "--arch",
        type=_capability,
        action="append",
        help="90 for sm_90; may be repeated; by default this machine's GPUs, or else 90",
    )

    options = parser.parse_args(_with_the_module_apart(parser, sys.argv[1:]))
    if options.command == "run":
        return _run(runner, options)
    job.leave()  # TORCH_TRITONOPS is for the user's programs
    if options.command == "warm":
        return _warm(warmer, options)
    return doctor() if options.command == "doctor" else _list_ops()


def _add_run_options(runner: argparse.ArgumentParser) -> None:
    add, checks = runner.add_argument, runner.add_mutually_exclusive_group()
    whens, path = ["background", "auto", "wait"], os.path.abspath
    add(
        "--mode",
        choices=MODES,
        metavar="MODE",
        help="max also takes ops whose last bits may differ",
    )
    add("--fuse", action="store_true", help="launch one kernel for consecutive ops")
    add("--report", action="store_true", help="print what was accelerated, at the end")
    add("--report-file", metavar="FILE", type=path, help="write that as JSON, a file for each rank")
    checks.add_argument("--profile", action="store_true", help="time each op, native and enabled")
    checks.add_argument("--verify", action="store_true", help="compare each call with PyTorch's")
    add("--compile", choices=whens, metavar="WHEN", help="background (the default), auto or wait")
    add(
        "--include", metavar="OPS", action="append", help="take only these; see torch-tritonops ops"
    )
    add(
        "--exclude", metavar="OPS", action="append", help="leave these native; commas separate them"
    )
    add("--force", action="store_true", help="decline no call for speed")
    add("--record", metavar="FILE", type=path, help="add the kernels that it needs to FILE")
    add("-m", dest="module", action="store_true", help="the program is a module")
    add("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def _list_ops() -> int:
    rows = [[op.name, op.mode, ", ".join(op.reached_by).replace("`", "")] for op in OPS.values()]
    print(table(["op", "mode", "reached by"], rows, "<<<"))
    return 0


def _with_the_module_apart(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """Return the words with `-mpkg` split into `-m pkg`, unless that is the program's own."""
    at = next((at for at, word in enumerate(words) if word.startswith("-m")), None)
    if words[:1] != ["run"] or at is None or words[at] == "-m":
        return words
    is_the_programs = parser.parse_args(words[:at]).program
    return words if is_the_programs else [*words[:at], "-m", words[at][2:], *words[at + 1 :]]


def _capability(text: str) -> int:
    digits = text.removeprefix("sm_").replace(".", "")
    if not digits.isdecimal() or int(digits) < OLDEST_CAPABILITY:
        raise argparse.ArgumentTypeError(f"{text!r} is no architecture from {OLDEST_CAPABILITY} on")
    return int(digits)


def _warm(warmer: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if MISSING:
        warmer.error(f"this installation of torch and Triton lacks {', '.join(MISSING)}")
    try:
        routes.is_gate_wanted()
    except ValueError as error:
        warmer.error(str(error))
    try:
        variants = read_record(options.record)
    except (OSError, ValueError) as error:
        warmer.error(f"cannot read {str(options.record)!r}: {error}")
    here = [each for each in gpus.capabilities() if each >= OLDEST_CAPABILITY]
    return warm(variants, list(dict.fromkeys(options.arch or here or [90])))


def _run(runner: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        runner.error("name a script, a command, or a module after -m")
    try:
        options = _job_options(arguments)
        is_python = arguments.module or is_for_python(program[0])
    except (OSError, ValueError) as error:
        runner.error(str(error))
    if is_python:
        run_python(program, arguments.module, options)
        return 0
    if not shutil.which(program[0]) and not os.path.exists(program[0]):
        runner.error(f"cannot open {program[0]!r}: no such file or command")
    if cause := why_no_autoload():
        runner.error(f"the options cannot reach {program[0]!r}, because {cause}")
    try:
        run_command(program, options)
    except OSError as error:
        runner.error(f"cannot run {program[0]!r}: {error.strerror}")


def _job_options(arguments: argparse.Namespace) -> Options:
    """Return the words of TORCH_TRITONOPS, overruled by the arguments. Raises `ValueError`."""
    fields = {each.name for each in dataclasses.fields(Options)}
    given = {name: value for name, value in vars(arguments).items() if name in fields and value}
    options = Options(**(options_of_the_switch() or {}) | given)
    include = options.include and split_names(",".join(options.include), options.mode)
    exclude = options.exclude and split_names(",".join(options.exclude))
    options = dataclasses.replace(options, include=include, exclude=exclude)
    job.checked_setting(options)
    if options.verify and options.profile:
        raise ValueError("--profile is not allowed with verify, whose comparisons it would time")
    if options.report_file and not _is_writable(Path(options.report_file)):
        raise ValueError(f"cannot write {options.report_file!r}")
    if options.record:
        try:
            recorder(Path(options.record))
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot add to {options.record!r}: {error}") from None
    return options


def _is_writable(path: Path) -> bool:
    if path.exists():
        return not path.is_dir() and os.access(path, os.W_OK)
    return path.parent.is_dir() and os.access(path.parent, os.W_OK)
