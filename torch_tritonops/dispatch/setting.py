"""What the overrides obey."""

from typing import NamedTuple


class Setting(NamedTuple):
    """The switch is a flag: removing an override can crash a call that is inside it."""

    ops: frozenset[str] = frozenset()
    force: bool = False
    compile: bool = True
    verify: bool = False
