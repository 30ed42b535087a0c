"""The process that compiles the gate. It outlives a short program, so that the next run has a gate.

It is run as a file and imports nothing of torch, so it starts at once. Its standard error is the
cache's lock, which it so holds until it ends, and in which it leaves the cause of a failure.
"""

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple


class Order(NamedTuple):
    """This says what to build in the current folder, in types that JSON holds."""

    compiler: list[str]
    parts: list[list[str]]  # the compiler's arguments for each object
    linker_flags: list[str]
    cores: int
    niceness: int
    seconds: float  # after which the build is given up


def name_of(binary: bytes) -> str:
    """Return a binary's file name, which is its digest, so that any damage shows."""
    return f"{hashlib.sha256(binary).hexdigest()[:16]}.so"


def _build(order: Order) -> None:
    for abandoned in Path().glob("parts-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="parts-", dir=Path.cwd()) as scratch:
        os.environ["TMPDIR"] = scratch  # the program's own may go when the program ends

        def compile_part(number: int) -> str:
            target = f"{scratch}/{number}.o"
            _run(order.compiler, [*order.parts[number], "-o", target])
            return target

        with ThreadPoolExecutor(order.cores) as pool:
            objects = list(pool.map(compile_part, range(len(order.parts))))
        binary = Path(scratch, "gate.so")
        _run(order.compiler, [*objects, *order.linker_flags, "-o", str(binary)])
        for damaged in Path().glob("*.so"):
            damaged.unlink()
        binary.chmod(0o644)
        binary.rename(name_of(binary.read_bytes()))


def _run(compiler: list[str], arguments: list[str]) -> None:
    process = subprocess.run([*compiler, *arguments], capture_output=True, errors="replace")
    if process.returncode:
        raise OSError(f"{shlex.join(compiler)} failed: {process.stderr.strip()[-1000:]}")


def _give_up(seconds: float) -> None:
    print(f"its build took over {seconds:g} s", file=sys.stderr, flush=True)
    os.killpg(0, signal.SIGKILL)


def _main(order: Order) -> None:
    # A group of its own is spared the program's Ctrl-C. A session of its own would get an equal
    # share of the CPU, however nice it was.
    os.setpgrp()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if that is ignored, a compiler's status is lost
    os.nice(order.niceness)
    deadline = threading.Timer(order.seconds, _give_up, [order.seconds])
    deadline.daemon = True
    deadline.start()
    try:
        _build(order)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(Order(*json.loads(sys.argv[1])))
