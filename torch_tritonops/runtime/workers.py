"""Compiling in other processes, since a compile on a thread would keep taking the GIL.

`multiprocessing`'s pools import the program's main module, and make it wait for them at its end.
"""

import atexit
import contextlib
import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..locks import after_fork, no_fork

LOWEST_PRIORITY = 19

# Each has torch in memory, and a container often shows far more cores than its memory would suit.
MOST_WORKERS = 8
_IDLE_SECONDS = 20
_WORKERS_VARIABLES = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "", "TORCH_TRITONOPS": "0"}

Job = Callable[[], Any]


@dataclass(eq=False)
class Task:
    """This is a job, and what is to be done with its outcome.

    The callback runs on another thread, unless the program ends first. Of the tasks that wait, the
    one of most worth is started next, and a task's worth may grow while it waits.
    """

    job: Job
    callback: Callable[["Future[Any]"], None]
    worth: int = 0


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
        # A child that was forked now would keep open the pipes whose closing we wait for.
        with no_fork, contextlib.ExitStack() as closing:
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

    def get_ready(self) -> None:
        """Wait for the worker to import this package, which takes seconds."""
        with contextlib.suppress(ConnectionError):  # the call tells of it
            self.connection.send(sys.path)
        self.call(cores)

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
        self._waiting: list[Task] = []
        self._workers: set[_Worker] = set()
        self._threads = self._unfinished = 0
        self._is_closed = False
        self._lock, self._calling_back = threading.Condition(), threading.Lock()

    def submit(self, task: Task) -> None:
        """Have a worker do the task, whose job must pickle."""
        with self._lock, contextlib.suppress(RuntimeError):  # Python is ending
            if self._threads <= self._unfinished and self._threads < (self._size or _few()):
                threading.Thread(target=self._supervise, name=__package__, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
            self._waiting.append(task)
            self._lock.notify_all()

    def submit_to_a_thread(self, task: Task) -> None:
        """Do a task in this process. Its job may be cut off at any point when the program ends."""
        with self._lock, contextlib.suppress(RuntimeError):
            arguments = task, task.job
            threading.Thread(target=self._do, args=arguments, name=__package__, daemon=True).start()
            self._unfinished += 1

    @property
    def is_idle(self) -> bool:
        """Return whether each job has ended, and its callback too."""
        return not self._unfinished

    def wait(self) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self.is_idle)

    def _supervise(self) -> None:
        worker = None
        while self._has_work():
            try:
                if worker is None or not worker.is_alive:
                    self._dismiss(worker)
                    worker = self._start_worker()
                    worker.get_ready()
            except Exception as error:
                if task := self._worthiest():
                    self._finish(task, error=error)
            else:
                # A task is chosen only now, so that those which came meanwhile are weighed too.
                if task := self._worthiest():
                    self._do(task, functools.partial(worker.call, task.job))
        self._dismiss(worker)

    def _has_work(self) -> bool:
        with self._lock:
            has_work = bool(self._lock.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            self._threads -= not has_work
            return has_work

    def _worthiest(self) -> Task | None:
        with self._lock:
            task = max(self._waiting, key=lambda each: each.worth, default=None)
            if task:
                self._waiting.remove(task)
            return task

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

    def _do(self, task: Task, work: Job) -> None:
        try:
            result = work()
        except Exception as error:
            self._finish(task, error=error)
        else:
            self._finish(task, result)

    def _finish(self, task: Task, result: Any = None, error: Exception | None = None) -> None:
        outcome: Future[Any] = Future()
        outcome.set_exception(error) if error else outcome.set_result(result)
        with self._calling_back:
            if not self._is_closed:
                outcome.add_done_callback(task.callback)  # which logs what the callback raises
        with self._lock:
            self._unfinished -= 1
            self._lock.notify_all()

    def _close(self) -> None:
        # A thread that Python stops inside torch's C++ aborts the process.
        with self._calling_back, self._lock:
            self._is_closed = True
        for worker in list(self._workers):
            worker.end()


def _few() -> int:
    """Return this rank's share of half the cores. The other half is the program's."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = cores() // 2 // (int(ranks) or 1 if ranks.isdecimal() else 1)
    return min(share, MOST_WORKERS) or 1


background = Pool()
