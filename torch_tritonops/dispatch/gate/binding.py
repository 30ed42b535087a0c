"""The gate's Python half: it registers ops and functions, and answers the gate's misses."""

import atexit
import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch

from ...core.operand import Operand
from ...core.plan import BULK_ROWS, Adjustment, Coverage, Launch, Plan, Policy, Scalar
from ...core.record import Op
from ...core.variant import Variant
from ...families import OPS
from ...families.expressions.ops.cat import LAID_OUT_ALIKE, MANY
from ...families.expressions.ops.copies import DENSE
from ...families.expressions.ops.pointwise_results import DENSE_OPERANDS
from ...locks import fork_safe_lock
from ...runtime import INTERPRETED, loader, patience
from ...runtime.cuda import DriverLauncher
from ...runtime.planning import (
    MISCOUNTED,
    OPAQUE,
    OTHER_DEVICE,
    OVERLAP,
    PLAN_CACHE_SIZE,
    PLANNING_FAILED,
    UNFIT_SCALAR,
    Description,
    Entry,
    plan_call,
)
from ...warn import warn_once
from .. import setting as settings
from .. import trials, verify
from ..fusion import barrier
from ..fusion.holdable import CHAIN, as_an_op, holdables
from ..schema import entry_for
from ..setting import Setting
from ..tally import EndedBy, Tally, Total
from ..untraced import untraced

RARE = "the call is small, and too rare to repay planning"
RARE_IN_ITS_CLASS = (
    "calls of this kind have had several plans, and this one is too rare for another"
)
AWAITING_ADMISSION = frozenset({RARE, RARE_IN_ITS_CLASS})
BUSY = "Python is busy or is ending, so the call could not be planned"
PACED = "many calls are new at once, so a later one will be planned or tried"

# Those for which the gate declines by itself, in the order of its `Reason`.
_REASONS = (
    *(OVERLAP, UNFIT_SCALAR, BULK_ROWS, MISCOUNTED, OPAQUE, RARE, RARE_IN_ITS_CLASS, BUSY),
    *(PACED, PLANNING_FAILED, trials.UNTRIED, trials.DIFFERS),
    *(OTHER_DEVICE, DENSE, MANY, LAID_OUT_ALIKE, DENSE_OPERANDS),
    *(loader.NOT_LOADED, loader.COMPILING, loader.FAILED),
)

# The labels of the gate's counters that are no reasons.
_TOTALS = {each.name.lower().replace("_", " "): each for each in Total}

_LONGEST_REFUSAL_SECONDS = 3600

_lock = fork_safe_lock()


class NewShapes(NamedTuple):
    """This counts the calls whose key was not cached, by what answered them."""

    by_class: int
    by_admission: int
    by_python: int


