"""Warnings that are given once in a process, whatever the filters say."""

import warnings

_given: set[str] = set()


def warn_once(topic: str, message: str, stacklevel: int = 1) -> None:
    """Warn at most once of each topic. `stacklevel` counts from the caller."""
    if topic not in _given:
        _given.add(topic)
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
