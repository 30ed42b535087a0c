"""The command line."""

import argparse
import dataclasses
import os
import pkgutil
import sys
from pathlib import Path

from .. import __version__, job
from ..core.record import MODES
from ..dispatch import routes
from ..dispatch.switch import split_names, supported_ops
from ..internals import MISSING
from ..job.options import Options
from ..job.record import read_record, recorder
from ..runtime import gpus
from ..runtime.cuda import OLDEST_CAPABILITY
from .doctor import doctor
from .run import run
from .warm import warm

_RUN_USAGE = "%(prog)s [options] (script.py | folder | app.zip | -m module) [ARGS ...]"


def main() -> int:
    # Abbreviations are off, or a program's own `--ver` would be weighed against our options.
    parser = argparse.ArgumentParser(prog="torch-tritonops", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser(
        "run", usage=_RUN_USAGE, allow_abbrev=False, help="run a program with its ops accelerated"
    )
    _add_run_options(runner)
    commands.add_parser("doctor", help="show versions, devices and the gate, and check each op")
    warmer = commands.add_parser("warm", help="fill the caches from a record; needs no GPU")
    warmer.add_argument("record", metavar="FILE", type=Path, help="as run --record wrote it")
    warmer.add_argument(
        "--arch",
        type=_capability,
        action="append",
        help="90 for sm_90; may be repeated; by default this machine's GPUs, or else 90",
    )

    options = parser.parse_args(_with_the_module_apart(parser, sys.argv[1:]))
    if options.command == "doctor":
        return doctor()
    return _warm(warmer, options) if options.command == "warm" else _run(runner, options)


def _add_run_options(runner: argparse.ArgumentParser) -> None:
    runner.add_argument("--report", action="store_true", help="print the counts when it ends")
    runner.add_argument(
        "--report-file",
        metavar="FILE",
        type=os.path.abspath,
        help="write them to FILE as JSON, with one file for each rank",
    )
    checks = runner.add_mutually_exclusive_group()
    checks.add_argument(
        "--profile", action="store_true", help="print each op's device time, native and enabled"
    )
    checks.add_argument(
        "--verify",
        action="store_true",
        help="run each accelerated call natively too, and stop at the first that differs",
    )
    runner.add_argument(
        "--mode",
        choices=MODES,
        default="default",
        help="max also takes the ops whose last bits may differ from PyTorch's",
    )
    runner.add_argument("--force", action="store_true", help="decline no call for speed")
    runner.add_argument(
        "--compile",
        choices=["background", "wait"],
        default="background",
        help="whether a call whose kernel is not ready runs natively (the default) or waits",
    )
    runner.add_argument(
        "--record",
        metavar="FILE",
        type=os.path.abspath,
        help="add the kernels that it needs to FILE",
    )
    for option, verb in ("--include", "accelerate only"), ("--exclude", "leave native"):
        runner.add_argument(
            option,
            metavar="OPS",
            action="append",
            help=f"{verb} these, separated by commas: all, {', '.join(supported_ops())}",
        )
    runner.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def _with_the_module_apart(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """`-mpkg` becomes `-m pkg`, unless it is an argument of the program."""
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


def _run(runner: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        runner.error("name a script, or a module after -m")
    if not options.module and not _exists(program[0]):
        runner.error(f"cannot open {program[0]!r}: no such file")
    if options.report_file and not _is_writable(Path(options.report_file)):
        runner.error(f"cannot write {options.report_file!r}")
    if options.record:
        try:
            recorder(Path(options.record))
        except (OSError, ValueError) as error:
            runner.error(f"cannot add to {options.record!r}: {error}")
    fields = {each.name for each in dataclasses.fields(Options)}
    given = {name: value for name, value in vars(options).items() if name in fields}
    given["include"] = options.include and split_names(",".join(options.include), options.mode)
    given["exclude"] = options.exclude and split_names(",".join(options.exclude))
    try:
        summary = job.lead(Options(**given))
    except ValueError as error:
        runner.error(str(error))
    try:
        run(program, is_module=options.module)
    except BaseException as ending:
        summary.has_failed = not isinstance(ending, SystemExit) or bool(ending.code)
        raise
    return 0


def _exists(program: str) -> bool:
    """A folder inside a zip file does too."""
    return os.path.exists(program) or bool(pkgutil.get_importer(os.path.abspath(program)))


def _is_writable(path: Path) -> bool:
    if path.exists():
        return not path.is_dir() and os.access(path, os.W_OK)
    return path.parent.is_dir() and os.access(path.parent, os.W_OK)
