"""Overrides written in Python, for a machine that cannot build the gate or has yet to."""

import contextlib
import functools
import itertools
import threading
import warnings
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..core.plan import Coverage, Decline
from ..core.record import EVERY_PLAN, Op
from ..families import OPS, all_overloads
from ..internals import MISSING
from ..locks import fork_safe_lock
from ..runtime import backend
from ..runtime.allowance import SPENT, Allowance
from ..runtime.executor import Call, look_up
from ..runtime.loader import Compile
from ..runtime.planning import Entry
from . import setting as settings
from . import trials, verify
from .examiner import Examiner, Standing
from .interim import BUILDING, Interim
from .schema import entry_for, schema_of
from .setting import Setting
from .tally import Label, Tally, Total
from .untraced import untraced

_DISPATCH_KEY = backend.DEVICE_TYPE.upper()

_OFF = Setting()


class _ThreadState(threading.local):
    bypassed: Container[str | None] = ()


_thread = _ThreadState()
_lock = fork_safe_lock()


class _Bypass:
    """Inside this context `ops` run natively, on this thread alone."""

    def __init__(self, ops: Container[str | None]) -> None:
        self._ops = ops

    def __enter__(self) -> None:
        self._outer, _thread.bypassed = _thread.bypassed, self._ops

    def __exit__(self, *exception: object) -> None:
        _thread.bypassed = self._outer


class PythonPath:
    def __init__(self, why: str, interim: Interim | None = None) -> None:
        """With `interim` it only stands in until the gate is built."""
        self._overrides: dict[str, list[_Override]] = {}
        self.stay(why)
        self.interim = interim
        self.allowance = Allowance()  # this route plans each shape anew, in about a millisecond
        self.is_retired = False  # the gate has taken over, and may still pass calls down to it
        self._tally: Counter[tuple[str, Label]] = Counter()

    def stay(self, why: str) -> None:
        self.description = f"off, so calls pass through Python: {why}"
        with _lock:
            self.interim = None
            for override in itertools.chain(*self._overrides.values()):
                override.enter()

    def register(self, names: frozenset[str]) -> None:
        with _lock:
            for name in names - self._overrides.keys():
                op = OPS[name]
                entries = {overload: entry_for(op, overload) for overload in op.overloads}
                is_safe = not op.needs_gate and all(map(_has_a_lasting_way_down, entries))
                overrides = [_Override(self, op, *each) for each in entries.items() if is_safe]
                self._overrides[name] = overrides

    def watch(self, names: frozenset[str]) -> None:
        """Do nothing: to count the calls of ops that are off would cost microseconds each."""

    def admit_waiting_calls(self) -> None:
        """Do nothing, since this route puts no call off."""

    def serves(self, name: str) -> bool:
        return bool(self._overrides.get(name, not OPS[name].needs_gate))

    def unregister_all(self) -> None:
        with _lock:
            while self._overrides:
                for override in self._overrides.popitem()[1]:
                    override.leave()

    def obey(self) -> None:
        """Bring back each op that has left, and whose bits may now differ from ATen's."""
        with _lock:
            for override in itertools.chain(*self._overrides.values()) if self.interim else ():
                override.stay_if_it_reorders()

    def call(self, entry: Entry, arguments: Sequence[Any]) -> Any:
        call = Call(entry, arguments)
        return None if call.prepare(Coverage.ALL, True, Compile.WAIT) else call.run()

    def count(self, op: Op, label: Total | str, amount: int = 1) -> None:
        with _lock:
            self._tally[op.name, label] += amount

    def tally(self) -> Tally:
        with _lock:
            return dict(self._tally)

    def cached_plans(self) -> int:
        return look_up.cache_info().currsize

    def forget_plans(self) -> None:
        look_up.cache_clear()


