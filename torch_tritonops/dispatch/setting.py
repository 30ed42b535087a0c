"""What the overrides obey."""

from typing import NamedTuple

from ..core.plan import Coverage
from ..families import OPS
from ..runtime.loader import Compile


class Setting(NamedTuple):
    """The switch is a flag: removing an override can crash a call that is inside it."""

    ops: frozenset[str] = frozenset()
    force: bool = False
    compile: Compile = Compile.WAIT
    verify: bool = False
    admits_all: bool = False  # even a small call is planned the first time that it comes
    reorders: bool = False  # an op of the default mode may sum in an order of its own
    corrected: frozenset[str] = frozenset()  # other ops, which are taken only where ATen is wrong

    def coverage_of(self, op: str) -> Coverage:
        if op not in self.ops:
            return Coverage.CORRECTIONS if op in self.corrected else Coverage.NONE
        return Coverage.ALL if self.reorders or OPS[op].mode == "max" else Coverage.SAME_BITS
