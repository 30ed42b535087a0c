"""From a call's description to its plan. Both routes ask here, on a miss in their caches."""

import logging
from collections.abc import Sequence
from typing import Any

from ..layout import VECTOR_BYTES
from ..ops.record import Op, Operand
from ..plans.plan import Decline, Destination, Plan, Request
from ..runtime import INTERPRETED, backend
from ..warn import warn_once

PLAN_CACHE_SIZE = 8192

OVERLAP = "out overlaps an input"
"""The one reason to decline that no key can hold, and so the routes look for it on every call."""

OTHER_DEVICE = "the tensors are on different devices"
RARE = "the call is small, and too rare to repay planning"

_log = logging.getLogger("torch_tritonops")


def plan_call(
    op: Op,
    force: bool,
    deterministic: bool,
    arguments: Sequence[Any],
    operands: Sequence[Operand],
    out: Operand | None,
) -> Plan | str:
    """The plan, or the reason to decline. `operands` has every tensor of the call.

    `out` is the one among them that holds the result: the last, or in place the first.
    """
    try:
        _check_operands(op, operands, out)
        alignment = VECTOR_BYTES if out is None else out.layout.alignment
        destination, device = _destination(operands, out), operands[0].device
        facts = deterministic, destination, backend.has_vector_atomics(device)
        plan = op.lower(Request(force, INTERPRETED, alignment, *facts), *arguments)
        # A launch checks its own sizes. An empty output has none, and its other dims may be huge.
        if not plan.launches and max(plan.sizes + plan.strides, default=0) >= 2**63:
            raise Decline("the sizes are too large")
        if out is not None and destination is Destination.OUT:
            _check_out(out, plan)
    except Decline as decline:
        _log.debug("declined %s%s: %s", op.name, arguments, decline)
        return str(decline)
    except Exception as error:  # a fault of ours must not stop a program that PyTorch can run
        _log.debug("could not plan %s%s", op.name, arguments, exc_info=True)
        warn_once(
            "planning",
            f"torch_tritonops failed to plan {op.name}{arguments}, so such calls run natively. "
            f"This is a bug. {type(error).__name__}: {error}",
        )
        return "planning failed"
    _log.debug("new plan for %s%s", op.name, arguments)
    return plan


def _destination(operands: Sequence[Operand], out: Operand | None) -> Destination:
    if out is None:
        return Destination.NEW
    return Destination.SELF if out is operands[0] else Destination.OUT


def _check_operands(op: Op, operands: Sequence[Operand], out: Operand | None) -> None:
    _, dtype, device, _ = operands[0]
    if out is not None and (out.dtype != dtype or out.device != device):
        raise Decline("out has another dtype or device")
    if dtype not in op.dtypes:
        raise Decline(f"{dtype} is not supported")
    for operand in operands:
        if operand.device != device:
            raise Decline(OTHER_DEVICE)
        if operand.lazy and 0 not in operand.layout.sizes:
            raise Decline("a tensor's values are not in its memory")
    backend.check_device(device)


def _check_out(out: Operand, plan: Plan) -> None:
    if out.layout.sizes != plan.sizes:
        raise Decline("out has to be resized")
    if not out.layout.is_contiguous:
        raise Decline("out is not contiguous")
