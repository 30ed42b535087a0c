"""From a call's description to its plan. Either executor asks here, on a miss in its cache."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..core.integers import gcd
from ..core.operand import VECTOR_BYTES, Operand
from ..core.plan import OTHER_OUT, Decline, Plan, PlanBuilder, Policy, Scalar
from ..core.record import Function, Op
from ..errors import InvalidProblemError, UnsupportedError
from ..warn import warn_once
from . import backend

PLAN_CACHE_SIZE = 8192

# No key can hold these reasons to decline, so an executor looks for them on every call.
OVERLAP = "out overlaps an input"
UNFIT_SCALAR = "the scalar does not fit the dtype"
MISCOUNTED = "the mask does not choose as many elements as there are values"

OTHER_DEVICE = "the tensors are on different devices"
OPAQUE = "an argument is of a kind that no plan can depend on"
PLANNING_FAILED = "planning failed"

# Many of ATen's kernels refuse a tensor with more dims, and on a GPU most refuse one with more
# than 25 that do not coalesce. So such calls are left to them, which also bounds a planner's time.
_MOST_DIMS, _MOST_LOOPS = 64, 25

# A fault may pass, so the next call is planned again. After so many, a function's are remembered.
_MOST_FAULTS = 8
_faults: Counter[Function] = Counter()

_log = logging.getLogger("torch_tritonops")


@dataclass(frozen=True, eq=False)
class Entry:
    """This is one way to reach a planner: an overload of an op, or a function that is called by
    name.
    """

    function: Function
    outs: int = 0  # so many of the last arguments are to hold the results
    in_place: bool = False  # or the first argument is
    scalars: tuple[int, ...] = ()  # the places of the arguments that are read from each call
    dtypes: tuple[int, ...] = ()  # and of those that are dtypes, which C++ has as numbers


class Description:
    """These are a call's tensors and scalars, which an executor declares as it reads a key."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.devices: list[torch.device] = []
        self.is_lazy, self._scalars = False, 0

    def tensor(
        self,
        sizes: Sequence[int],
        strides: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        misalignment: int,  # its address, modulo the widest access
        lazy: bool,  # its memory does not hold its values: it is negated, conjugated or absent
    ) -> Operand:
        alignment = gcd(misalignment, VECTOR_BYTES)
        self.operands.append(Operand(tuple(sizes), strides, dtype, len(self.operands), alignment))
        self.devices.append(device)
        self.is_lazy |= lazy and 0 not in sizes
        return self.operands[-1]

    def scalar(self, kind: type, dtype: torch.dtype | None = None) -> Scalar:
        self._scalars += 1
        return Scalar(self._scalars - 1, kind, dtype)


def plan_call(
    entry: Entry, call: Description, arguments: Sequence[Any], policy: Policy
) -> Plan | str:
    """Return the plan, or a reason to decline that holds for every call with this key.

    Raises `Decline` for a reason that may pass, which an executor must therefore not cache.
    """
    function, inputs = entry.function, len(arguments) - entry.outs
    try:
        on_host = _check_tensors(entry, call)
        facts = backend.describe(call.devices[0]), policy
        builder = PlanBuilder(call.operands, *facts, arguments[inputs:], entry.in_place, on_host)
        plan = builder.build(function.lower(builder, *arguments[:inputs]))
    except (Decline, InvalidProblemError, UnsupportedError) as decline:
        _log.debug("declined %s%s: %s", function.name, arguments, decline)
        return str(decline)
    except MemoryError:
        raise Decline(PLANNING_FAILED) from None
    except Exception as error:  # a fault of ours must not stop a program that PyTorch can run
        _log.debug("could not plan %s%s", function.name, arguments, exc_info=True)
        _faults[function] += 1
        warn_once(
            "planning",
            f"torch_tritonops failed to plan {function.name}{arguments}, so such calls run "
            f"natively. This is a bug. {type(error).__name__}: {error}",
        )
        if _faults[function] <= _MOST_FAULTS:
            raise Decline(PLANNING_FAILED) from None
        return PLANNING_FAILED
    _log.debug("new plan for %s%s", function.name, arguments)
    return plan


def _check_tensors(entry: Entry, call: Description) -> list[int]:
    """Check a call's tensors, and return the slots that are on the host where the first is not."""
    if not call.operands:
        raise Decline("there is no tensor")
    dtype, device = call.operands[0].dtype, call.devices[0]
    if entry.outs and set(call.devices[-entry.outs :]) != {device}:
        raise Decline(OTHER_OUT)
    op = entry.function
    if isinstance(op, Op) and not op.is_elementwise and dtype not in op.dtypes:
        raise Decline(f"{dtype} is not supported")
    if isinstance(op, Op) and any(map(_has_too_many_dims, call.operands)):
        raise Decline("a tensor has too many dims")
    elsewhere = [slot for slot, each in enumerate(call.devices) if each != device]
    may_upload = isinstance(op, Op) and op.takes_host_tensors
    if not all(may_upload and call.devices[slot].type == "cpu" for slot in elsewhere):
        raise Decline(OTHER_DEVICE)
    if call.is_lazy:
        raise Decline("a tensor's values are not in its memory")
    return elsewhere


def _has_too_many_dims(tensor: Operand) -> bool:
    rank = len(tensor.sizes)
    return rank > _MOST_LOOPS and (rank > _MOST_DIMS or rank - tensor.sizes.count(1) > _MOST_LOOPS)
