"""What a job was asked for, and how that passes through the environment to its processes."""

import dataclasses
import json
import os
from typing import Any

from .. import environment

_SWITCH = "TORCH_TRITONOPS"
_REST = "_TORCH_TRITONOPS_RUN"  # as JSON, the options that no word of the switch can hold

# Each word of the switch sets one option.
_WORDS: dict[str, tuple[str, Any]] = {
    "max": ("mode", "max"),
    "fuse": ("fuse", True),
    "report": ("report", True),
    "verify": ("verify", True),
    "wait": ("compile", "wait"),
}


@dataclasses.dataclass(frozen=True)
class Options:
    include: list[str] | None = None
    exclude: list[str] | None = None
    mode: str = "default"
    fuse: bool = False
    force: bool = False
    compile: str = "background"
    verify: bool = False
    report: bool = False
    profile: bool = False
    # Paths are absolute, since the program may change its folder.
    report_file: str | None = None
    record: str | None = None
    ledger: str | None = None  # a job has one once some process leads it

    @property
    def has_summary(self) -> bool:
        return self.verify or self.report or self.profile or bool(self.report_file)

    def of_the_switch(self) -> dict[str, Any]:
        # Until the gate is built, most calls are neither accelerated nor ask for their kernels.
        compile = "wait" if self.record or self.profile else self.compile
        names = {"include": self.include, "exclude": self.exclude}
        flags = {"fuse": self.fuse, "force": self.force}
        return {**names, **flags, "mode": self.mode, "compile": compile}

    def export(self) -> None:
        """Leave these options in the environment, for the processes that this one starts."""
        rest = dataclasses.asdict(self)
        words = [word for word, (name, value) in _WORDS.items() if rest[name] == value]
        for word in words:
            del rest[_WORDS[word][0]]
        os.environ.update({_SWITCH: ",".join(words) or "1", _REST: json.dumps(rest)})


def options_of_the_switch() -> dict[str, Any] | None:
    """Return the options that TORCH_TRITONOPS names, or None if it is off. Raises `ValueError`."""
    words = environment.words(_SWITCH, _WORDS)
    return None if words is None else dict(map(_WORDS.__getitem__, words))


def inherited_options() -> Options | None:
    """Return the options of the job that the environment describes. Raises `ValueError`."""
    named = options_of_the_switch()
    return None if named is None else Options(**json.loads(os.environ.get(_REST, "{}")) | named)
