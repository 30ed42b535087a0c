"""The choice between the native gate and the Python path, and the way from one to the other."""

import contextlib
import functools
import gc
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch

from ..environment import flag
from ..families import OPS
from ..families.expressions.plan import common_variants
from ..internals import MISSING, warn_of_missing
from ..locks import after_fork, fork_safe_lock
from ..runtime import INTERPRETED, backend, gpus, loader, patience, progress, workers
from ..runtime.compiler import binary_of
from ..runtime.planning import Entry
from ..warn import warn_once
from .gate import Gate, build
from .interim import Interim
from .python_path import PythonPath
from .tally import Label, Tally
from .untraced import untraced

_CORES_FOR_KERNELS_TOO = 4  # with fewer, guessing at kernels would only delay the gate

_BUILDING = "the gate is being built"


class Route(Protocol):
    """This is an executor with its plan cache, and what stands in the dispatcher to feed it."""

    description: str

    def register(self, names: frozenset[str]) -> None:
        """Put this route in the way of these ops. It is cheap to call again."""

    def watch(self, names: frozenset[str]) -> None:
        """Get ready to count the calls of ops that are off."""

    def admit_waiting_calls(self) -> None:
        """Plan the calls that have been too rare for that so far, and ask for their kernels."""

    def serves(self, name: str) -> bool:
        """Return whether registering put it in this op's way."""

    def unregister_all(self) -> None:
        """Give benchmarks PyTorch as it was. It is not safe while another thread runs ops."""

    def obey(self) -> None:
        """Follow the current setting, which has changed."""

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        """Run a function, and return its results or None for a decline.

        It waits for any compile, and counts nothing.
        """

    def tally(self) -> Tally: ...

    def cached_plans(self) -> int: ...

    def forget_plans(self) -> None: ...


chosen: Route | None = None
"""None until an op is first enabled. It changes again only if it is `_stand_in`."""

_stand_in: PythonPath | None = None  # takes the calls while the gate is built in the background
_is_building = False
_registered: frozenset[str] = frozenset()
_watched: frozenset[str] = frozenset()

_lock = fork_safe_lock()
_choosing = fork_safe_lock()  # held for as long as a build is waited for


def execute(entry: Entry, *arguments: Any) -> torch.Tensor | None:
    """Run a function that is called by name, or return None. Its first argument is a tensor."""
    return untraced(_execute, entry, arguments) if backend.holds(arguments[0]) else None


def _execute(entry: Entry, arguments: Sequence[Any]) -> Any:
    return warn_of_missing() if MISSING else (chosen or _until_chosen()).call(entry, arguments)


def register(names: frozenset[str], watched: frozenset[str], in_background: bool) -> None:
    global _registered, _watched
    # An op that is off must keep its delegate off while it runs.
    names |= {op.name for op in OPS.values() if op.delegate in names}
    route = choose(in_background)
    with _lock:
        (chosen or route).register(names)
        (chosen or route).watch(watched)
        _registered |= names
        _watched |= watched


def obey() -> None:
    with _lock:
        if chosen:
            chosen.obey()


def flush() -> None:
    """Run the calls that are being held back."""
    if isinstance(chosen, Gate):
        chosen.flush("the end of a block")


def unregister_all() -> None:
    """Do what `Route.unregister_all` does, and do not wait for a gate that is being built."""
    with _lock:
        for route in filter(None, (chosen, _stand_in)):
            route.unregister_all()


def tally() -> Tally:
    calls: Counter[tuple[str, Label]] = Counter()
    for route in {chosen, _stand_in}:
        calls.update(route.tally() if route else {})
    return calls


def wait() -> None:
    _keep_building()
    if chosen:
        chosen.admit_waiting_calls()
    with progress.showing(lambda: unfinished_work() or "compiling kernels"):
        workers.background.wait()


