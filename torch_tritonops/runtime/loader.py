"""The kernels that are loaded."""

import logging
import time
from typing import NamedTuple

import torch

from ..core.plan import Decline, Fill, Launch, Plan, Sort
from ..core.variant import Variant
from ..locks import fork_safe_lock
from ..warn import warn_once
from . import backend
from .cuda import DriverLauncher, PythonLauncher

_log = logging.getLogger("torch_tritonops")
_lock = fork_safe_lock()


class Kernel(NamedTuple):
    launcher: PythonLauncher | DriverLauncher
    entries: tuple[int, ...]  # of a launch's values, in the order that the binary takes them
    pointers: tuple[int, ...]  # where in that order the slots are
    scalars: tuple[int, ...]  # and the words of the call's scalars


class LoadedLaunch(NamedTuple):
    kernel: Kernel
    programs: int
    values: list[int]  # in the kernel's order


LoadedStep = LoadedLaunch | Sort | Fill


# Never evicted: a captured CUDA graph may launch a kernel long after its plan is gone. None marks
# a variant that failed, which is not tried again. Python cannot call what the gate has loaded.
_loaded: dict[tuple[Variant, torch.device, bool], Kernel | None] = {}


def load_steps(
    plan: Plan, device: torch.device, compile: bool, by_driver: bool
) -> list[LoadedStep]:
    """All of them or a `Decline`, so that no plan runs in part."""

    def loaded(launch: Launch) -> LoadedLaunch:
        kernel = load(launch.variant, device, compile, by_driver)
        return LoadedLaunch(kernel, launch.programs, [launch.values[at] for at in kernel.entries])

    return [loaded(step) if isinstance(step, Launch) else step for step in plan.steps]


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
        kinds = (tuple(at for at, each in enumerate(passed) if each[0] == mark) for mark in "*$")
        entries = tuple(each.entry for each in passed)
        _loaded[variant, device, by_driver] = Kernel(launcher, entries, *kinds)
        _log.debug("compiled %s in %.2f s", name, time.perf_counter() - start)
