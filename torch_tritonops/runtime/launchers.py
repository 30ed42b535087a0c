"""The two ways to launch a kernel that is loaded."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

PythonLauncher = Callable[[int, Sequence[int]], None]
"""Takes the number of programs, and the arguments in order with pointers as addresses."""


class DriverLauncher(NamedTuple):
    """What `cuLaunchKernel` needs to know of a kernel."""

    function: int
    threads: int
    shared_bytes: int


Launcher = PythonLauncher | DriverLauncher
