"""Turning the overrides on and off, for the whole process."""

import functools
import os
from collections.abc import Iterable
from typing import Literal

import torch

from ..core.record import MODES, Mode
from ..families import OPS
from ..internals import MISSING
from ..runtime import INTERPRETED, patience
from ..runtime.loader import Compile
from . import blocks, machine, routes, verdict
from . import setting as settings
from . import verify as verification
from .blocks import Scope
from .names import describe_unknown
from .setting import Setting
from .untraced import untraced

Names = str | Iterable[str] | None
When = bool | Literal["auto", "wait", "background"]

_COMPILE = {"auto": Compile.AUTO, "wait": Compile.WAIT, "background": Compile.BACKGROUND}

_WITHOUT_A_KERNEL = {name for name, op in OPS.items() if op.needs_gpu and INTERPRETED}

_deferred: list[Setting] = []  # what is to be installed when CUDA is first used


def enable(
    *,
    include: Names = None,
    exclude: Names = None,
    force: bool = False,
    compile: When = "auto",
    verify: bool = False,
    mode: Mode = "default",
    fuse: bool = False,
) -> Scope:
    """Accelerate ops inside a `with` block, which yields a report, or a decorated function.

    The default `mode` takes the ops that keep PyTorch's bits, and `"max"` also those that round in
    an order of their own. An op that is named in `include` is taken in either. Where PyTorch's
    kernel is known to be wrong, either mode gives the right result.

    `fuse` holds back consecutive elementwise ops, copies and reductions, and launches one kernel
    for them. The results have the same bits.

    `include` and `exclude` take one name from `supported_ops()` or several. `force` runs our
    kernels even where ATen's are faster. The switch holds for every thread, and the block that was
    opened last decides.

    `compile` says what a call does whose kernel is not loaded yet. With `"wait"` or `True` it
    waits. With `"background"` it runs natively while other processes compile. With `"auto"` calls
    wait until the process has waited 3 s in all, and then go on as with `"background"`. With
    `False` it runs natively, and nothing is compiled.

    `verify` runs each accelerated call natively too, however small or rare, and raises
    `RuntimeError` at one that differs. So does the end of a block in which none was compared.
    """
    return scope_of(select(include, exclude, force, compile, verify, mode, fuse))


def scope_of(setting: Setting) -> Scope:
    check = verdict.require_a_comparison if setting.verify else None
    return Scope(functools.partial(_make_ready, setting), check)


def disable() -> Scope:
    """Run every op natively inside a `with` block or a decorated function."""
    return Scope(Setting)


def install(
    *,
    include: Names = None,
    exclude: Names = None,
    force: bool = False,
    compile: When = "auto",
    verify: bool = False,
    mode: Mode = "default",
    fuse: bool = False,
) -> None:
    """Accelerate ops until `uninstall()`, wherever no block says otherwise.

    The arguments are those of `enable`. A second call replaces the first. With `verify`, the
    process ends with a verdict, and with status 1 if a call differed or 3 if none was compared.
    """
    untraced(_install, select(include, exclude, force, compile, verify, mode, fuse))


def install_when_cuda_starts(setting: Setting) -> None:
    """Install once CUDA is first used, so that a process which never uses the GPU builds nothing
    and warns of nothing.
    """
    _deferred[:] = [setting]
    if INTERPRETED:
        _install_deferred()
    elif not MISSING:
        torch.cuda._lazy_call(functools.partial(untraced, _install_deferred))


def uninstall() -> None:
    """Undo `install()`. Blocks that are open stay as they are.

    After `install(verify=True)` it raises `RuntimeError` if no call was compared.
    """
    untraced(_install, Setting())
    untraced(verdict.end)


def wait() -> None:
    """Return once the gate, and the kernels of the calls so far, are loaded or have failed."""
    untraced(_install_deferred)
    untraced(routes.flush)
    untraced(routes.wait)


def is_enabled(op: str | None = None) -> bool:
    """Return whether any op, or this one, is being accelerated now."""
    untraced(_install_deferred)
    ops = settings.current.ops & _checked(op, "op")
    return routes.chosen is not None and any(map(routes.chosen.serves, ops))


