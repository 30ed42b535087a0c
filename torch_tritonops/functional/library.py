"""The namespace `torch.ops.torch_tritonops`, whose ops a compiled graph keeps whole."""

import functools
from collections.abc import Callable

import torch

from ..dispatch.untraced import untraced

LIBRARY = torch.library.Library("torch_tritonops", "FRAGMENT")


Kernel = Callable[..., torch.Tensor]
Overload = torch._ops.OpOverload[..., torch.Tensor]


def define(schema: str, run: Kernel, fake: Kernel) -> Overload:
    """`run` serves every device. `torch.library.custom_op` would import Dynamo, for seconds."""
    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, functools.partial(untraced, run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"{LIBRARY.ns}::{name}", fake, lib=LIBRARY)
    op: Overload = getattr(torch.ops.torch_tritonops, name).default
    return op
