"""The namespace `torch.ops.torch_tritonops`, whose ops a compiled graph keeps whole, and when a
call may pass them by."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from ..dispatch.untraced import untraced
from ..internals import MISSING

LIBRARY = torch.library.Library("torch_tritonops", "FRAGMENT")

Kernel = Callable[..., torch.Tensor]
Overload: TypeAlias = "torch._ops.OpOverload[..., torch.Tensor]"


def define(schema: str, launch: Callable[..., Any], portable: Kernel, fake: Kernel) -> Overload:
    """Define a custom op.

    `portable` is plain PyTorch, for the calls to which `launch` returns None.

    `torch.library.custom_op` would import Dynamo, for seconds.
    """

    def run(*arguments: Any) -> Any:
        result = launch(*arguments)
        return portable(*arguments) if result is None else result

    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, functools.partial(untraced, run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{LIBRARY.ns}::{name}", fake, lib=LIBRARY)
    op: Overload = getattr(torch.ops.torch_tritonops, name).default
    return op


def is_unobserved(*tensors: Any) -> bool:
    """Return whether nothing but autograd would see an op, so that the slow dispatcher may be
    skipped.

    The executor itself declines a tensor that is more than its memory.
    """
    return not (
        torch.compiler.is_compiling()
        or MISSING
        or torch._C._len_torch_dispatch_stack()
        or torch.overrides.has_torch_function(tensors)
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_recorded(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def is_transformed(*tensors: torch.Tensor) -> bool:
    """Return whether a call needs our `autograd.Function`.

    A custom op's own formula fails under `torch.func.grad`, and drops forward mode's tangents.

    Dynamo would drop them too, so such calls stay out of its graphs. Those under vmap may enter.
    """
    if MISSING or forward_ad._current_level >= 0:
        return True
    return torch._C._are_functorch_transforms_active() and not (
        torch.compiler.is_compiling()
        and any(torch._C._functorch.is_batchedtensor(tensor) for tensor in tensors)
    )
