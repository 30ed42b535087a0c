"""Keeps the gate in a cache that mends itself.

A binary is named after its own digest, so one that is damaged or half written is never loaded.
These functions raise `OSError` or `ImportError` where there can be no gate.
"""

import contextlib
import functools
import importlib.util
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from types import ModuleType
from typing import TextIO

import torch

from ... import files
from ...families import all_overloads
from ...locks import no_fork
from . import builder, compilation

_MOST_BUILDERS = 3  # in turn, if each is killed
_SECONDS_BETWEEN_LOOKS = 0.05

_log = logging.getLogger("torch_tritonops")


class Build:
    """This is the gate's build.

    Of the processes that come here together, one starts it and all wait.
    """

    def __init__(self, in_background: bool) -> None:
        self._folder, self._builders, self._start = cache_folder(), 0, time.monotonic()
        self._order = compilation.order_for(all_overloads(), in_background)
        self._look()  # now, since the program may be about to end

    def result(self) -> Path:
        """Wait for the build to end, and return a binary for `load_built`."""
        while not (binary := self._look()):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        _log.debug("built the gate in %.1f s", time.monotonic() - self._start)
        return binary

    def _look(self) -> Path | None:
        """Return the binary if it is there. Start a builder if neither it nor the binary is."""
        import fcntl  # Windows has none

        files.create_private(self._folder)
        files.require_private(self._folder.parent, self._folder)
        # The lock goes with the open file, so a builder inherits it, as a forked child would.
        with no_fork, open(self._folder / "lock", "a+", errors="replace") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            if binary := _intact_binary(self._folder):
                return binary
            lock.seek(0)
            failure = lock.read().strip() if self._builders else ""
            if failure or self._builders == _MOST_BUILDERS:
                raise OSError(failure or "its builder was killed")
            self._start_builder(lock)
        return None

    def _start_builder(self, lock: TextIO) -> None:
        """Start the builder through a shell.

        The shell ends at once, so the builder is no child that the program could wait for.
        """
        self._builders += 1
        lock.truncate(0)
        script = compilation.SOURCES / "builder.py"
        command = sys.executable, "-S", script, json.dumps(self._order)
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=lock,
            cwd=self._folder,
        )


def find_gate() -> ModuleType | None:
    """Return the gate's module, or None if it has yet to be built."""
    if cached := _intact_binary(cache_folder()):
        try:
            return _import(cached)
        except ImportError as error:
            if _mark_of(cached, error).exists():
                raise
            cached.unlink(missing_ok=True)  # built on a machine with another C++ runtime
    return None


def load_built(binary: Path) -> ModuleType:
    try:
        return _import(binary)
    except ImportError as error:
        _mark_of(binary, error).touch()
        raise


def cache_folder() -> Path:
    sources = [path.read_bytes() for path in sorted(compilation.SOURCES.glob("*.[ch]pp"))]
    flags = compilation.FLAGS, compilation.LINKER_FLAGS, all_overloads()
    # Machines that share a home folder may differ in their C library.
    inputs = sources, flags, torch.version.git_version, platform.libc_ver()
    python = sysconfig.get_config_var("SOABI")
    name = f"gate-torch{torch.__version__}-{python}-{files.digest(repr(inputs).encode())}"
    return files.cache_root() / name


@functools.cache
def _import(binary: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("tritonops_gate", binary)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _mark_of(binary: Path, error: ImportError) -> Path:
    """Return the file which records that this compiler's own work fails in this way, so that a new
    build would too.
    """
    command = compilation.compiler()
    program = shutil.which(command[0])
    cause = command, program and os.stat(program).st_mtime_ns, str(error)
    return binary.with_name(f"does-not-load-{files.digest(repr(cause).encode())}")


def _intact_binary(folder: Path) -> Path | None:
    """Return the folder's binary, if it is undamaged.

    A digest shows damage but not forgery, so no other user may be able to write here.
    """
    files.require_private(*filter(Path.exists, [folder.parent, folder]))
    for path in folder.glob("*.so"):
        # Another process may be clearing away what it found damaged.
        with contextlib.suppress(OSError):
            files.require_private(path)
            if builder.name_of(path.read_bytes()) == path.name:
                return path
    return None
