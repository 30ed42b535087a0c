"""The command line."""

import argparse
import os

from ..dispatch import verify
from ..dispatch.switch import install, split_names, supported_ops
from .doctor import doctor
from .run import run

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

    options = parser.parse_args()
    if options.command == "doctor":
        return doctor()
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        runner.error("name a script, or a module after -m")
    if not options.module and not os.path.isfile(program[0]):
        runner.error(f"cannot open {program[0]!r}: no such file")
    verify.wanted = options.verify
    try:
        install(include=options.include, exclude=options.exclude)
    except ValueError as error:
        runner.error(str(error))
    return run(program, is_module=options.module, with_report=options.report)
