"""A last word before SIGTERM ends the process, which it still does at once and with its status.

Python runs a handler only between the main thread's instructions, and a rank that waits in a
collective has none. So a thread hears of the signal too, by the wake-up descriptor.
"""

import ctypes
import os
import select
import signal
import threading
from collections.abc import Callable

from ..dispatch.rank import rank

_SECONDS_BETWEEN_LOOKS = 0.5

_last_word: Callable[[], None] | None = None
_pipe: tuple[int, int] | None = None
_ending = threading.Lock()
_forking = threading.local()


def before_sigterm(last_word: Callable[[], None]) -> None:
    """It does nothing if the program handles the signal, or once it does."""
    global _last_word, _pipe
    _last_word = last_word
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return
    signal.signal(signal.SIGTERM, _end)
    _pipe = reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    if (taken := signal.set_wakeup_fd(writer, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(taken)
    threading.Thread(target=_listen, args=[reader], name=__package__, daemon=True).start()


def _listen(reader: int) -> None:
    poll = select.poll()
    poll.register(reader, select.POLLIN)
    while True:
        rank()  # the process group may be gone by the time that the report needs it
        if poll.poll(1000 * _SECONDS_BETWEEN_LOOKS) and signal.SIGTERM in os.read(reader, 64):
            _end()


def _end(*_: object) -> None:
    # A program's own handler may call the one that it replaced, and must then carry on.
    if signal.getsignal(signal.SIGTERM) is _end and _last_word and _ending.acquire(blocking=False):
        try:
            _last_word()
        finally:
            ctypes.CDLL(None).signal(signal.SIGTERM, None)  # Python's is for the main thread alone
            os.kill(os.getpid(), signal.SIGTERM)


def _hold_for_a_fork() -> None:
    """Until a child has let go of the pipe, its signal would end its parent."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if _pipe else [])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset_in_a_child() -> None:
    global _pipe
    if _pipe:
        if (taken := signal.set_wakeup_fd(-1)) != _pipe[1]:
            signal.set_wakeup_fd(taken)
        if signal.getsignal(signal.SIGTERM) is _end:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for descriptor in _pipe:
            os.close(descriptor)
        _pipe = None
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_for_a_fork, after_in_parent=_release, after_in_child=_reset_in_a_child
    )
