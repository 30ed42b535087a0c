"""The commands that compile the gate against the installed torch."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch

from ...core.tiles import LAUNCH_BOUND_ITERATIONS
from ...families.expressions.fusion.updates import MOST_CASTS, TENSORS_OF_AN_UPDATE
from ...families.expressions.ops.cat import MOST_INPUTS
from ...families.expressions.schedule.concatenation import (
    LEAST_THIN_ELEMENTS,
    MOST_DIMS_IN_ONE_KERNEL,
    THIN_BYTES,
)
from ...runtime.workers import LOWEST_PRIORITY, cores
from .builder import Order

SOURCES = Path(__file__).absolute().parent
FLAGS: tuple[str, ...]
FLAGS = "-std=c++20", "-O2", "-DNDEBUG", "-fno-access-control", "-fPIC", "-fvisibility=hidden"
FLAGS += (
    "-DAT_PER_OPERATOR_HEADERS",  # or one of ATen's headers brings those of all its ops
    f"-DLAUNCH_BOUND_ITERATIONS={LAUNCH_BOUND_ITERATIONS}",
    f"-DTENSORS_OF_AN_UPDATE={TENSORS_OF_AN_UPDATE}",
    f"-DMOST_CASTS={MOST_CASTS}",
    f"-DMOST_CAT_INPUTS={MOST_INPUTS}",
    f"-DTHIN_BYTES={THIN_BYTES}",
    f"-DLEAST_THIN_ELEMENTS={LEAST_THIN_ELEMENTS}",
    f"-DMOST_DIMS_IN_ONE_KERNEL={MOST_DIMS_IN_ONE_KERNEL}",
)
LINKER_FLAGS = "-shared", "-s", "-lc10", "-ltorch_cpu", "-ltorch_python", "-ldl", "-pthread"

_TORCH = Path(torch.__file__).absolute().parent
_LONGEST_SECONDS = 900  # over twenty times what one core needs

# Each part takes some 5 s to parse its headers, and the code of all the sources 35 s. So there
# is one part for each core, up to the number at which none takes longer than `_TYPED` alone.
_MOST_PARTS = 7
_WITH_PYBIND11 = "bridge.cpp", "module.cpp"  # the others' headers are ATen's
_TYPED = "typed.cpp"


def compiler() -> list[str]:
    """Return the compiler's command, with a path that holds in any folder. Raises `OSError`."""
    command = os.environ.get("CXX", "")
    try:
        program, *options = shlex.split(command) or ["c++"]
    except ValueError as error:
        raise OSError(f"CXX is no command: {error} in {command!r}") from None
    found = shutil.which(program)
    return [os.path.abspath(found) if found else program, *options]


def order_for(overloads: Sequence[str], in_background: bool) -> Order:
    """Return the order for a gate that has typed entries for `overloads`. Raises `OSError`."""
    share = max(cores() // 2, 1) if in_background else cores()
    headers = "-isystem", str(_TORCH / "include"), "-isystem", sysconfig.get_path("include")
    parts = [
        [*FLAGS, *headers, "-pipe", "-c", *_arguments(names, overloads)] for names in _parts(share)
    ]
    linker_flags = ["-L", str(_TORCH / "lib"), *LINKER_FLAGS]
    niceness = LOWEST_PRIORITY if in_background else 0
    return Order(compiler(), parts, linker_flags, share, niceness, _LONGEST_SECONDS)


def _parts(cores: int) -> list[list[str]]:
    """Return the names of each part's sources."""
    longest_first = sorted(SOURCES.glob("*.cpp"), key=lambda each: (-each.stat().st_size, each))
    others = [each.name for each in longest_first if each.name not in (*_WITH_PYBIND11, _TYPED)]
    count = min(cores, _MOST_PARTS) - 2
    shares = [[_TYPED], *(others[at::count] for at in range(count))]
    return [*(shares if count > 0 else [[_TYPED, *others]]), list(_WITH_PYBIND11)]


def _arguments(names: Sequence[str], overloads: Sequence[str]) -> list[str]:
    first, *others = (str(SOURCES / name) for name in names)
    declarations = _declarations(overloads) if _TYPED in names else []
    return [*declarations, *(f"-include{each}" for each in others), first]


def _declarations(overloads: Sequence[str]) -> list[str]:
    """Return the arguments that give typed.cpp torch's record of each overload's signature."""
    names = dict.fromkeys(each.partition(".")[0].removesuffix("_") for each in overloads)
    headers = "core/Tensor.h", *(f"ops/{name}_ops.h" for name in names)
    records = ",".join(f"at::_ops::{each.replace('.', '_')}" for each in overloads)
    return [*(f"-includeATen/{header}" for header in headers), f"-DTRITONOPS_OVERLOADS={records}"]
