"""Locks and state for a process that forks, as one with a DataLoader does."""

import os
import threading
from collections.abc import Callable


def after_fork(reset: Callable[[], None]) -> None:
    """Have each child call `reset`: it has none of its parent's other threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def fork_safe_lock() -> "threading.RLock":
    """Return a lock that a child finds free, though the parent's thread that held it is gone."""
    lock = threading.RLock()
    after_fork(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


no_fork = threading.Lock()
"""Held while a file is open that a forked child must not keep open."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )
