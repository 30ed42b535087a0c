"""The namespace `torch.ops.torch_tritonops`, whose ops a compiled graph keeps whole."""

import functools
import operator
from collections.abc import Callable

import torch

from ..dispatch.untraced import untraced
from ..runtime import backend

LIBRARY = torch.library.Library("torch_tritonops", "FRAGMENT")


Kernel = Callable[..., torch.Tensor]
Overload = torch._ops.OpOverload[..., torch.Tensor]


# Those of a plain tensor on the kernels' device.
_PLAIN_KEYS = functools.reduce(
    operator.or_,
    [
        torch.DispatchKeySet(getattr(torch.DispatchKey, key.format(backend.DEVICE_TYPE.upper())))
        for key in ("{}", "Autograd{}", "Autocast{}", "ADInplaceOrView")
    ],
).raw_repr()


def is_unobserved(tensor: torch.Tensor) -> bool:
    """Whether the dispatcher would only pass an op on to `run`, at twice the cost of `run`.

    Autograd and `torch.func` are for the caller to rule out.
    """
    return not (
        torch.compiler.is_compiling()
        or torch._C._dispatch_keys(tensor).raw_repr() & ~_PLAIN_KEYS
        or torch._C._len_torch_dispatch_stack()
        or torch.overrides.has_torch_function_unary(tensor)
        or torch._C._is_tracing()
    )


def define(schema: str, run: Kernel, fake: Kernel) -> Overload:
    """`run` serves every device. `torch.library.custom_op` would import Dynamo, for seconds."""
    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, functools.partial(untraced, run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{LIBRARY.ns}::{name}", fake, lib=LIBRARY)
    op: Overload = getattr(torch.ops.torch_tritonops, name).default
    return op
