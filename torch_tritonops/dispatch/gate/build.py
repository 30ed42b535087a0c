"""Builds the gate against the installed torch, and keeps it in a cache that mends itself.

A binary is named after its own digest, so one that is damaged or half written is never loaded.
"""

import contextlib
import fcntl
import functools
import hashlib
import importlib.util
import logging
import os
import platform
import shlex
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from types import ModuleType

import torch

from ...families import OPS

_SOURCES = Path(__file__).parent
_TORCH = Path(torch.__file__).parent
_FLAGS = (
    *("-std=c++20", "-O2", "-DNDEBUG", "-fno-access-control"),
    *("-shared", "-fPIC", "-fvisibility=hidden", "-s"),
)
_LIBRARIES = ("-lc10", "-ltorch_cpu", "-ltorch_python", "-ldl")

_log = logging.getLogger("torch_tritonops")


def load_gate() -> ModuleType:
    """Raises `OSError` or `ImportError` where there can be no gate."""
    return find_gate() or _import(find_or_build())


def find_gate() -> ModuleType | None:
    """If it has been built."""
    if cached := _intact_binary(cache_folder()):
        try:
            return _import(cached)
        except ImportError:  # built on a machine with another C++ runtime
            cached.unlink(missing_ok=True)
    return None


@functools.cache
def _import(binary: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("tritonops_gate", binary)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find_or_build() -> Path:
    folder = cache_folder()
    return _intact_binary(folder) or _build_once(folder)


def cache_folder() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("TORCH_TRITONOPS_CACHE_DIR") or Path(user_cache, "torch_tritonops")
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]pp"))]
    # Machines that share a home folder may differ in their C library.
    inputs = sources, _flags(), _LIBRARIES, torch.version.git_version, platform.libc_ver()
    python = sysconfig.get_config_var("SOABI")
    name = f"gate-torch{torch.__version__}-{python}-{_digest(repr(inputs).encode())}"
    return Path(root, name).absolute()


def _flags() -> list[str]:
    """With the names under which torch's headers declare each overload's signature."""
    overloads = [overload for op in OPS.values() for overload in op.overloads]
    headers = dict.fromkeys(each.partition(".")[0].removesuffix("_") for each in overloads)
    records = ",".join(f"at::_ops::{each.replace('.', '_')}" for each in overloads)
    includes = (f"-includeATen/ops/{header}_ops.h" for header in headers)
    return [*_FLAGS, "-includeATen/core/Tensor.h", *includes, f"-DTRITONOPS_OVERLOADS={records}"]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _intact_binary(folder: Path) -> Path | None:
    for path in folder.glob("*.so"):
        # Another process may be clearing away what it found damaged.
        with contextlib.suppress(OSError):
            if _digest(path.read_bytes()) == path.stem:
                return path
    return None


def _build_once(folder: Path) -> Path:
    """Of the processes that come here together, one builds and the others wait for its binary."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # the kernel frees it when its holder dies
        if binary := _intact_binary(folder):
            return binary
        contents = _compile()
        for damaged in folder.glob("*.so"):
            damaged.unlink()
        binary = folder / f"{_digest(contents)}.so"
        binary.write_bytes(contents)
        return binary


def _compile() -> bytes:
    compiler, start = os.environ.get("CXX") or "c++", time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "gate.so")
        command: list[str | Path] = [*shlex.split(compiler), *_flags(), _SOURCES / "gate.cpp"]
        command += ["-isystem", _TORCH / "include", "-isystem", sysconfig.get_path("include")]
        command += ["-L", _TORCH / "lib", *_LIBRARIES, "-o", output]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if process.returncode:
            raise OSError(f"{compiler} failed: {process.stderr.strip()[-1000:]}")
        _log.debug("built the gate in %.1f s", time.perf_counter() - start)
        return output.read_bytes()
