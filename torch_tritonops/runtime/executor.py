"""Runs calls by their plans, on a machine without the gate. The gate does the same in C++."""

import contextlib
import functools
import math
import operator
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..core.flags import allows_tf32
from ..core.operand import VECTOR_BYTES
from ..core.plan import (
    BULK_ROWS,
    ZERO,
    Adjustment,
    Conversions,
    Coverage,
    Decline,
    Expect,
    Fill,
    Launch,
    Plan,
    Policy,
    Resize,
    Sort,
    Step,
    Upload,
)
from ..core.record import Function, Op
from ..core.variant import Signature
from ..internals import MISSING
from . import backend, loader
from .allowance import SPENT, Allowance
from .loader import Compile
from .planning import (
    MISCOUNTED,
    OPAQUE,
    OVERLAP,
    PLAN_CACHE_SIZE,
    UNFIT_SCALAR,
    Description,
    Entry,
    plan_call,
)


class _LoadedLaunch(NamedTuple):
    launcher: Any
    programs: int
    values: list[int]  # in the kernel's order
    signature: Signature


_LoadedStep = _LoadedLaunch | Step


@dataclass
class Planned:
    """This is a plan, with the arguments that its planner saw and the steps that are loaded."""

    plan: Plan
    arguments: Sequence[Any]
    device: torch.device
    steps: list[_LoadedStep] | None = None


