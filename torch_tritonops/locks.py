"""Locks for a process that forks, as one with a DataLoader does."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """A child finds it free, though the thread that held it in the parent is gone."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
