"""What `run` was asked for, in types that pass through the environment."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Options:
    include: list[str] | None = None
    exclude: list[str] | None = None
    mode: str = "default"
    force: bool = False
    compile: str = "background"
    verify: bool = False
    report: bool = False
    profile: bool = False
    # Paths are absolute, since the program may change its folder.
    report_file: str | None = None
    record: str | None = None
    ledger: str | None = None

    @property
    def has_summary(self) -> bool:
        return self.verify or self.report or self.profile or bool(self.report_file)

    def of_the_switch(self) -> dict[str, Any]:
        # Until the gate is built no call asks for its kernel, and none is accelerated.
        compile = "wait" if self.record or self.profile else self.compile
        names = {"include": self.include, "exclude": self.exclude}
        return {**names, "mode": self.mode, "force": self.force, "compile": compile}