class Gate:
    def __init__(self, module: ModuleType) -> None:
        self.description = f"on, loaded from {module.__file__}"
        dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
        self._dtype_numbers = {dtype: module.number_of(dtype) for dtype in dtypes}
        self._dtypes = {number: dtype for dtype, number in self._dtype_numbers.items()}
        describe = functools.partial(_Description, self._dtypes)
        self._native = module.Gate(not INTERPRETED, PLAN_CACHE_SIZE, describe, _REASONS)
        self._registered: set[str] = set()
        self._holdable: set[str] = set()  # the ops whose calls the barrier can hold
        self._can_fuse: bool | None = None  # until fusion is first asked for
        self._kernel = functools.cache(self._hand_over)
        self._function = functools.cache(lambda entry: self._native.function(self._asks(entry)))
        if not patience.remains():
            self._native.lose_patience()
        loader.listeners.append(self._native.forget_refusals)
        atexit.register(self._native.close)

    def register(self, names: frozenset[str]) -> None:
        with _lock:
            for name in sorted(names - self._registered):
                op = OPS[name]
                overloads = [self._overload(each, entry_for(op, each)) for each in op.overloads]
                self._native.add_op(op, overloads, verify.Verifier(op, (name,)))
                self._native.obey(*_as_the_gate_takes(settings.current))
                self._native.enter(name)
                self._registered.add(name)
            if settings.current.fuses and not self._registered <= self._holdable:
                self.obey()

    def watch(self, names: frozenset[str]) -> None:
        self.register(names)

    def admit_waiting_calls(self) -> None:
        self._native.admit_waiting_calls()

    def serves(self, name: str) -> bool:
        return True

    def unregister_all(self) -> None:
        with _lock:
            self._native.withdraw()
            self._registered.clear()

    def obey(self) -> None:
        with _lock:
            try:
                if self._can_fuse:
                    self._native.stop_fusing()
            finally:
                self._native.obey(*_as_the_gate_takes(settings.current))
            if settings.current.fuses and settings.current.ops <= self._registered:
                self._start_fusing()

    def flush(self, reason: str) -> None:
        if self._can_fuse:
            self._native.flush(reason)

    def _start_fusing(self) -> None:
        try:
            if self._can_fuse is None:
                self._can_fuse = False
                self._native.set_up_fusion(functools.partial(untraced, self._answer_for_a_chain))
                barrier.set_up(self._native, {each.overload for each in holdables()})
                self._can_fuse = True
            if not self._can_fuse:
                return
            new = self._registered - self._holdable
            for number, (overload, op, _, entry) in enumerate(holdables()) if new else ():
                if op in new:
                    self._native.add_held_op(op, self._overload(overload, entry), number)
            self._holdable |= new
            if not self._native.start_fusing():
                raise RuntimeError("another tool is tracing the GPU, such as PyTorch's sanitizer")
        except (RuntimeError, AttributeError, TypeError) as error:
            warn_once("fusion", f"torch_tritonops does not fuse, with the same results: {error}")

    def _overload(self, overload: str, entry: Entry) -> tuple[Any, ...]:
        return *f"aten::{overload}".partition(".")[::2], self._asks(entry), entry

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        return self._function(entry)(arguments)

    def tally(self) -> Tally:
        calls: Tally = {(op, _TOTALS.get(x, x)): count for op, x, count in self._native.tally()}
        for name, reason, count in self._native.chains() if self._can_fuse else ():
            key = name, EndedBy(reason)
            calls[key] = calls.get(key, 0) + count
        return calls

    def cached_plans(self) -> int:
        return int(self._native.statistics()[0])

    def new_shapes(self) -> NewShapes:
        return NewShapes(*self._native.statistics()[1:])

    def forget_shapes(self) -> None:
        """Forget the cached shapes, but not their classes."""
        self._native.forget_shapes()

    def forget_plans(self) -> None:
        self._native.forget_plans()
        self._kernel.cache_clear()

    def _asks(self, entry: Entry) -> Any:
        return functools.partial(untraced, self._answer, entry)

    def _answer(
        self, entry: Entry, call: Description, given: Sequence[Any], coverage: int, *flags: bool
    ) -> tuple[Any, ...] | str:
        """Return a plan's form, its numbers and its trial, or else the reason to decline.

        The call's sizes are traced.
        """
        arguments = self._with_dtypes(entry, given)
        plan = plan_call(entry, call, tuple(arguments), Policy(Coverage(coverage), *flags))
        if isinstance(plan, str):
            return plan
        op, device = entry.function, call.devices[0]
        trial = trials.trial_of(op, plan, arguments, device) if isinstance(op, Op) else None
        return *self._form_of(plan, device), trial, None

    def _answer_for_a_chain(
        self, call: Description, given: Sequence[Any], coverage: int, *flags: bool
    ) -> tuple[Any, ...] | str:
        """Answer likewise for a chain of held calls, and add the examiner of a verified run."""
        held = [holdables()[int(number)] for number, *_ in given[0]]
        calls = [
            (each, buffers, offsets, self._with_dtypes(each.entry, arguments))
            for each, (_, buffers, offsets, arguments) in zip(held, given[0], strict=True)
        ]
        plan = plan_call(CHAIN, call, (calls, given[1]), Policy(Coverage(coverage), *flags))
        if isinstance(plan, str):
            return plan
        group, device = [held[at] for at in plan.group], call.devices[0]
        op = as_an_op(tuple([each.overload for each in group]))
        verifier = verify.Verifier(op, tuple([each.op for each in group]))
        return *self._form_of(plan, device), trials.trial_of_a_chain(op, plan, device), verifier

    def _with_dtypes(self, entry: Entry, given: Sequence[Any]) -> list[Any]:
        return [self._dtypes.get(x) if at in entry.dtypes else x for at, x in enumerate(given)]

    def _form_of(self, plan: Plan, device: torch.device) -> tuple[Any, list[int]]:
        """Return a plan in the form that the gate's `read_plan` and `Answer` take."""
        numbers, number_of = [plan.bytes_moved, *plan.spans], self._dtype_numbers.__getitem__
        steps: list[tuple[str, tuple[Any, ...]]] = []
        for each in plan.allocations:
            numbers += *each.sizes, *each.strides
        for step in plan.steps:
            if isinstance(step, Launch):
                kernel, entries = self._kernel(step.variant, device)
                numbers += step.programs, *[step.values[at] for at in entries]
                steps.append(("Launch", (kernel, len(entries), step.overlaps)))
            else:
                steps.append((type(step).__name__, step))
        allocations = [(len(each.sizes), number_of(each.dtype)) for each in plan.allocations]
        scalars = [
            (number, [each if isinstance(each, Adjustment) else number_of(each) for each in chain])
            for number, chain in plan.scalars
        ]
        slots = plan.results, plan.left_to_aten, plan.written, plan.aliases, plan.group
        return (allocations, scalars, steps, *slots, plan.corrects), numbers

    def _hand_over(self, variant: Variant, device: torch.device) -> tuple[int, tuple[int, ...]]:
        """Return the gate's number for a kernel, and which of a launch's values it takes."""
        entries, pointers, scalars, _ = variant.signature
        load = functools.partial(untraced, self._load, variant, device)
        return self._native.add_kernel(pointers, scalars, load), entries

    def _load(
        self, variant: Variant, device: torch.device, compile: int, bytes_moved: int
    ) -> tuple[Any, Any]:
        """Load a kernel, and return it in the form that the gate's `load_in_python` takes."""
        try:
            launcher = loader.load(variant, device, loader.Compile(compile), True, bytes_moved)
        except loader.Refusal as refusal:
            milliseconds = 1000 * min(refusal.seconds, _LONGEST_REFUSAL_SECONDS)
            return _REASONS.index(str(refusal)), int(milliseconds)
        if isinstance(launcher, DriverLauncher):
            return None, launcher
        if not INTERPRETED:
            self.description = "on, but launching through Python: this Triton is not recognised"
            warn_once(
                "convention",
                "torch_tritonops does not recognise how this Triton launches its kernels, so "
                "launches pass through Python, with the same results but some microseconds slower.",
            )
        return functools.partial(untraced, launcher), (0, 0, 0)


@functools.lru_cache(64)
def _as_the_gate_takes(setting: Setting) -> tuple[Any, ...]:
    coverages = {op: int(setting.coverage_of(op)) for op in setting.ops | setting.corrected}
    flags = setting.force, setting.compile, setting.verify, setting.admits_all, setting.fuses
    return coverages, setting.left_to_max, *flags


class _Description(Description):
    def __init__(self, dtypes: dict[int, torch.dtype]) -> None:
        super().__init__()
        self._dtypes = dtypes

    def numbered_tensor(
        self, sizes: Any, strides: Any, dtype: int, device_type: int, index: int, *rest: Any
    ) -> Operand:
        return self.tensor(sizes, strides, self._dtypes[dtype], _device(device_type, index), *rest)

    def numbered_scalar(self, kind: type, dtype: int) -> Scalar:
        return self.scalar(kind, self._dtypes.get(dtype))


@functools.cache
def _device(type: int, index: int) -> torch.device:
    """Return the device that the gate means.

    No plan runs on a third kind, so one stands for them all.
    """
    return torch.device(f"cuda:{index}" if type == 1 else "cpu" if type == 0 else "meta")
