"""A job ends as it would have without us, and its report's file is current whenever that is."""

import json
import signal
import time

import pytest

from tests.support.checks import finish
from tests.support.jobs import UNEDITED

RUN = "-m", "torch_tritonops", "run", "--compile=wait", "--report", "--report-file=out.json"
READY = "import ctypes, os, signal, sys, time\nwork()\n"

# This waits in C through any signal, and keeps the GIL meanwhile.
STUCK = """
lock, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)
libc.pthread_mutex_lock(lock), libc.pthread_mutex_lock(lock)
"""


def calls_in(path):
    return json.loads(path.read_text())["ops"]["im2col"]["accelerated"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "wait",
    ["time.sleep(600)", STUCK, "while True: os.write(2, b'x' * 4096)"],
    ids=["asleep", "in C", "full stderr"],
)
def test_sigterm_ends_the_process_and_leaves_a_report(app, wait):
    saved = "while not os.path.exists('out.json') or 'col2im' not in open('out.json').read():\n"
    source = f"{UNEDITED}{READY}{saved}    time.sleep(0.05)\nprint(flush=True)\n{wait}"
    process = app.start(source, *RUN, "app.py")
    process.stdout.readline()
    time.sleep(0.2)
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    finish(process, -signal.SIGTERM)
    assert calls_in(app.folder / "out.json") == 1


def test_the_program_finds_signals_and_descriptors_untouched(app):
    source = """
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert signal.set_wakeup_fd(-1) == -1
signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
os.closerange(3, 1024) if not torch.cuda.is_initialized() else None
files = [open("app.py", "rb", 0) for _ in range(16)]
time.sleep(1.2)
assert not any(each.tell() for each in files)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(600)
"""
    _, errors = app.python(UNEDITED + READY + source, *RUN, "app.py", status=5)
    assert errors.count("\nim2col") == calls_in(app.folder / "out.json") == 1


def test_a_report_file_that_is_a_link_or_a_pipe_stays_one(app):
    (app.folder / "out.json").symlink_to("/dev/stdout")
    output, _ = app.python(UNEDITED + READY + "time.sleep(1.2)", *RUN, "app.py")
    assert json.loads(output)["ops"]["im2col"]["accelerated"] == 1
    assert (app.folder / "out.json").is_symlink()


def test_what_a_child_compared_counts_even_if_it_is_killed(app):
    source = """
import multiprocessing, os, signal
def child():
    work()
    os.kill(os.getpid(), signal.SIGKILL)
if __name__ == "__main__":
    (process := multiprocessing.get_context("spawn").Process(target=child)).start()
    process.join()
"""
    _, errors = app.command(UNEDITED + source, "run", "--verify", "--include=im2col", "app.py")
    assert errors.endswith("with its children: verified 1 calls; none differed\n")
