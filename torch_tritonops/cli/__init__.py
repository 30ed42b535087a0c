"""The command line."""

import argparse
import os
from pathlib import Path

from ..dispatch import verify
from ..dispatch.switch import install, split_names, supported_ops
from ..internals import MISSING
from ..runtime import gpus, loader
from ..runtime.cuda import OLDEST_CAPABILITY
from .doctor import doctor
from .run import run
from .warm import read_record, recorder, warm

_RUN_USAGE = "%(prog)s [options] (script.py | -m module) [ARGS ...]"


def main() -> int:
    # Abbreviations are off, or a program's own `--ver` would be weighed against our options.
    parser = argparse.ArgumentParser(prog="torch-tritonops", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser(
        "run", usage=_RUN_USAGE, allow_abbrev=False, help="run a program with its ops accelerated"
    )
    runner.add_argument("--report", action="store_true", help="print the counts when it ends")
    runner.add_argument(
        "--verify",
        action="store_true",
        help="run each accelerated call natively too, and stop at the first that differs",
    )
    runner.add_argument(
        "--compile",
        choices=["background", "wait"],
        default="background",
        help="whether a call whose kernel is not ready runs natively (the default) or waits",
    )
    runner.add_argument(
        "--record",
        metavar="FILE",
        type=Path,
        help="add the kernels that it needs to FILE",
    )
    for option, verb in ("--include", "accelerate only"), ("--exclude", "leave native"):
        runner.add_argument(
            option,
            metavar="OPS",
            type=split_names,
            action="extend",
            help=f"{verb} these, separated by commas: {', '.join(supported_ops())}",
        )
    runner.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    commands.add_parser("doctor", help="show versions, devices and the gate, and check each op")
    warmer = commands.add_parser("warm", help="fill the caches from a record; needs no GPU")
    warmer.add_argument("record", metavar="FILE", type=Path, help="as run --record wrote it")
    warmer.add_argument(
        "--arch",
        type=_capability,
        action="append",
        help="90 for sm_90; may be repeated; by default this machine's GPUs, or else 90",
    )

    options = parser.parse_args()
    if options.command == "doctor":
        return doctor()
    return _warm(warmer, options) if options.command == "warm" else _run(runner, options)


def _capability(text: str) -> int:
    digits = text.removeprefix("sm_").replace(".", "")
    if not digits.isdecimal() or int(digits) < OLDEST_CAPABILITY:
        raise argparse.ArgumentTypeError(f"{text!r} is no architecture from {OLDEST_CAPABILITY} on")
    return int(digits)


def _warm(warmer: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if MISSING:
        warmer.error(f"this installation of torch and Triton lacks {', '.join(MISSING)}")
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
    if not options.module and not os.path.isfile(program[0]):
        runner.error(f"cannot open {program[0]!r}: no such file")
    if options.record:
        try:
            loader.recorders.append(recorder(options.record))
        except (OSError, ValueError) as error:
            runner.error(f"cannot add to {str(options.record)!r}: {error}")
        options.compile = "wait"  # until the gate is built, no call asks for its kernel
    verify.wanted = options.verify
    try:
        install(include=options.include, exclude=options.exclude, compile=options.compile)
    except ValueError as error:
        runner.error(str(error))
    return run(program, is_module=options.module, with_report=options.report)
