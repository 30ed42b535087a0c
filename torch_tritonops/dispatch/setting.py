"""What the overrides obey."""

from typing import NamedTuple

from ..core.plan import Coverage
from ..families import OPS
from ..runtime.loader import Compile

_WITH_CORRECTIONS = frozenset(name for name, op in OPS.items() if op.reference)


class Setting(NamedTuple):
    """A setting says which ops are on, and how.

    The switch is a flag: removing an override can crash a call that is inside it.
    """

    ops: frozenset[str] = frozenset()
    force: bool = False
    compile: Compile = Compile.WAIT
    verify: bool = False
    admits_all: bool = False  # even a small call is planned the first time that it comes
    reorders: bool = False  # an op of the default mode may sum in an order of its own
    fuses: bool = False
    left_to_max: frozenset[str] = frozenset()  # the ops that are off only because of the mode

    @property
    def corrected(self) -> frozenset[str]:
        """Return the ops that are off, and yet are taken where ATen is wrong."""
        return self.left_to_max & _WITH_CORRECTIONS

    def coverage_of(self, op: str) -> Coverage:
        if op not in self.ops:
            return Coverage.CORRECTIONS if op in self.corrected else Coverage.NONE
        return Coverage.ALL if self.reorders or OPS[op].mode == "max" else Coverage.SAME_BITS


current = Setting()
"""What the open blocks and `install()` ask for now. The gate alone keeps a copy."""
