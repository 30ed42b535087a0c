"""The gate's Python half: it registers ops, and answers the gate's misses."""

import functools
from collections.abc import Sequence
from typing import Any

from ...locks import fork_safe_lock
from ...ops import OPS
from ...ops.cat import LAID_OUT_ALIKE, MANY
from ...ops.copies import DENSE
from ...ops.record import Op, Operand
from ...plans.plan import Decline
from ...runtime import INTERPRETED, backend
from ...runtime.launchers import DriverLauncher
from ...runtime.loader import Kernel, load
from ...warn import warn_once
from .. import verify
from ..planning import OTHER_DEVICE, OVERLAP, PLAN_CACHE_SIZE, RARE, plan_call
from ..setting import Setting
from ..untraced import untraced
from .build import load_gate

_lock = fork_safe_lock()

# Those for which the gate declines by itself, in the order of its `Reason`.
_REASONS = OVERLAP, RARE, OTHER_DEVICE, DENSE, MANY, LAID_OUT_ALIKE


class Gate:
    def __init__(self) -> None:
        module = load_gate()
        self.description = f"on, loaded from {module.__file__}"
        self._native = module.Gate(backend.DEVICE_TYPE, PLAN_CACHE_SIZE, Operand.of, _REASONS)
        self._registered: set[str] = set()
        self._kernel = functools.cache(self._hand_over)

    def register(self, names: frozenset[str]) -> frozenset[str]:
        with _lock:
            for name in names - self._registered:
                op = OPS[name]
                answer = functools.partial(untraced, self._answer, op)
                compare = functools.partial(untraced, verify.compare, op)
                overloads = [f"aten::{each}".partition(".")[::2] for each in op.overloads]
                self._native.override(name, overloads, op.patient, answer, compare)
                self._registered.add(name)
        return names

    def unregister_all(self) -> None:
        with _lock:
            self._native.withdraw()
            self._registered.clear()

    def obey(self, setting: Setting) -> None:
        self._native.obey(*setting)

    def tally(self) -> dict[tuple[str, str | None], int]:
        return dict(self._native.tally())

    def cached_plans(self) -> int:
        return int(self._native.cached_plans())

    def forget_plans(self) -> None:
        self._native.forget_plans()

    def _answer(
        self,
        op: Op,
        force: bool,
        compile: bool,
        deterministic: bool,
        arguments: Sequence[Any],
        operands: Sequence[Operand],
        out: Operand | None,
    ) -> tuple[Any, ...] | str:
        """A plan in the form that the gate's `read_plan` takes, or the reason to decline."""
        plan = plan_call(op, force, deterministic, arguments, operands, out)
        if isinstance(plan, str):
            return plan
        launches = []
        for variant, programs, values in plan.launches:
            try:
                kernel = load(variant, operands[0].device, compile, by_driver=True)
            except Decline as decline:
                return str(decline)
            launches.append((self._kernel(kernel), programs, kernel.arrange(values)))
        spans = () if out is None else [operand.layout.span for operand in operands]
        output = plan.sizes, plan.strides, operands[plan.like].dtype
        return *output, spans, launches, plan.scratch, plan.sort_after

    def _hand_over(self, kernel: Kernel) -> int:
        """The gate's number for `kernel`."""
        if isinstance(kernel.launcher, DriverLauncher):
            return int(self._native.add_driver_kernel(kernel.pointers, *kernel.launcher))
        if not INTERPRETED:
            self.description = "on, but launching through Python: this Triton is not recognised"
            warn_once(
                "convention",
                "torch_tritonops does not recognise how this Triton launches its kernels, so "
                "launches pass through Python, with the same results but some microseconds slower.",
            )
        launcher = functools.partial(untraced, kernel.launcher)
        return int(self._native.add_python_kernel(kernel.pointers, launcher))
