"""A verified run, in which every accelerated call is compared with the native kernel's."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ..core.record import Op
from ..locks import fork_safe_lock
from .difference import find_difference
from .examiner import Standing, Values, is_capturing
from .tally import Tally, Total
from .untraced import untraced

wanted = False
"""Whether the blocks and installs that come from now on run each accelerated call twice."""

mismatches: list[str] = []
"""Kept as well as raised, since a program may catch the exception."""

listeners: list[Callable[[], None]] = []
"""Each is called at a mismatch, and when an op is first compared."""

_compared: Counter[str] = Counter()
_lock = fork_safe_lock()


class MismatchError(RuntimeError):
    pass


def tally() -> Tally:
    with _lock:
        return {(op, Total.VERIFIED): calls for op, calls in _compared.items()}


class Verifier(NamedTuple):
    """This is the `Examiner` of one op's calls in a verified run. It raises at one that differs."""

    op: Op
    names: tuple[str, ...]  # of the ops that a comparison counts for, of which a chain has several

    def standing(self, bytes_moved: int) -> Standing:
        return Standing.POSTPONED if is_capturing() else Standing.DUE

    def examine(
        self, inputs: Values, ours: Values, native: Values | None
    ) -> Callable[[], Standing]:
        difference = untraced(find_difference, self.op, inputs, ours, native)
        return functools.partial(untraced, self._conclude, difference)

    def _conclude(self, difference: str | None) -> Standing:
        with _lock:
            is_news = difference or not all(map(_compared.__getitem__, self.names))
            _compared.update(self.names)
        if difference:
            mismatches.append(difference)
        for listener in listeners if is_news else ():
            listener()
        if difference:
            raise MismatchError(difference)
        return Standing.PASSED
