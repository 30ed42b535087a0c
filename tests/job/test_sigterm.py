"""A job that is told to end still reports, and ends as it would have."""

import json
import signal

import pytest

from tests.support.checks import finish
from tests.support.jobs import UNEDITED

RUN = (
    "-m",
    "torch_tritonops",
    "run",
    "--compile=wait",
    "--report",
    "--report-file=out.json",
    "app.py",
)
READY = "import ctypes, os, signal, sys, time\nwork()\n{}\nprint(flush=True)\n"

# As a collective does, this waits in C through any signal.
STUCK = """
lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
"""

# As Lightning's does, it calls the one that it found.
OWN_HANDLER = """
found = signal.getsignal(signal.SIGTERM)
def handle(*arguments):
    found(*arguments)
    sys.exit(5)
signal.signal(signal.SIGTERM, handle)
"""


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("setup", "wait", "status"),
    [
        ("", "time.sleep(600)", -signal.SIGTERM),
        ("", STUCK, -signal.SIGTERM),
        (OWN_HANDLER, "time.sleep(600)", 5),
    ],
    ids=["asleep", "stuck", "own handler"],
)
def test_the_report_comes_after_sigterm(app, setup, wait, status):
    process = app.start(UNEDITED + READY.format(setup) + wait, *RUN)
    process.stdout.readline()
    process.terminate()
    assert finish(process, status)[1].count("\nim2col") == 1
    assert json.loads((app.folder / "out.json").read_text())["ops"]["im2col"]["accelerated"] == 1


def test_a_forked_childs_sigterm_is_its_own(app):
    source = """
import os, signal, time
for _ in range(10):
    if not (child := os.fork()):
        time.sleep(600)
    os.kill(child, signal.SIGTERM)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM
time.sleep(0.2)
"""
    assert app.python(source, *RUN)[1].count("torch_tritonops:") == 1
