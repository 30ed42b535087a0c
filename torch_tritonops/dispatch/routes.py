"""The choice between the native gate and the Python path, which is made once."""

import os
from typing import Protocol

from ..locks import fork_safe_lock
from ..warn import warn_once
from .gate import Gate
from .python_path import PythonPath
from .setting import Setting

Tally = dict[tuple[str, str | None], int]
"""Calls by op and by reason to decline; None for those that were accelerated."""


class Route(Protocol):
    """What stands in the dispatcher for each op, with its plan cache and its counts."""

    description: str

    def register(self, names: frozenset[str]) -> frozenset[str]:
        """Returns those of the ops that it can stand in for. It is cheap to call again."""

    def unregister_all(self) -> None:
        """Give benchmarks PyTorch as it was. It is not safe while another thread runs ops."""

    def obey(self, setting: Setting) -> None: ...

    def tally(self) -> Tally: ...

    def cached_plans(self) -> int: ...

    def forget_plans(self) -> None: ...


_lock = fork_safe_lock()

chosen: Route | None = None
"""None until an op is first enabled."""


def choose() -> Route:
    global chosen
    with _lock:
        if chosen is None and os.environ.get("TORCH_TRITONOPS_GATE") == "0":
            chosen = PythonPath("TORCH_TRITONOPS_GATE is 0")
        if chosen is None:
            try:
                chosen = Gate()
            except (OSError, ImportError) as error:
                chosen = PythonPath(str(error))
                warn_once(
                    "gate",
                    "torch_tritonops could not build or load its native gate, so calls pass "
                    "through Python, with the same results but some microseconds slower, and "
                    "copy_ stays native. "
                    f"TORCH_TRITONOPS_GATE=0 silences this. {error}",
                )
        return chosen
