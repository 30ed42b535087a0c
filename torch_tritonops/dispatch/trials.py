"""Trials: on a setup that we have not tested, each kernel must first show that it has ATen's bits.

Another torch may round otherwise, and another Triton or GPU may compile our source otherwise. So a
kernel's first call runs natively too. The verdict is kept in the cache for later processes.
"""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import files
from ..core.device.language import triton
from ..core.operand import Operand
from ..core.plan import Plan, Scalar
from ..core.record import Op
from ..core.variant import Variant
from ..runtime import INTERPRETED, backend
from ..warn import warn_once
from .difference import find_difference
from .examiner import Standing, Values, is_capturing
from .untraced import untraced

DIFFERS = "the kernel's results differ from ATen's with this torch, Triton and GPU"
UNTRIED = (
    "the kernel is yet to be compared with ATen's, by a call that has the memory and is in no graph"
)

TESTED: set[tuple[str, str, str, int]] = set()
"""Each is a torch, its CUDA, a Triton and an architecture, such as ("2.11.0", "13.0", "3.6.0", 90).

The exhaustive suite has run on each, with the kernels as they now are.
"""

# A trial holds the native results beside ours, and two copies of what the call writes. It leaves as
# much again to the program, and some for the comparison's own pieces.
_MEMORY_FACTOR, _SPARE_BYTES = 6, 2**28

# How the dispatcher names the gate's kernel, and that of the stand-in which may lie beneath it.
_OURS = re.compile(r"at torch_tritonops:|torch_tritonops/dispatch/python_path\.py")

_log = logging.getLogger("torch_tritonops")


def trial_of(op: Op, plan: Plan, arguments: Sequence[Any], device: torch.device) -> "Trial | None":
    """Return the trial that a plan must pass, if any. Its planner saw `arguments`."""
    if is_tested(device) or op.mode != "default" or plan.reorders:
        return None
    variants = plan.variants
    return _trial(op, tuple(map(_kind_of, arguments)), variants, device) if variants else None


def trial_of_a_chain(op: Op, plan: Plan, device: torch.device) -> "Trial | None":
    """Return the trial of a fused kernel against its calls. No test can have seen every chain."""
    variants = plan.variants
    return _trial(op, (), variants, device) if variants and not INTERPRETED else None


@functools.cache
def is_tested(device: torch.device) -> bool:
    """Return whether this setup needs no trials.

    The interpreter needs no trials: it follows ATen's kernels for a GPU, which are not there.
    """
    return INTERPRETED or _setup_of(device) in TESTED


def _setup_of(device: torch.device) -> tuple[Any, ...]:
    release = torch.__version__.partition("+")[0]
    return release, torch.version.cuda, triton.__version__, backend.describe(device).capability


def _kind_of(argument: Any) -> Any:
    """Return what a trial depends on of an argument.

    One variant may choose its dtype and its function as it runs, and each choice has a trial.
    """
    if isinstance(argument, Operand):
        return argument.dtype
    if isinstance(argument, Scalar):
        return argument.kind
    return argument if argument is None or isinstance(argument, str) else ""


def _kernels_of(op: Op, device: torch.device) -> list[int]:
    """Return how many kernels the dispatcher has for each of an op's overloads, besides ours.

    Beneath ours there may be another library's. A verdict against that says nothing of ATen's.
    """
    key = device.type.upper()
    dumps = (torch._C._dispatch_dump(f"aten::{each}").splitlines() for each in op.overloads)
    return [sum(x.startswith(key) and not _OURS.search(x) for x in each) for each in dumps]


class Trial:
    """This is the `Examiner` of an op's calls with one kind of arguments and the same kernels."""

    def __init__(
        self, op: Op, kinds: tuple[Any, ...], variants: tuple[Variant, ...], device: torch.device
    ) -> None:
        self._op, self._device = op, device
        subject = repr((kinds, [each.name for each in variants], _kernels_of(op, device))).encode()
        name = f"{op.name[:100]}-{files.digest(subject)}"  # a chain's may be too long for a file
        self._path = _folder_of(files.cache_root(), device) / name
        self._verdict: Standing | None = None
        self._attempts = 0  # each may have found no memory, so the next asks for twice as much

    def standing(self, bytes_moved: int) -> Standing:
        self._verdict = self._verdict or untraced(self._read)
        if self._verdict:
            return self._verdict
        if not untraced(self._can_compare, bytes_moved):
            return Standing.POSTPONED
        self._attempts += 1
        return Standing.DUE

    def examine(
        self, inputs: Values, ours: Values, native: Values | None
    ) -> Callable[[], Standing]:
        try:
            difference = untraced(find_difference, self._op, inputs, ours, native)
        except (torch.OutOfMemoryError, MemoryError):
            return lambda: Standing.POSTPONED
        return functools.partial(untraced, self._conclude, difference)

    def _can_compare(self, bytes_moved: int) -> bool:
        if self._device.type != "cuda":
            return True
        # A comparison waits for the GPU, which a program may have forbidden.
        if is_capturing() or torch.cuda.get_sync_debug_mode():
            return False
        free, _ = torch.cuda.mem_get_info(self._device)
        free += torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        return _MEMORY_FACTOR * bytes_moved + _SPARE_BYTES <= free >> self._attempts

    def _conclude(self, difference: str | None) -> Standing:
        self._verdict = verdict = Standing.FAILED if difference else Standing.PASSED
        _log.debug("tried %s: %s", self._path.name, difference or "it has ATen's bits")
        with contextlib.suppress(OSError):  # the next process will compare again
            files.create_private(self._path.parent)
            files.replace_text(self._path, verdict.name)
        if difference:
            warn_once(
                "trial",
                "torch_tritonops has compared a new kernel with the calls that it stands for. With "
                f"this torch, Triton and GPU it differs, so those run natively. {difference}",
            )
        return verdict

    def _read(self) -> Standing | None:
        """Return the stored verdict, if there is one.

        A file that is damaged, or that another user could have written, is no verdict.
        """
        try:
            files.require_private(*list(self._path.parents)[:2])
            verdict = Standing[self._path.read_text()]
        except (OSError, KeyError, ValueError):
            return None
        return verdict if verdict in (Standing.PASSED, Standing.FAILED) else None


_trial = functools.cache(Trial)


@functools.cache
def _folder_of(root: Path, device: torch.device) -> Path:
    """Return the folder of verdicts.

    Its name holds all that a verdict depends on besides the kernels' variants.
    """
    sources = [path.read_bytes() for path in sorted(Path(files.__file__).parent.rglob("*.py"))]
    setup = _setup_of(device), torch.version.git_version, files.digest(b"".join(sources))
    return root / f"trials-torch{torch.__version__}-{files.digest(repr(setup).encode())}"
