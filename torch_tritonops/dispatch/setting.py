"""What the overrides obey."""

from typing import NamedTuple

from ..runtime.loader import Compile


class Setting(NamedTuple):
    """The switch is a flag: removing an override can crash a call that is inside it."""

    ops: frozenset[str] = frozenset()
    force: bool = False
    compile: Compile = Compile.WAIT
    verify: bool = False
    admits_all: bool = False  # even a small call is planned the first time that it comes