class _Override:
    def __init__(self, path: PythonPath, op: Op, overload: str, entry: Entry) -> None:
        self._path, self._op, self._overload, self._entry = path, op, overload, entry
        parameters = schema_of(overload).arguments
        self._defaults = [(each.name, each.default_value) for each in parameters]
        self._positional = sum(not each.kwarg_only for each in parameters)
        # No key lies beneath a backend's, so every call's set is this one.
        self._keys = torch.DispatchKeySet(getattr(torch.DispatchKey, _DISPATCH_KEY))
        self._beneath = _topmost_kernel(overload)
        self._atens = _ATENS_KERNELS.get(overload, self._beneath)
        self._library: torch.library.Library | None = None
        self._kernels: list[Any] = []  # a call may be inside one that has left the dispatcher
        self._callers: set[tuple[bool, int]] = set()  # whether in a backward pass, and the thread
        self._may_leave = not op.reference
        if not (self._may_leave and path.interim and path.interim.is_over):
            self.enter()

    def stay_if_it_reorders(self) -> None:
        """Keep an op that sums in our order, which it must do if deterministic mode begins."""
        if self._op.tolerance and settings.current.coverage_of(self._op.name) == Coverage.ALL:
            self._may_leave = False
            self.enter()

    def enter(self) -> None:
        if self._library:
            return
        self._beneath = _topmost_kernel(self._overload)
        self._library = torch.library.Library("aten", "IMPL")
        kernel = functools.partial(untraced, self._call)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(self._overload, kernel, _DISPATCH_KEY, allow_override=True)
        self._kernels.append(_topmost_kernel(self._overload))

    def leave(self) -> None:
        if self._library:
            self._library._destroy()
            self._library = None

    def _leave_if_idle(self, interim: Interim) -> None:
        """Spare an op's calls their way through Python, once that can gain them nothing.

        torch rewrites its table without a lock, so no other thread may be calling the op. One
        thread and its backward pass take turns. A library above ours may have kept our kernel.
        """
        self._callers.add((torch._C._current_graph_task_id() >= 0, threading.get_ident()))
        if interim.is_over and len(dict(self._callers)) == len(self._callers):
            with _lock:
                is_topmost = __file__ in repr(_topmost_kernel(self._overload))
                if is_topmost and self._may_leave and self._path.interim:
                    self.leave()

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        op, path, interim = self._op, self._path, self._path.interim
        setting = _OFF if path.is_retired else settings.current
        coverage = setting.coverage_of(op.name)
        if interim and self._may_leave and not path.is_retired:
            self._leave_if_idle(interim)
        may_correct = op.reference and args[0].numel() >= op.fewest_corrected
        if coverage == Coverage.CORRECTIONS and not may_correct:
            coverage = Coverage.NONE
        if op.name in _thread.bypassed or not (coverage or op.delegate):
            return self._call_native(args, kwargs)
        awaits_the_gate = coverage and interim and interim.is_over and not may_correct
        if awaits_the_gate and not torch._C._get_deterministic_algorithms():
            path.count(op, BUILDING)
        elif coverage:
            try:
                return self._accelerate(coverage, setting, args, kwargs)
            except Decline as decline:
                if op.name in setting.ops:
                    path.count(op, str(decline))
        return self._pass_on(args, kwargs)

    def _accelerate(
        self, coverage: Coverage, setting: Setting, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Return the call's results, or raise `Decline` with every tensor as it was."""
        op = self._op
        arguments = (*args, *[kwargs.get(*each) for each in self._defaults[len(args) :]])
        call = self._prepared(arguments, coverage, setting)
        planned = call.planned
        plan, device = planned.plan, planned.device
        trial = trials.trial_of(op, plan, planned.arguments, device)
        examiner = verify.Verifier(op, (op.name,)) if setting.verify else trial
        standing = examiner.standing(plan.bytes_moved) if examiner else Standing.PASSED
        may_go_unexamined = setting.verify or plan.corrects
        if examiner and standing == Standing.DUE:
            with _Bypass(OPS):
                results = self._run_examined(call, examiner, arguments, may_go_unexamined)
        else:
            _require_a_pass(standing, may_go_unexamined)
            results = call.run()
        self._path.count(op, Total.ACCELERATED)
        self._path.count(op, Total.BYTES, plan.bytes_moved)
        return self._completed(results, plan.left_to_aten, arguments)

    def _prepared(self, arguments: Sequence[Any], coverage: Coverage, setting: Setting) -> Call:
        """Return a call that is ready to run, or raise `Decline`."""
        call, interim = Call(self._entry, arguments), self._path.interim
        if interim:
            interim.keep_building()
        # Whether a result repeats, or is right at all, must not depend on a build or on a clock.
        if torch._C._get_deterministic_algorithms():
            reason = call.prepare(coverage, setting.force, setting.compile)
        elif interim:
            reason = interim.prepare(call, coverage, setting)
        else:
            must_repeat = coverage == Coverage.ALL and self._op.free_plans == EVERY_PLAN
            may_wait = setting.compile.in_background and not (setting.force or must_repeat)
            allowance = self._path.allowance if may_wait else None
            reason = call.prepare(coverage, setting.force, setting.compile, allowance)
        if reason and (interim or reason == SPENT) and self._op.reference:
            call = Call(self._entry, arguments)
            if not call.prepare(Coverage.CORRECTIONS, setting.force, Compile.WAIT):
                return call
        if reason:
            raise Decline(reason)
        return call

    def _completed(self, results: Any, left: Sequence[int], arguments: Sequence[Any]) -> Any:
        """Return the results, with those that the plan has left to ATen."""
        if not left:
            return results
        mask = [at in left for at in range(len(results))]
        native = self._pass_on((*arguments[:-1], mask), {})
        return tuple([native[at] if at in left else each for at, each in enumerate(results)])

    def _run_examined(
        self, call: Call, examiner: Examiner, arguments: Sequence[Any], may_go_unexamined: bool
    ) -> Any:
        """Run the call natively on copies of what it writes, then by our plan, and compare."""
        written, count = call.written, len(arguments) - self._entry.outs
        native = None
        try:
            originals = [each.clone() for each in written]
            if not call.planned.plan.corrects:
                copies = [each.clone() for each in written]
                twins = _replaced(arguments, written, copies)
                native = tree_leaves((self._call_by_schema(twins), copies))
            results = call.run()
        except torch.OutOfMemoryError:
            _require_a_pass(Standing.POSTPONED, may_go_unexamined)
            raise
        try:
            inputs = _replaced(arguments, written, originals)[:count]
            conclude = examiner.examine(inputs, tree_leaves((results, written)), native)
            _require_a_pass(conclude(), may_go_unexamined)
        except BaseException:
            for tensor, original in zip(written, originals, strict=True):
                tensor.copy_(original)
            raise
        return results

    def _call_by_schema(self, arguments: Sequence[Any]) -> Any:
        keywords = zip(
            self._defaults[self._positional :], arguments[self._positional :], strict=True
        )
        named = {name: value for (name, _), value in keywords}
        return self._call_native(tuple(arguments[: self._positional]), named)

    def _pass_on(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the call natively.

        A native kernel may call its op's plain form, or its delegate. That is the same call.
        """
        with _Bypass((self._op.name, self._op.delegate)):
            return self._call_native(args, kwargs)

    def _call_native(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        beneath = self._beneath
        try:
            return beneath.call_boxed(self._keys, *args, **kwargs)
        except RuntimeError as error:
            if beneath is self._atens or "SafeKernelFunction has been invalid" not in str(error):
                raise
        self._beneath = self._atens  # another library has removed its override
        return self._call_native(args, kwargs)


def _require_a_pass(standing: Standing, may_go_unexamined: bool) -> None:
    if standing == Standing.FAILED:
        raise Decline(trials.DIFFERS)
    if standing == Standing.POSTPONED and not may_go_unexamined:
        raise Decline(trials.UNTRIED)


def _replaced(
    arguments: Sequence[Any], tensors: Sequence[torch.Tensor], others: Sequence[torch.Tensor]
) -> Any:
    by_id = dict(zip(map(id, tensors), others, strict=True))
    return tree_map_only(torch.Tensor, lambda each: by_id.get(id(each), each), arguments)


def _topmost_kernel(overload: str) -> Any:
    return torch.library.get_kernel(f"aten::{overload}", _DISPATCH_KEY)


def _is_atens(kernel: Any) -> bool:
    return "ATen/Register" in repr(kernel)


def _has_a_lasting_way_down(overload: str) -> bool:
    """Return whether an override can always reach the native kernel.

    Python sees only the topmost kernel. Another library's may go, and leave us with none.
    """
    return overload in _ATENS_KERNELS or _is_atens(_topmost_kernel(overload))


def _atens_kernels() -> dict[str, Any]:
    kernels = {}
    for overload in [] if MISSING else all_overloads():
        with contextlib.suppress(RuntimeError):  # this torch has none for the device
            kernels[overload] = _topmost_kernel(overload)
    return {overload: kernel for overload, kernel in kernels.items() if _is_atens(kernel)}


_ATENS_KERNELS = _atens_kernels()  # at import, before other libraries have had their chance
