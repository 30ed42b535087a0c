"""The private parts of torch and Triton that the package's Python leans on.

Importing the package touches none of them unguarded. If any is missing, every op runs natively.
"""

import pkgutil

import torch

from .warn import warn_once

_NEEDED = (
    "torch._C:_any_requires_grad",
    "torch._C:_are_functorch_transforms_active",
    "torch._C:_data_address",
    "torch._C:_dispatch_keys",
    "torch._C:_dynamo.eval_frame._FrameAction.SKIP",
    "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    "torch._C:_dynamo.guards._empty_strided_cuda",
    "torch._C:_functorch.is_batchedtensor",
    "torch._C:_get_deterministic_algorithms",
    "torch._C:_get_schema",
    "torch._C:_is_any_autocast_enabled",
    "torch._C:_is_tracing",
    "torch._C:_len_torch_dispatch_stack",
    "torch.autograd.forward_ad:_current_level",
    "torch.cuda:_lazy_call",
    "torch.library:get_kernel",
    "torch:DispatchKey",
    "torch:DispatchKeySet.raw_repr",
    "triton.backends.compiler:GPUTarget",
    "triton.compiler:ASTSource",
    "triton:knobs.runtime.interpret",
)
_NEEDED_FOR_CUDA = "torch._C:_cuda_getCurrentRawStream", "torch._C:_cuda_getDevice"


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


MISSING = [
    name.replace(":", ".")
    for name in _NEEDED + _NEEDED_FOR_CUDA * bool(torch.version.cuda)
    if not _exists(name)
]


def warn_of_missing(stacklevel: int = 1) -> None:
    warn_once(
        "device",
        "torch_tritonops does not support this installation of torch and Triton, so every op runs "
        f"natively. It cannot use {', '.join(MISSING)}.",
        stacklevel + 1,
    )
