"""A worker process: it calls what it is sent, and sends back the result.

It is run as a file, so that the program's main module is never imported.
"""

import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection


def _end_with(parent: int) -> None:
    """End this worker when its parent does.

    The parent's forked children may keep the connection open, so its end is no sign.
    """
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _serve(descriptor: int, parent: int) -> None:
    # Ctrl-C is for the program, and a group takes its compilers with it. A session of its own would
    # get an equal share of the CPU, however nice it was.
    os.setpgrp()
    os.nice(19)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    connection = Connection(descriptor)
    sys.path[:] = connection.recv()
    reply: tuple[object, str | None]
    while connection.poll(None):
        try:
            reply = connection.recv()(), None
        except Exception as error:
            reply = None, f"{type(error).__name__}: {error}"  # not every error can be pickled
        connection.send(reply)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
