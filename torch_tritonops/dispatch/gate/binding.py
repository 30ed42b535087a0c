"""The gate's Python half: it registers ops and functions, and answers the gate's misses."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ...core.plan import Decline
from ...families import OPS
from ...families.copy.cat import LAID_OUT_ALIKE, MANY
from ...families.copy.ops import DENSE
from ...locks import fork_safe_lock
from ...runtime import INTERPRETED, backend
from ...runtime.cuda import DriverLauncher
from ...runtime.loader import Kernel, LoadedLaunch, LoadedStep, load_steps
from ...runtime.planning import (
    OPAQUE,
    OTHER_DEVICE,
    OVERLAP,
    PLAN_CACHE_SIZE,
    UNFIT_SCALAR,
    Description,
    Entry,
    plan_call,
)
from ...warn import warn_once
from .. import verify
from ..schema import entry_for
from ..setting import Setting
from ..untraced import untraced

RARE = "the call is small, and too rare to repay planning"

# Those for which the gate declines by itself, in the order of its `Reason`.
_REASONS = OVERLAP, UNFIT_SCALAR, OPAQUE, RARE, OTHER_DEVICE, DENSE, MANY, LAID_OUT_ALIKE

_lock = fork_safe_lock()


class Gate:
    def __init__(self, module: ModuleType) -> None:
        self.description = f"on, loaded from {module.__file__}"
        self._native = module.Gate(backend.DEVICE_TYPE, PLAN_CACHE_SIZE, Description, _REASONS)
        self._registered: set[str] = set()
        self._kernel = functools.cache(self._hand_over)
        self._function = functools.cache(lambda entry: self._native.function(self._asks(entry)))

    def register(self, names: frozenset[str]) -> frozenset[str]:
        with _lock:
            for name in names - self._registered:
                op = OPS[name]
                entries = {f"aten::{each}": entry_for(op, each) for each in op.overloads}
                overloads = [
                    (*overload.partition(".")[::2], self._asks(entry), entry.outs, entry.scalars)
                    for overload, entry in entries.items()
                ]
                compare = functools.partial(untraced, verify.compare, op)
                self._native.override(name, overloads, op.needs_admission, compare)
                self._registered.add(name)
        return names

    def unregister_all(self) -> None:
        with _lock:
            self._native.withdraw()
            self._registered.clear()

    def obey(self, setting: Setting) -> None:
        self._native.obey(*setting)

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        return self._function(entry)(arguments)

    def tally(self) -> dict[tuple[str, str | None], int]:
        return dict(self._native.tally())

    def cached_plans(self) -> int:
        return int(self._native.cached_plans())

    def forget_plans(self) -> None:
        self._native.forget_plans()

    def _asks(self, entry: Entry) -> Any:
        return functools.partial(untraced, self._answer, entry)

    def _answer(
        self,
        entry: Entry,
        call: Description,
        arguments: Sequence[Any],
        force: bool,
        deterministic: bool,
        compile: bool,
    ) -> tuple[Any, ...] | str:
        """A plan in the form that the gate's `read_plan` takes, or the reason to decline."""
        plan = plan_call(entry, call, arguments, force, deterministic)
        if isinstance(plan, str):
            return plan
        try:
            steps = load_steps(plan, call.devices[0], compile, by_driver=True)
        except Decline as decline:
            return str(decline)
        allocations = [each[:3] for each in plan.allocations]
        return allocations, plan.scalars, list(map(self._tagged, steps)), *plan[3:]

    def _tagged(self, step: LoadedStep) -> tuple[str, tuple[Any, ...]]:
        if isinstance(step, LoadedLaunch):
            return "Launch", (self._kernel(step.kernel), *step[1:])
        return type(step).__name__, step

    def _hand_over(self, kernel: Kernel) -> int:
        """The gate's number for `kernel`."""
        launcher, _, *places = kernel
        if isinstance(launcher, DriverLauncher):
            return int(self._native.add_kernel(*places, None, *launcher))
        if not INTERPRETED:
            self.description = "on, but launching through Python: this Triton is not recognised"
            warn_once(
                "convention",
                "torch_tritonops does not recognise how this Triton launches its kernels, so "
                "launches pass through Python, with the same results but some microseconds slower.",
            )
        return int(self._native.add_kernel(*places, functools.partial(untraced, launcher), 0, 0, 0))