def unfinished_work() -> str | None:
    """Return a clause that says what is going on in the background, if anything is."""
    kernels = loader.count_compiling()
    compiling = f"{kernels} kernel{' is' if kernels == 1 else 's are'} still compiling"
    clauses = [_BUILDING] * _is_interim() + [compiling] * bool(kernels)
    return " and ".join(clauses) or None


def choose(in_background: bool = False) -> Route:
    global chosen, _stand_in
    if chosen is None or (_is_interim() and not in_background):
        with _choosing:
            if chosen is None and not is_gate_wanted():
                chosen = PythonPath("TORCH_TRITONOPS_GATE is off")
            elif chosen is None and in_background:
                _settle(build.find_gate)
                if chosen is None:
                    chosen = _stand_in = PythonPath("it is being built", Interim(_keep_building))
            elif chosen is None or _is_interim():
                _settle(lambda: build.find_gate() or _wait_for_a_build())
    _keep_building()
    assert chosen is not None
    return chosen


@functools.cache
def _until_chosen() -> Route:
    """Return a route for functions while no op has been enabled.

    A function alone does not make its caller wait for the gate to be built.
    """
    with _lock, contextlib.suppress(OSError, ImportError):
        if is_gate_wanted() and (module := build.find_gate()):
            return _gate_from(module)
    return PythonPath("no op has been enabled")


_gate_from = functools.cache(Gate)


def is_gate_wanted() -> bool:
    return flag("TORCH_TRITONOPS_GATE", default=True)


def _is_interim() -> bool:
    return _stand_in is not None and chosen is _stand_in and _stand_in.interim is not None


def _settle(load: Callable[[], ModuleType | None]) -> None:
    """Choose the gate that `load` returns, if any, or the Python path if it raises."""
    global chosen
    try:
        module = load()
    except (OSError, ImportError, RuntimeError) as error:
        return _do_without_gate(error)
    with _lock:
        if module and (chosen is None or _is_interim()):
            if _stand_in and _stand_in.interim:
                _stand_in.interim.run_down_patience()
            gate = _gate_from(module)
            gate.obey()
            gate.register(_registered)
            gate.watch(_watched)
            chosen = gate
            if _stand_in:
                _stand_in.is_retired = True


def _do_without_gate(error: Exception) -> None:
    global chosen
    with _lock:
        if chosen is not None and not _is_interim():
            return
        chosen = path = _stand_in or PythonPath("")
        path.stay(str(error))
    warn_once(
        "gate",
        "torch_tritonops could not build or load its native gate, so calls pass through Python, "
        "with the same results but some microseconds slower, and "
        "copy_ and the elementwise ops stay native, and nothing is fused. "
        f"TORCH_TRITONOPS_GATE=0 silences this. {error}",
    )


def _wait_for_a_build() -> ModuleType:
    with patience.spending(), progress.showing(lambda: _BUILDING):
        return build.load_built(_result_of(build.Build(in_background=False)))


def _keep_building() -> None:
    global _is_building

    def finish(built: "Future[Path]") -> None:
        _settle(lambda: build.load_built(built.result()))

    if _is_interim() and not _is_building:
        _is_building = True
        try:
            job = functools.partial(_result_of, build.Build(in_background=True))
        except (OSError, ImportError) as error:
            return _do_without_gate(error)
        workers.background.submit_to_a_thread(workers.Task(job, finish))
        # The plans that are to come could tip Python into a full collection, which stalls a step
        # for 0.2 s. After this one, its objects must first grow by a quarter.
        if gc.isenabled():
            gc.collect()


def _result_of(building: build.Build) -> Path:
    """Wait for the gate's build.

    Only the gate can see a program's copies, so meanwhile workers compile the common ones.
    """
    if not INTERPRETED and gpus.capabilities() and workers.cores() >= _CORES_FOR_KERNELS_TOO:
        for variant in dict.fromkeys(common_variants()):
            job = functools.partial(binary_of, variant, gpus.capabilities()[0])
            workers.background.submit(workers.Task(job, lambda _: None))
    return building.result()


@after_fork
def _forget_the_parents_build() -> None:
    global _is_building
    _is_building = False
