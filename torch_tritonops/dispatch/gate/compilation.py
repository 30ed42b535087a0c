"""Compiles the gate against the installed torch, in as many parts as there are cores for."""

import collections
import logging
import os
import shlex
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ...runtime.workers import cores
from ..schema import schema_of

SOURCES = Path(__file__).parent
FLAGS = "-std=c++20", "-O2", "-DNDEBUG", "-fno-access-control", "-fPIC", "-fvisibility=hidden"
LINKER_FLAGS = "-shared", "-s", "-lc10", "-ltorch_cpu", "-ltorch_python", "-ldl", "-pthread"

_TORCH = Path(torch.__file__).parent
_TYPED = "typed.cpp"
_SIGNATURES_IN_A_PART = 8

# Each part parses torch's headers again, which takes as long as all its own code.
_CORES_FOR_PARTS = 4

_log = logging.getLogger("torch_tritonops")

_Part = list[str | Path]


def compiler() -> list[str]:
    command = os.environ.get("CXX", "")
    try:
        return shlex.split(command) or ["c++"]
    except ValueError as error:
        raise OSError(f"CXX is no command: {error} in {command!r}") from None


def compile_gate(overloads: Sequence[str], scratch: Path) -> bytes:
    """With typed entries for `overloads`. Raises `OSError`."""
    start, output, parts = time.perf_counter(), scratch / "gate.so", _parts(overloads)
    objects = [scratch / f"{number}.o" for number in range(len(parts))]
    headers: _Part = ["-isystem", _TORCH / "include", "-isystem", sysconfig.get_path("include")]

    def compile_part(part: _Part, target: Path) -> None:
        _run([*FLAGS, *headers, "-pipe", "-c", *part, "-o", target])

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(compile_part, parts, objects))
    _run([*objects, "-L", _TORCH / "lib", *LINKER_FLAGS, "-o", output])
    _log.debug("built the gate in %.1f s", time.perf_counter() - start)
    return output.read_bytes()


def _parts(overloads: Sequence[str]) -> list[_Part]:
    sources = sorted(path for path in SOURCES.glob("*.cpp") if path.name != _TYPED)
    if cores() < _CORES_FOR_PARTS:
        return [[*(f"-include{each}" for each in sources[1:]), sources[0]], _typed(overloads)]
    # Overloads of one signature share nearly all their code.
    signatures = list(dict.fromkeys(map(_signature, overloads)))
    groups = collections.defaultdict(list)
    for each in overloads:
        groups[signatures.index(_signature(each)) // _SIGNATURES_IN_A_PART].append(each)
    return [_typed(group) for group in groups.values()] + [[source] for source in sources]


def _signature(overload: str) -> tuple[tuple[str, bool], ...]:
    return tuple((str(each.real_type), each.is_write) for each in schema_of(overload).arguments)


def _typed(overloads: Sequence[str]) -> _Part:
    """With the names under which torch's headers declare each overload's signature."""
    names = dict.fromkeys(each.partition(".")[0].removesuffix("_") for each in overloads)
    headers = "core/Tensor.h", *(f"ops/{name}_ops.h" for name in names)
    records = ",".join(f"at::_ops::{each.replace('.', '_')}" for each in overloads)
    includes = [f"-includeATen/{header}" for header in headers]
    return [*includes, f"-DTRITONOPS_OVERLOADS={records}", SOURCES / _TYPED]


def _run(arguments: _Part) -> None:
    command = compiler()
    process = subprocess.run([*command, *arguments], capture_output=True, errors="replace")
    if process.returncode:
        raise OSError(f"{shlex.join(command)} failed: {process.stderr.strip()[-1000:]}")
