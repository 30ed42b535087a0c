"""Keeps the gate in a cache that mends itself.

A binary is named after its own digest, so one that is damaged or half written is never loaded.
These functions raise `OSError` or `ImportError` where there can be no gate.
"""

import contextlib
import functools
import importlib.util
import os
import platform
import shutil
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

from ... import files
from ...families import all_overloads
from . import compilation


def find_gate() -> ModuleType | None:
    """None if it has yet to be built."""
    if cached := _intact_binary(cache_folder()):
        try:
            return _import(cached)
        except ImportError as error:
            if _mark_of(cached, error).exists():
                raise
            cached.unlink(missing_ok=True)  # built on a machine with another C++ runtime
    return None


def build_job() -> Callable[[], Path]:
    """Any process may call it. It returns a binary for `load_built`."""
    return functools.partial(_build_once, cache_folder(), all_overloads())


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
    """It records that this compiler's own work fails in this way, so a new build would too."""
    command = compilation.compiler()
    program = shutil.which(command[0])
    cause = command, program and os.stat(program).st_mtime_ns, str(error)
    return binary.with_name(f"does-not-load-{files.digest(repr(cause).encode())}")


def _intact_binary(folder: Path) -> Path | None:
    """A digest shows damage but not forgery, so no other user may be able to write here."""
    files.require_private(*filter(Path.exists, [folder.parent, folder]))
    for path in folder.glob("*.so"):
        # Another process may be clearing away what it found damaged.
        with contextlib.suppress(OSError):
            files.require_private(path)
            if files.digest(path.read_bytes()) == path.stem:
                return path
    return None


def _build_once(folder: Path, overloads: list[str]) -> Path:
    """Of the processes that come here together, one builds and the others wait for its binary."""
    import fcntl  # Windows has none

    files.create_private(folder)
    files.require_private(folder.parent, folder)
    with open(folder / "lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # the kernel frees it when its holder dies
        if binary := _intact_binary(folder):
            return binary
        for abandoned in folder.glob("parts-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="parts-", dir=folder) as scratch:
            contents = compilation.compile_gate(overloads, Path(scratch))
        for damaged in folder.glob("*.so"):
            damaged.unlink()
        binary = folder / f"{files.digest(contents)}.so"
        binary.touch(0o644)
        binary.write_bytes(contents)
        return binary
