"""What the Python path does with calls while the gate is being built.

A call through Python is slower than a native one, and each new shape takes a millisecond to plan.
So past the first seconds, Python gets only a small share of the time, which it spends on finding
out which kernels the gate will need.
"""

import time
from collections.abc import Callable

from ..core.plan import Coverage
from ..runtime import loader, patience
from ..runtime.allowance import Allowance
from ..runtime.executor import Call
from ..runtime.loader import Compile
from .setting import Setting

BUILDING = "the gate is being built in the background"


class Interim:
    def __init__(self, keep_building: Callable[[], None]) -> None:
        """Each call goes to `keep_building` first, since a forked child has a build to join."""
        self.keep_building = keep_building
        self._allowance = Allowance()

    def prepare(self, call: Call, coverage: Coverage, setting: Setting) -> str | None:
        """Return the reason to decline, as `Call.prepare` does."""
        start, has_time = time.monotonic(), self._allowance.remains()
        self.run_down_patience()
        if setting.compile == Compile.AUTO and patience.remains():
            return call.prepare(coverage, setting.force, Compile.AUTO)
        if not has_time:
            return BUILDING
        reason = call.prepare(coverage, setting.force, Compile.NEVER)
        if reason == loader.NOT_LOADED:
            call.ask_for_the_gates_kernels()
            reason = BUILDING
        self._allowance.spend_since(start)
        return reason

    def run_down_patience(self) -> None:
        """Count all the time since the first call as a wait.

        The gate brings the calls of further ops, in the middle of the run. Were patience left for
        their kernels, the program would stall then.
        """
        if self._allowance.start:
            patience.spend_all_since(self._allowance.start)
