"""Overrides written in Python: the gate's work, for a machine that cannot build the gate."""

from .overrides import PythonPath

__all__ = ["PythonPath"]
