"""Turning the overrides on and off, for the whole process."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import torch

from ..families import OPS
from ..locks import fork_safe_lock
from ..runtime import INTERPRETED
from ..warn import warn_once
from . import routes, verify
from .report import Report, open_report
from .setting import Setting
from .untraced import untraced

Names = str | Iterable[str] | None
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_INTERPRETER_BESIDE_A_GPU = (
    "TRITON_INTERPRET is set, so torch_tritonops runs CPU tensors in Triton's interpreter and "
    "leaves the GPU to PyTorch."
)
_NO_GPU = (
    "torch_tritonops found no GPU, so every op runs natively. To try its kernels on the CPU, set "
    "TRITON_INTERPRET=1 before Python starts."
)

_lock = fork_safe_lock()  # re-entrant, since the collector may close a generator's block
_installed = _current = Setting()
_blocks: dict[object, Setting] = {}  # the open ones, in the order that they were opened


class Scope:
    """A context manager and decorator. It can be used again, and inside itself."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._open: list[tuple[object, Report]] = []

    def __enter__(self) -> Report:
        return untraced(self._enter)

    def __exit__(self, *exception: object) -> None:
        untraced(self._exit)

    def _enter(self) -> Report:
        setting = _make_ready(self._setting)
        block, report = object(), open_report()
        with _lock:
            self._open.append((block, report))
            _blocks[block] = setting
            _publish()
        return report

    def _exit(self) -> None:
        with _lock:
            block, report = self._open.pop()
            del _blocks[block]
            _publish()
        report._close()

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> _Result:
            with Scope(self._setting):
                return function(*args, **kwargs)

        return scoped


def enable(
    *, include: Names = None, exclude: Names = None, force: bool = False, compile: bool = True
) -> Scope:
    """Accelerate ops inside a `with` block, which yields a report, or a decorated function.

    `include` and `exclude` take one name from `supported_ops()` or several. `force` runs our
    kernels even where ATen's are faster. With `compile=False` a call whose kernel is not loaded yet
    runs natively instead of waiting for it. The switch holds for every thread, and the block that
    was opened last decides.
    """
    return Scope(_select(include, exclude, force, compile))


def disable() -> Scope:
    """Run every op natively inside a `with` block or a decorated function."""
    return Scope(Setting())


def install(
    *, include: Names = None, exclude: Names = None, force: bool = False, compile: bool = True
) -> None:
    """Accelerate ops until `uninstall()`, wherever no block says otherwise.

    The arguments are those of `enable`. A second call replaces the first.
    """
    untraced(_install, _select(include, exclude, force, compile))


def uninstall() -> None:
    """Undo `install()`. Blocks that are open stay as they are."""
    untraced(_install, Setting())


def is_enabled(op: str | None = None) -> bool:
    """Whether any op, or this one, is being accelerated now."""
    return bool(_current.ops & _checked(op, "op"))


def supported_ops() -> tuple[str, ...]:
    """The names that `include`, `exclude` and the report use."""
    return tuple(OPS)


def split_names(text: str) -> list[str]:
    """Ops as a variable or an option lists them."""
    return text.replace(",", " ").split()


def _install(setting: Setting) -> None:
    global _installed
    setting = _make_ready(setting)
    with _lock:
        _installed = setting
        _publish()


def _publish() -> None:
    global _current
    _current = next(reversed(_blocks.values()), _installed)
    if routes.chosen:
        routes.chosen.obey(_current)


def _select(include: Names, exclude: Names, force: bool, compile: bool) -> Setting:
    excluded = _checked(() if exclude is None else exclude, "exclude")
    return Setting(_checked(include, "include") - excluded, bool(force), bool(compile))


def _checked(names: Names, argument: str) -> frozenset[str]:
    chosen = frozenset(OPS if names is None else [names] if isinstance(names, str) else names)
    if unknown := sorted(map(repr, chosen - OPS.keys())):
        raise ValueError(
            f"unknown op {', '.join(unknown)} in {argument}; the supported ops are {', '.join(OPS)}"
        )
    return chosen


def _make_ready(setting: Setting) -> Setting:
    """Register the ops that this machine and its environment allow, and keep only those."""
    ops = setting.ops and setting.ops - _excluded_by_environment()
    if not ops or not _can_run():
        return Setting()
    return Setting(routes.choose().register(ops), setting.force, setting.compile, verify.wanted)


def _excluded_by_environment() -> frozenset[str]:
    variable = "TORCH_TRITONOPS_EXCLUDE"
    names = split_names(os.environ.get(variable, ""))
    return _checked(None if "all" in names else names, variable)


def _can_run() -> bool:
    has_gpu = _has_gpu()
    if INTERPRETED == has_gpu:
        message = _INTERPRETER_BESIDE_A_GPU if has_gpu else _NO_GPU
        warn_once("device", message, stacklevel=6)  # the caller of enable or install
    return INTERPRETED or has_gpu


@functools.cache  # until CUDA is initialised, each answer takes a round of NVML calls
def _has_gpu() -> bool:
    # Unlike `is_available`, this leaves CUDA usable in a child that is forked later.
    return torch.cuda.device_count() > 0
