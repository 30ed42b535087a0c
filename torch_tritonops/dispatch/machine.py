"""Whether this machine can run our kernels, with a warning if not."""

import torch

from ..internals import MISSING, warn_of_missing
from ..runtime import INTERPRETED, gpus
from ..runtime.cuda import OLDEST_CAPABILITY
from ..warn import warn_once

_INTERPRETER_BESIDE_A_GPU = (
    "TRITON_INTERPRET is set, so torch_tritonops runs CPU tensors in Triton's interpreter and "
    "leaves the GPU to PyTorch."
)
_NO_GPU = (
    "torch_tritonops found no GPU, so every op runs natively. To try its kernels on the CPU, set "
    "TRITON_INTERPRET=1 before Python starts."
)


def can_run(stacklevel: int) -> bool:
    """Return whether our kernels can run here, and warn if a GPU is unfit.

    `stacklevel` is the warning's, counted from the caller.
    """
    if MISSING:
        warn_of_missing(stacklevel + 1)
        return False
    if unsupported := unsupported_gpu():
        message = f"torch_tritonops does not support {unsupported}, so every op runs natively."
        warn_once("device", message, stacklevel + 1)
        return False
    if INTERPRETED == gpus.has_gpu():
        warn_once("device", _INTERPRETER_BESIDE_A_GPU if INTERPRETED else _NO_GPU, stacklevel + 1)
    return INTERPRETED or gpus.has_gpu()


def obstacle() -> str | None:
    """Return why every op runs natively, if it does."""
    if unusable := ", ".join(MISSING) or unsupported_gpu():
        return f"it cannot use {unusable}"
    return None if INTERPRETED or gpus.has_gpu() else "there is no GPU"


def unsupported_gpu() -> str | None:
    """Return what is wrong with this machine's GPUs, if it is wrong with all."""
    if INTERPRETED:
        return None
    if torch.version.hip:
        return "ROCm"
    newest = max(gpus.capabilities(), default=OLDEST_CAPABILITY)
    return f"a GPU older than sm_{OLDEST_CAPABILITY}" if newest < OLDEST_CAPABILITY else None
