"""Environment variables that switch something on or off."""

import os
from collections.abc import Collection

_ON, _OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")


def flag(variable: str, default: bool) -> bool:
    """Return whether a variable is on. Raises `ValueError` for a value that is neither."""
    text = os.environ.get(variable, "").strip()
    if text and text.lower() not in _ON + _OFF:
        raise ValueError(f"{variable} must be one of {', '.join(_ON + _OFF)}, got {text!r}")
    return text.lower() in _ON if text else default


def words(variable: str, known: Collection[str]) -> set[str] | None:
    """Return the words of a variable that any of them switches on, or None if it is off.

    Raises `ValueError` for any other word.
    """
    text = os.environ.get(variable, "")
    given = set(text.lower().replace(",", " ").split())
    if given.issubset(_OFF):
        return None
    if not given.issubset({*_ON, *known}):
        expected = f"0, or any of 1, {', '.join(known)} separated by commas"
        raise ValueError(f"{variable} must be {expected}, got {text!r}")
    return given.intersection(known)
