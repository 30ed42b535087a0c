"""What the Python path does with calls while the gate is being built.

A call through Python is slower than a native one, and each new shape takes a millisecond to plan.
So past the first seconds, Python looks at calls only to find out which kernels the gate will need,
and it stops once it has found no new one for a while.
"""

import time
from collections.abc import Callable

from ..core.plan import Coverage
from ..core.variant import Variant
from ..runtime import loader, patience
from ..runtime.executor import Call
from ..runtime.loader import Compile
from .setting import Setting

BUILDING = "the gate is being built in the background"

# It covers some thirty plans, or the thousand repeated calls between a forward and its backward.
MOST_FRUITLESS_SECONDS = 0.03


class Interim:
    def __init__(self, keep_building: Callable[[], None]) -> None:
        """Each call goes to `keep_building` first, since a forked child has a build to join."""
        self.keep_building = keep_building
        self.is_over = False  # so a call is native unless its bits must not depend on the build
        self._first_call: float | None = None
        self._wanted: set[Variant] = set()
        self._fruitless_seconds = 0.0  # those spent on calls since one wanted a new kernel

    def prepare(self, call: Call, coverage: Coverage, setting: Setting) -> str | None:
        """Return the reason to decline, as `Call.prepare` does."""
        if self.is_over:
            return BUILDING
        start = time.monotonic()
        self._first_call = self._first_call or start
        self.run_down_patience()
        if setting.compile == Compile.AUTO and patience.remains():
            return call.prepare(coverage, setting.force, Compile.AUTO)
        reason, known = call.prepare(coverage, setting.force, Compile.NEVER), len(self._wanted)
        if reason == loader.NOT_LOADED:
            call.ask_for_the_gates_kernels()
            self._wanted.update(call.planned.plan.variants)
            reason = BUILDING
        self._fruitless_seconds += time.monotonic() - start
        if len(self._wanted) > known:
            self._fruitless_seconds = 0
        self.is_over = self._fruitless_seconds > MOST_FRUITLESS_SECONDS
        return reason

    def run_down_patience(self) -> None:
        """Count all the time since the first call as a wait.

        The gate brings the calls of further ops, in the middle of the run. Were patience left for
        their kernels, the program would stall then.
        """
        if self._first_call:
            patience.spend_all_since(self._first_call)
