"""Programmatic dependent launch: a plan's next kernel starts while this one ends.

A kernel whose `Launch` overlaps must wait before it writes anything, or reads what its plan has
written. Only a kernel that another of its plan follows releases it, so other ops see no change.
"""

from typing import Any, NamedTuple

from .language import tl, triton

OLDEST_CAPABILITY = 90


class Overlap(NamedTuple):
    is_possible: bool
    has_next: Any


@triton.jit
def wait_for_previous(overlap: Overlap) -> tl.tensor:
    """Wait, and return a 0 on which a load in inline assembly must depend, to stay behind this."""
    zero = tl.full((), 0, tl.int32)
    if overlap.is_possible:
        WAIT: tl.constexpr = "griddepcontrol.wait; mov.u32 $0, 0;"
        zero = tl.inline_asm_elementwise(WAIT, "=r", [], tl.int32, False, 1)
    return zero


@triton.jit
def release_next(overlap: Overlap) -> None:
    if overlap.is_possible:
        release: tl.constexpr = (
            "{ .reg .pred p; setp.ne.b32 p, $1, 0; @p griddepcontrol.launch_dependents; } // $0"
        )
        tl.inline_asm_elementwise(
            release, "=r,r", [overlap.has_next.to(tl.int32)], tl.int32, False, 1
        )
