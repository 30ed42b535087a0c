"""Compiling in other processes, since a compile on a thread would keep taking the GIL.

`multiprocessing`'s pools import the program's main module, and make it wait for them at its end.
"""

import atexit
import contextlib
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ..locks import after_fork, lock_that_holds_off_forks

_MOST_WORKERS = 4
_IDLE_SECONDS = 20  # each has torch in memory
_WORKERS_VARIABLES = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "", "TORCH_TRITONOPS": "0"}

# A child forked while a worker starts would keep open the pipes whose closing we wait for.
_no_fork = lock_that_holds_off_forks()

Job = Callable[[], Any]
Callback = Callable[["Future[Any]"], None]


class JobError(OSError):
    """A job raised in its worker."""


class WorkerDiedError(OSError):
    pass


def cores() -> int:
    return len(os.sched_getaffinity(0))


class _Worker:
    def __init__(self) -> None:
        variables = os.environ | _WORKERS_VARIABLES
        script = Path(__file__).with_name("worker.py")
        with _no_fork, contextlib.ExitStack() as closing:
            self.connection, theirs = multiprocessing.Pipe()
            closing.enter_context(theirs)
            self._process = subprocess.Popen(
                [sys.executable, script, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=variables,
            )
        self.connection.send(sys.path)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, job: Job) -> Any:
        try:
            self.connection.send(job)
            result, error = self.connection.recv()
        except (EOFError, ConnectionError):
            self.end()
            raise WorkerDiedError(f"its worker died ({self._process.returncode})") from None
        if error:
            raise JobError(error)
        return result

    def end(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):  # it has no group in its first moments
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()


class Pool:
    """Workers start when there are jobs for them, and end when idle or with the program."""

    def __init__(self, size: int | None = None) -> None:
        self._size = size
        self._reset()
        after_fork(self._reset)
        atexit.register(self._close)

    def _reset(self) -> None:
        self._jobs: queue.Queue[tuple[Job, Future[Any]]] = queue.Queue()
        self._workers: set[_Worker] = set()
        self._threads, self._is_closed = 0, False
        self._lock, self._calling_back = threading.Lock(), threading.Lock()

    def submit(self, job: Job, callback: Callback) -> None:
        """`job` must pickle. `callback` runs on another thread, unless the program ends first."""
        future: Future[Any] = Future()
        future.add_done_callback(callback)
        with self._lock, contextlib.suppress(RuntimeError):  # Python is ending
            if self._threads < min(self._jobs.unfinished_tasks + 1, self._size or _few()):
                threading.Thread(target=self._supervise, name=__package__, daemon=True).start()
                self._threads += 1
            self._jobs.put((job, future))

    def wait(self) -> None:
        """Until each job has ended, and its callback too."""
        self._jobs.join()

    def _supervise(self) -> None:
        worker = None
        while taken := self._next_job():
            job, future = taken
            try:
                if worker is None or not worker.is_alive:
                    self._dismiss(worker)
                    worker = self._start_worker()
                result = worker.call(job)
            except Exception as error:
                self._finish(future.set_exception, error)
            else:
                self._finish(future.set_result, result)
        self._dismiss(worker)

    def _next_job(self) -> "tuple[Job, Future[Any]] | None":
        with contextlib.suppress(queue.Empty):
            return self._jobs.get(timeout=_IDLE_SECONDS)
        with self._lock:
            with contextlib.suppress(queue.Empty):
                return self._jobs.get_nowait()
            self._threads -= 1
        return None

    def _start_worker(self) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise WorkerDiedError("the program is ending")
            self._workers.add(worker := _Worker())
        return worker

    def _dismiss(self, worker: _Worker | None) -> None:
        if worker:
            worker.end()
            worker.connection.close()
            self._workers.discard(worker)

    def _finish(self, settle: Callable[[Any], None], outcome: Any) -> None:
        with self._calling_back:
            if not self._is_closed:
                settle(outcome)
        self._jobs.task_done()

    def _close(self) -> None:
        # A thread that Python stops inside torch's C++ aborts the process.
        with self._calling_back, self._lock:
            self._is_closed = True
        for worker in list(self._workers):
            worker.end()


def _few() -> int:
    """Half the cores are the program's, and its ranks share the rest."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = cores() // 2 // (int(ranks) or 1 if ranks.isdecimal() else 1)
    return min(share, _MOST_WORKERS) or 1


background = Pool()
