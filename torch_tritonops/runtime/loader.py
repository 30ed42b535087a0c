"""The kernels that are loaded, and those on their way."""

import enum
import functools
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import torch

from ..core.plan import Decline
from ..core.variant import Variant
from ..locks import after_fork, fork_safe_lock
from ..warn import warn_once
from . import backend, patience, progress, workers
from .compiler import Binary, binary_of
from .cuda import DriverLauncher, PythonLauncher

NOT_LOADED = "the kernel is not loaded, and compile=False"
COMPILING = "the kernel is being compiled in the background"
FAILED = "the kernel could not be compiled or loaded"

Launcher = PythonLauncher | DriverLauncher


class Compile(enum.IntEnum):
    """This says what a call does whose kernel is not loaded. The gate has the same numbers."""

    NEVER = 0
    WAIT = 1
    BACKGROUND = 2
    AUTO = 3  # it waits while the process has patience, and is then as BACKGROUND

    @property
    def in_background(self) -> bool:
        return self >= Compile.BACKGROUND


class Refusal(Decline):
    """A refusal stands for so many seconds, or until `listeners` are told."""

    def __init__(self, reason: str, seconds: float = math.inf) -> None:
        super().__init__(reason)
        self.seconds = seconds


class _Key(NamedTuple):
    variant: Variant
    device: torch.device
    by_driver: bool  # Python cannot call what the gate has loaded


class _Failure(NamedTuple):
    attempts: int = 0
    next_attempt: float = -math.inf


listeners: list[Callable[[], None]] = []
"""Each is called when a load ends."""

recorders: list[Callable[[Variant], None]] = []
"""Each is given the variants that are about to be loaded."""

_log = logging.getLogger("torch_tritonops")
_lock = fork_safe_lock()

# Never evicted: a captured CUDA graph may launch a kernel long after its plan is gone.
_loaded: dict[_Key, Launcher] = {}
_failures: dict[_Key, _Failure] = {}
_compiling: dict[_Key, workers.Task] = {}


def load(
    variant: Variant, device: torch.device, compile: Compile, by_driver: bool, bytes_moved: int = 0
) -> Launcher:
    """Return a kernel's launcher, or raise `Refusal`.

    `by_driver` asks for a `DriverLauncher`, if possible. `bytes_moved` is that of the calls which
    have needed the kernel since it was last asked for. Workers take the kernel with most first.
    """
    key = _Key(variant, device, by_driver)
    if key in _loaded:
        return _loaded[key]
    if compile == Compile.NEVER:
        raise Refusal(NOT_LOADED)
    if _seconds_until_next_attempt(key) <= 0:
        waits = compile == Compile.WAIT or (compile == Compile.AUTO and patience.remains())
        if backend.NEEDS_BINARIES and not waits:
            _compile_in_background(key, bytes_moved)
            raise Refusal(COMPILING)
        activity = f"compiling kernel {len(_loaded) + 1}"
        with _lock, patience.spending(), progress.showing(lambda: activity):
            if key not in _loaded and _seconds_until_next_attempt(key) <= 0:
                _attempt(key, time.monotonic(), lambda: None)
    if key not in _loaded:
        raise Refusal(FAILED, _seconds_until_next_attempt(key))
    return _loaded[key]


def count_compiling() -> int:
    """Return the number of kernels that calls have asked of the workers, and do not have yet."""
    return len(_compiling)


def _seconds_until_next_attempt(key: _Key) -> float:
    return _failures.get(key, _Failure()).next_attempt - time.monotonic()


def _compile_in_background(key: _Key, bytes_moved: int) -> None:
    start = time.monotonic()

    def finish(compiled: "Future[Binary]") -> None:
        with _lock:
            try:
                if key not in _loaded:
                    _attempt(key, start, compiled.result)
            finally:
                del _compiling[key]
                _tell_listeners()

    job = functools.partial(binary_of, key.variant, backend.describe(key.device).capability)
    new = workers.Task(job, finish)
    task = _compiling.setdefault(key, new)  # with no lock, which a compile may hold
    task.worth += bytes_moved
    if task is new:
        workers.background.submit(task)


def _attempt(key: _Key, start: float, binary: Callable[[], Binary | None]) -> None:
    name = key.variant.kernel.__name__
    for record in recorders:
        record(key.variant)
    try:
        _loaded[key] = backend.load(*key, binary())
    except Exception as error:  # Triton, the C compiler and the cache each fail in their own way
        # Memory or disk may come free. The pauses double, so a lasting fault costs little.
        attempts = _failures.get(key, _Failure()).attempts
        _failures[key] = _Failure(attempts + 1, time.monotonic() + 2**attempts - 1)
        _log.debug("could not compile or load %s", name, exc_info=True)
        warn_once(
            "kernel",
            "torch_tritonops could not compile or load a kernel, so the calls that need it run "
            f"natively. {type(error).__name__}: {error}",
        )
    else:
        _log.debug("compiled %s in %.2f s", name, time.monotonic() - start)
        _tell_listeners()


def _tell_listeners() -> None:
    for listener in listeners:
        listener()


@after_fork
def _forget_the_parents_jobs() -> None:
    _compiling.clear()
    _tell_listeners()