class Call:
    """This is one call in Python: `prepare` finds its plan, and then `run` runs it."""

    def __init__(self, entry: Entry, arguments: Sequence[Any]) -> None:
        self._entry, self._arguments = entry, arguments
        self._tensors: list[torch.Tensor] = []
        self._addresses: list[int] = []
        self._scalars: list[complex] = []
        self._words: list[int] = []

    def prepare(
        self, coverage: Coverage, force: bool, compile: Compile, allowance: Allowance | None = None
    ) -> str | None:
        """Return the reason to decline, if there is one. A new plan draws on any `allowance`."""
        try:
            scalars, numbered = self._entry.scalars, enumerate(self._arguments)
            keys = [self._key(each, at in scalars) for at, each in numbered]
            deterministic = torch._C._get_deterministic_algorithms()
            warns_only = deterministic and torch.is_deterministic_algorithms_warn_only_enabled()
            policy = coverage, force, deterministic, warns_only, *_cudnn_flags(self._entry.function)
            found = look_up(self._entry, policy, *keys).answer(allowance)
            if isinstance(found, str):
                return found
            self._found, plan = found, found.plan
            for number, conversions in plan.scalars:
                value = 0 if number == ZERO.number else self._scalars[number]
                self._words += _words_of(value, repr(value), conversions)
            if found.steps is None:
                must_wait = compile.in_background and (deterministic or plan.corrects)
                found.steps = _load_steps(found, Compile.WAIT if must_wait else compile)
        except Decline as decline:
            return str(decline)
        return OVERLAP if plan.written and self._overlaps(plan) else None

    def ask_for_the_gates_kernels(self) -> None:
        """Have the workers compile the plan's kernels, in the form in which the gate loads them."""
        plan, device = self._found.plan, self._found.device
        for variant in plan.variants:
            with contextlib.suppress(Decline):
                loader.load(variant, device, Compile.BACKGROUND, True, plan.bytes_moved)

    @property
    def planned(self) -> Planned:
        return self._found

    @property
    def written(self) -> list[torch.Tensor]:
        return [self._tensors[slot] for slot in self._found.plan.written]

    def run(self) -> Any:
        """Return the result, or a tuple of several. An `Expect` may still raise `Decline`."""
        found, tensors, addresses = self._found, self._tensors, self._addresses
        for like in found.plan.allocations:
            tensors.append(backend.allocate(like, found.device))
            addresses.append(tensors[-1].data_ptr())
        for step in found.steps or ():
            if isinstance(step, _LoadedLaunch):
                (_, pointers, scalars, _), values = step.signature, step.values.copy()
                for at in pointers:
                    values[at] = addresses[values[at]]
                for at in scalars:
                    values[at] = self._words[values[at]]
                step.launcher(step.programs, values)
            else:
                self._take(step)
        results = [None if slot is None else tensors[slot] for slot in found.plan.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _take(self, step: Step) -> None:
        tensors = self._tensors
        match step:
            case Sort(keys, ordered, order):
                torch.sort(tensors[keys], stable=True, out=(tensors[ordered], tensors[order]))
            case Fill(slot, value):
                tensors[slot].fill_(value)
            case Upload(source, target):
                tensors[target].copy_(tensors[source])
            case Resize(count, slot, dim):
                sizes = list(tensors[slot].shape)
                sizes[dim] = int(tensors[count])
                tensors[slot] = tensors[slot].new_empty(sizes)
                self._addresses[slot] = tensors[slot].data_ptr()
            case Expect(count, slot, dim) if int(tensors[count]) != tensors[slot].shape[dim]:
                raise Decline(MISCOUNTED)

    def _key(self, argument: Any, by_kind: bool = False) -> Any:
        """Return an argument's part of the key.

        An int, a string or None is its own key. Any other starts with its kind.
        """
        kind = type(argument)
        if by_kind and kind in (bool, int, float, complex):
            self._scalars.append(argument)
            return "scalar", kind
        if kind is int or kind is str or argument is None:
            return argument
        if isinstance(argument, (list, tuple)):
            return "list", *[each if type(each) is int else self._key(each) for each in argument]
        if kind in (bool, float, complex, torch.dtype):
            return "constant", argument, repr(argument)  # 1 == 1.0 == True, and 0.0 == -0.0
        if not isinstance(argument, torch.Tensor):
            raise Decline(OPAQUE)
        is_plain = not torch._C._dispatch_keys(argument).raw_repr() & ~_plain_keys()
        address = address_of(argument) if is_plain else 0
        self._tensors.append(argument)
        self._addresses.append(address)
        sizes, strides = (argument.shape, argument.stride()) if is_plain else ((), ())
        placed = argument.dtype, argument.device, address % VECTOR_BYTES, not address
        return "tensor", sizes, strides, *placed

    def _overlaps(self, plan: Plan) -> bool:
        for tensor in self.written:
            tensor.data_ptr()  # which gives a copy-on-write tensor memory of its own
        self._addresses = list(map(address_of, self._tensors))
        reaches = [(at, at + span) for at, span in zip(self._addresses, plan.spans, strict=True)]
        return any(
            max(start, reaches[written][0]) < min(end, reaches[written][1])
            for written in plan.written
            for slot, (start, end) in enumerate(reaches)
            if slot != written and not (slot in plan.aliases and start == reaches[written][0])
        )


def _cudnn_flags(function: Function) -> tuple[bool, ...]:
    if not (isinstance(function, Op) and function.follows_cudnn):
        return ()
    return torch._C._get_cudnn_enabled(), allows_tf32()


def _load_steps(found: Planned, compile: Compile) -> list[_LoadedStep]:
    """Load all of a plan's steps or raise `Decline`, so that no plan runs in part.

    It asks for every kernel.
    """
    steps: list[_LoadedStep] = []
    refusals = []
    for step in found.plan.steps:
        if not isinstance(step, Launch):
            steps.append(step)
            continue
        try:
            launcher = loader.load(
                step.variant, found.device, compile, False, found.plan.bytes_moved
            )
        except Decline as refusal:
            refusals.append(refusal)
        else:
            signature = step.variant.signature
            values = [step.values[at] for at in signature.entries]
            steps.append(_LoadedLaunch(launcher, step.programs, values, signature))
    if refusals:
        raise refusals[-1]
    return steps


@functools.cache
def _plain_keys() -> int:
    """Return the dispatch keys of a tensor that is just its strides and its memory."""
    keys = [
        torch.DispatchKeySet(getattr(torch.DispatchKey, key.format(device)))
        for key in ("{}", "Autograd{}", "Autocast{}", "ADInplaceOrView")
        for device in ("CPU", "CUDA")
    ]
    return int(functools.reduce(operator.or_, keys).raw_repr())


def address_of(tensor: torch.Tensor) -> int:
    """Return a tensor's address, or 0 if it has no memory.

    Unlike `data_ptr`, this does not make a copy-on-write tensor copy.
    """
    if MISSING:
        return tensor.data_ptr()
    base: int = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return base and base + int(tensor.storage_offset()) * tensor.itemsize


class _Question:
    """This is a call's key, with its answer once that has been planned."""

    def __init__(self, *key: Any) -> None:
        self._key = key
        self._answer: Planned | str | None = None

    def answer(self, allowance: Allowance | None) -> Planned | str:
        if self._answer is None:
            if allowance and not allowance.remains():
                return SPENT
            start = time.monotonic()
            self._answer = _plan(*self._key)
            if allowance:
                allowance.spend_since(start)
        return self._answer


look_up = functools.lru_cache(PLAN_CACHE_SIZE)(_Question)


def _plan(entry: Entry, policy: tuple[Any, ...], *keys: Any) -> Planned | str:
    """Return a key's plan, or the reason for its decline.

    The planner is shown the key and not the call, so it cannot depend on what that omits.
    """
    call = Description()

    def read(key: Any) -> Any:
        if type(key) is not tuple:
            return key
        kind, *fields = key
        if kind == "list":
            return tuple(map(read, fields))
        if kind == "tensor":
            return call.tensor(*fields)
        return call.scalar(fields[0]) if kind == "scalar" else fields[0]

    arguments = tuple(map(read, keys))
    plan = plan_call(entry, call, arguments, Policy(*policy))
    return plan if isinstance(plan, str) else Planned(plan, arguments, call.devices[0])


@functools.lru_cache(256)
def _words_of(value: Any, spelling: str, conversions: Conversions) -> tuple[int, int]:
    """Return the two words that hold a converted scalar.

    `spelling` keeps 0.0 and -0.0 apart in the cache.
    """
    for step in conversions:
        if step is Adjustment.DECLINE_NAN and value != value:
            raise Decline(UNFIT_SCALAR)
        if step is Adjustment.DECLINE_ONE and value == 1:
            raise Decline(BULK_ROWS)
        if step is Adjustment.INVERT:
            value = 1 / value if value else math.copysign(math.inf, value)
        if isinstance(step, Adjustment):
            value = -value if step is Adjustment.NEGATE else value
            continue
        try:
            elements = torch.full((VECTOR_BYTES,), value, dtype=step, device="cpu")
        except (RuntimeError, TypeError, OverflowError):
            raise Decline(UNFIT_SCALAR) from None
        value = elements[0].item()
    return struct.unpack("2q", bytes(elements.view(torch.uint8)[:VECTOR_BYTES].tolist()))
