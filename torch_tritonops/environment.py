"""Environment variables that switch something on or off."""

import os

_ON, _OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")


def flag(variable: str, default: bool) -> bool:
    """Raises `ValueError` for a value that is neither."""
    text = os.environ.get(variable, "").strip()
    if text and text.lower() not in _ON + _OFF:
        raise ValueError(f"{variable} must be one of {', '.join(_ON + _OFF)}, got {text!r}")
    return text.lower() in _ON if text else default
