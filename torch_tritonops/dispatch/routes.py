"""The choice between the native gate and the Python path, and the way from one to the other."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch

from ..environment import flag
from ..families import OPS
from ..families.copy.plan import common_variants
from ..internals import MISSING, warn_of_missing
from ..locks import after_fork, fork_safe_lock
from ..runtime import INTERPRETED, backend, gpus, workers
from ..runtime.compiler import compile_variant
from ..runtime.planning import Entry
from ..warn import warn_once
from .gate import Gate, build
from .python_path import PythonPath
from .setting import Setting
from .tally import Tally, Total
from .untraced import untraced

_BUILD_ATTEMPTS = 3  # if workers die
_CORES_FOR_KERNELS_TOO = 4


class Route(Protocol):
    """An executor with its plan cache, and what stands in the dispatcher to feed it."""

    description: str

    def register(self, names: frozenset[str]) -> None:
        """It is cheap to call again."""

    def serves(self, name: str) -> bool:
        """Whether registering put it in this op's way."""

    def unregister_all(self) -> None:
        """Give benchmarks PyTorch as it was. It is not safe while another thread runs ops."""

    def obey(self, setting: Setting) -> None: ...

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        """The results, or None for a decline. It waits for any compile, and counts nothing."""

    def tally(self) -> Tally: ...

    def cached_plans(self) -> int: ...

    def forget_plans(self) -> None: ...


chosen: Route | None = None
"""None until an op is first enabled. It changes again only if it is `_interim`."""

_interim: PythonPath | None = None  # counts the calls while a worker builds the gate
_is_building = False
_registered: frozenset[str] = frozenset()
_setting = Setting()

_lock = fork_safe_lock()
_choosing = fork_safe_lock()  # held for as long as a build is waited for


def execute(entry: Entry, *arguments: Any) -> torch.Tensor | None:
    """Run a function that is called by name, or return None. Its first argument is a tensor."""
    return untraced(_execute, entry, arguments) if backend.holds(arguments[0]) else None


def _execute(entry: Entry, arguments: Sequence[Any]) -> Any:
    return warn_of_missing() if MISSING else (chosen or _until_chosen()).call(entry, arguments)


def register(names: frozenset[str], in_background: bool) -> None:
    global _registered
    # An op that is off must keep its delegate off while it runs.
    names |= {op.name for op in OPS.values() if op.delegate in names}
    route = choose(in_background)
    with _lock:
        (chosen or route).register(names)
        _registered |= names


def obey(setting: Setting) -> None:
    global _setting
    with _lock:
        _setting = setting
        if chosen:
            chosen.obey(setting)


def tally() -> Tally:
    calls: Counter[tuple[str, Total | str]] = Counter()
    for route in {chosen, _interim}:
        calls.update(route.tally() if route else {})
    return calls


def wait() -> None:
    _keep_building()
    workers.background.wait()


def choose(in_background: bool = False) -> Route:
    global chosen, _interim
    if chosen is None or (_is_interim() and not in_background):
        with _choosing:
            if chosen is None and not is_gate_wanted():
                chosen = PythonPath("TORCH_TRITONOPS_GATE is off")
            elif chosen is None and in_background:
                _settle(build.find_gate)
                if chosen is None:
                    chosen = _interim = PythonPath("it is being built", _keep_building)
            elif chosen is None or _is_interim():
                _settle(lambda: build.find_gate() or _build_beside_kernels())
    _keep_building()
    assert chosen is not None
    return chosen


@functools.cache
def _until_chosen() -> Route:
    """A function alone does not make its caller wait for the gate to be built."""
    with _lock, contextlib.suppress(OSError, ImportError):
        if is_gate_wanted() and (module := build.find_gate()):
            return _gate_from(module)
    return PythonPath("no op has been enabled")


_gate_from = functools.cache(Gate)


def is_gate_wanted() -> bool:
    return flag("TORCH_TRITONOPS_GATE", default=True)


def _is_interim() -> bool:
    return _interim is not None and chosen is _interim and _interim.is_interim


def _settle(load: Callable[[], ModuleType | None]) -> None:
    """On the gate that `load` returns, if any, or on the Python path if it raises."""
    global chosen
    try:
        module = load()
    except (OSError, ImportError, RuntimeError) as error:
        return _do_without_gate(error)
    with _lock:
        if module and (chosen is None or _is_interim()):
            gate = _gate_from(module)
            gate.obey(_setting)
            gate.register(_registered)
            chosen = gate
            if _interim:
                _interim.obey(Setting())


def _do_without_gate(error: Exception) -> None:
    global chosen
    with _lock:
        if chosen is not None and not _is_interim():
            return
        chosen = path = _interim or PythonPath("")
        path.stay(str(error))
    warn_once(
        "gate",
        "torch_tritonops could not build or load its native gate, so calls pass through Python, "
        "with the same results but some microseconds slower, and "
        "copy_ and the elementwise ops stay native. "
        f"TORCH_TRITONOPS_GATE=0 silences this. {error}",
    )


def _build_beside_kernels() -> ModuleType:
    """The program waits anyway, so this thread compiles the kernels that it is likely to need."""
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build.build_job())
        if not INTERPRETED and gpus.capabilities() and workers.cores() >= _CORES_FOR_KERNELS_TOO:
            with contextlib.suppress(Exception):  # a call that needs the kernel will report it
                for variant in dict.fromkeys(common_variants()):
                    if not building.done():
                        compile_variant(variant, gpus.capabilities()[0])
        return build.load_built(building.result())


def _keep_building(attempt: int = 1) -> None:
    global _is_building

    def finish(built: "Future[Path]") -> None:
        if isinstance(built.exception(), workers.WorkerDiedError) and attempt < _BUILD_ATTEMPTS:
            _keep_building(attempt + 1)
        else:
            _settle(lambda: build.load_built(built.result()))

    if _is_interim() and (attempt > 1 or not _is_building):
        _is_building = True
        workers.background.submit(build.build_job(), finish)


@after_fork
def _forget_the_parents_build() -> None:
    global _is_building
    _is_building = False
