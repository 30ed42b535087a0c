"""The kernels that are loaded."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import torch

from ..locks import fork_safe_lock
from ..plans.plan import Decline, Variant
from ..warn import warn_once
from . import backend
from .launchers import Launcher

_log = logging.getLogger("torch_tritonops")
_lock = fork_safe_lock()


@dataclass(frozen=True, eq=False)
class Kernel:
    launcher: Launcher
    arrange: Callable[[tuple[int, ...]], tuple[int, ...]]  # a launch's values, in its order
    pointers: tuple[int, ...]  # where in that order the slots are


# Never evicted: a captured CUDA graph may launch a kernel long after its plan is gone. None marks
# a variant that failed, which is not tried again. Python cannot call what the gate has loaded.
_loaded: dict[tuple[Variant, torch.device, bool], Kernel | None] = {}


def load(variant: Variant, device: torch.device, compile: bool, by_driver: bool) -> Kernel:
    """Without `compile` this never waits. `by_driver` asks for a `DriverLauncher`, if possible."""
    try:
        kernel = _loaded[variant, device, by_driver]
    except KeyError:
        if not compile:
            raise Decline("the kernel is not loaded, and compile=False") from None
        kernel = _load_once(variant, device, by_driver)
    if kernel is None:
        raise Decline("the kernel could not be compiled or loaded")
    return kernel


def _load_once(variant: Variant, device: torch.device, by_driver: bool) -> Kernel | None:
    with _lock:
        if (variant, device, by_driver) not in _loaded:
            _try_loading(variant, device, by_driver)
        return _loaded[variant, device, by_driver]


def _try_loading(variant: Variant, device: torch.device, by_driver: bool) -> None:
    name, start = variant.kernel.__name__, time.perf_counter()
    try:
        launcher = backend.load(variant, device, by_driver)
    except Exception as error:  # Triton, the C compiler and the cache each fail in their own way
        _loaded[variant, device, by_driver] = None
        _log.debug("could not compile or load %s", name, exc_info=True)
        warn_once(
            "kernel",
            "torch_tritonops could not compile or load a kernel, so the calls that need it run "
            f"natively. {type(error).__name__}: {error}",
        )
    else:
        passed = variant.passed
        pointers = tuple(at for at, each in enumerate(passed) if each.is_pointer)
        arrange = itemgetter(*(each.index for each in passed))
        _loaded[variant, device, by_driver] = Kernel(launcher, arrange, pointers)
        _log.debug("compiled %s in %.2f s", name, time.perf_counter() - start)