def supported_ops() -> tuple[str, ...]:
    """Return the names that `include`, `exclude` and the report use."""
    return tuple(OPS)


def ops_of(mode: str) -> list[str]:
    """Return the ops that a mode takes without their being named.

    Raise `ValueError` for an unknown mode.
    """
    if mode not in MODES:
        raise ValueError(f'mode must be "default" or "max", got {mode!r}')
    taken = MODES[: MODES.index(mode) + 1]
    return [name for name, op in OPS.items() if op.mode in taken]


def split_names(text: str, mode: str = "max") -> list[str]:
    """Return the ops that a variable or an option lists. `all` stands for those of `mode`."""
    names = text.replace(",", " ").split()
    return [op for name in names for op in (ops_of(mode) if name == "all" else [name])]


def _install(setting: Setting) -> None:
    _deferred.clear()
    blocks.install(_make_ready(setting))
    if setting.verify:
        verdict.begin()


def _install_deferred() -> None:
    for setting in _deferred.copy():
        _install(setting)


def select(
    include: Names = None,
    exclude: Names = None,
    force: bool = False,
    compile: When = "auto",
    verify: bool = False,
    mode: Mode = "default",
    fuse: bool = False,
) -> Setting:
    """Return what the arguments of `enable` ask for. Raises `ValueError`."""
    excluded = _checked(() if exclude is None else exclude, "exclude")
    if isinstance(compile, str) and compile not in _COMPILE:
        raise ValueError(f'compile must be "auto", "wait", "background" or a bool, got {compile!r}')
    when = _COMPILE[compile] if isinstance(compile, str) else Compile(bool(compile))
    unasked = ops_of(mode)
    included = _checked(unasked if include is None else include, "include")
    others = frozenset(OPS) - included - excluded if included.issuperset(unasked) else frozenset()
    setting = Setting(included - excluded, bool(force), when, bool(verify))
    return setting._replace(reorders=mode == "max", fuses=bool(fuse), left_to_max=others)


def _checked(names: Names, argument: str) -> frozenset[str]:
    chosen = frozenset(OPS if names is None else [names] if isinstance(names, str) else names)
    if unknown := chosen - OPS.keys():
        raise ValueError(describe_unknown(min(unknown, key=repr), f" in {argument}"))
    return chosen


def _make_ready(setting: Setting) -> Setting:
    """Register the ops that this machine and its environment allow, and keep only those."""
    if not setting.ops:
        return Setting()
    unavailable = _excluded_by_environment() | _WITHOUT_A_KERNEL
    ops, left_to_max = setting.ops - unavailable, setting.left_to_max - unavailable
    if not ops or not machine.can_run(stacklevel=5):  # the caller of enable or install
        return Setting()
    verifies = setting.verify or verification.wanted
    setting = setting._replace(ops=ops, left_to_max=left_to_max, verify=verifies)
    if INTERPRETED and setting.fuses and verifies:  # ATen's kernels for the CPU have other bits
        setting = setting._replace(force=True)
    if _waits_without_limit(setting):
        setting = setting._replace(compile=Compile.WAIT)
    in_background = setting.compile.in_background and not torch._C._get_deterministic_algorithms()
    routes.register(ops | setting.corrected, left_to_max, in_background)
    return setting._replace(admits_all=verifies or setting.admits_all)


def _waits_without_limit(setting: Setting) -> bool:
    """Return whether a setting that could leave calls native for a while must not do so."""
    if setting.compile == Compile.AUTO:
        return setting.verify or setting.force or patience.is_endless()
    return setting.compile == Compile.BACKGROUND and setting.verify


def check_environment() -> None:
    """Raise now the `ValueError` that a bad variable would raise when an op is enabled."""
    _excluded_by_environment()
    routes.is_gate_wanted()


def _excluded_by_environment() -> frozenset[str]:
    variable = "TORCH_TRITONOPS_EXCLUDE"
    return _checked(split_names(os.environ.get(variable, "")), variable)
