"""One line on a terminal, which says what a long wait is for.

A bar of tqdm's would fix the start method of `multiprocessing`, which the program may yet set.
"""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

_SILENT_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 0.2

# A step may wait for a hundred short compiles. Waits that follow so closely are shown as one.
_LONGEST_PAUSE_SECONDS = 1.0

_ERASE_LINE = "\r\x1b[K"

_began, _ended = 0.0, -math.inf


@contextlib.contextmanager
def showing(activity: Callable[[], str]) -> Iterator[None]:
    """Show what `activity` returns while the block runs, once the wait has become a long one."""
    global _began, _ended
    if time.monotonic() - _ended > _LONGEST_PAUSE_SECONDS:
        _began = time.monotonic()
    has_ended = threading.Event()
    drawer = threading.Thread(target=_draw, args=(activity, has_ended), daemon=True)
    # Standard error may be closed or absent, and no thread starts while Python is ending.
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        if sys.stderr.isatty():
            drawer.start()
    try:
        yield
    finally:
        has_ended.set()
        if drawer.ident:
            drawer.join()
        _ended = time.monotonic()


def _draw(activity: Callable[[], str], has_ended: threading.Event) -> None:
    line = ""
    with contextlib.suppress(OSError, ValueError):  # the terminal has gone
        while not has_ended.is_set():
            if (seconds := time.monotonic() - _began) > _SILENT_SECONDS:
                line = f"torch_tritonops: {activity()} ({seconds:.0f} s)"
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or len(line) + 1
                print(_ERASE_LINE + line[: columns - 1], end="", file=sys.stderr, flush=True)
            has_ended.wait(_SECONDS_BETWEEN_LINES)
        if line:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
