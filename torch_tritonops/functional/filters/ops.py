"""Each filter as one custom op, with its rules for fake tensors, vmap and autocast."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from ...core.flags import allows_tf32
from ...core.operand import Operand
from ...core.plan import PlanBuilder, Results
from ...core.record import Function
from ...core.window import Slide
from ...dispatch import routes
from ...families.conv.problem import BIAS, DGRAD, IMAGE, OUTPUT, WEIGHT
from ...runtime.planning import Entry
from ..library import LIBRARY, Overload, define
from ..windows.portable import with_padding, without_padding
from .calls import CONVOLUTION, DYNAMIC_FILTER, SCHEMA, Call, Kind
from .problems import Filter, check_alike

Tensors = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]


def autocast(tensors: Tensors) -> Tensors:
    """Cast the tensors as autocast does for `F.conv2d`: to the lower precision, unless float64."""
    device = tensors[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)

    def lowered(tensor: Any) -> Any:
        is_float = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
        return tensor.to(dtype) if is_float and tensor.dtype != torch.float64 else tensor

    return lowered(tensors[0]), lowered(tensors[1]), lowered(tensors[2])


def uses_tf32(tensor: torch.Tensor) -> bool:
    return tensor.dtype is torch.float32 and allows_tf32()


def launch(kind: Kind, first: Any, second: Any, bias: Any, *fields: Any) -> torch.Tensor | None:
    return routes.execute(_ENTRIES[kind], first, second, bias, uses_tf32(first), *fields)


def launch_gradients(
    call: Call, needed: Sequence[bool], image: Any, weight: Any, gradient: Any
) -> Any:
    """Return all of a convolution's gradients from one plan, or None if that declines."""
    tf32 = uses_tf32(image)
    return routes.execute(_GRADIENTS, image, weight, gradient, needed, tf32, *call.fields())


def _lower_gradients(plan: PlanBuilder, *arguments: Any) -> Results:
    return Call.of(CONVOLUTION, arguments[5:]).lower_gradients(plan, *arguments[:5])


def _lower(kind: Kind, plan: PlanBuilder, *arguments: Any) -> Operand:
    first, second, bias, tf32, *fields = arguments
    return Call.of(kind, fields).lower(plan, tf32, first, second, *filter(None, [bias]))


def _portable(kind: Kind, first: Any, second: Any, bias: Any, *fields: Any) -> torch.Tensor:
    result: torch.Tensor = _fake(kind, first, second, bias, *fields)
    call = Call.of(kind, fields)
    filter = call.describe(first.shape, second.shape)
    if not first.numel() or not second.numel():
        return result.zero_()
    if call.direction == DGRAD and filter.is_padded:
        return result.copy_(_through_padding(first, second, call, filter))
    tensors, window = call.by_role(first, second, result), filter.windows.window
    for dim, slide in enumerate(window.slides, start=2):
        tensors[IMAGE] = with_padding(tensors[IMAGE], dim, slide, window.mode)
    kind.portable(tensors if bias is None else [*tensors, bias], call.direction, filter)
    return result


def _through_padding(
    weight: torch.Tensor, output: torch.Tensor, call: Call, filter: Filter
) -> torch.Tensor:
    """Return the padded image's gradient, with its border added to the pixels that it repeats."""
    window, size = filter.windows.window, filter.windows.size
    padded = map(Slide.padded, window.slides, size)
    none = (0,) * len(size)
    geometry = call.geometry._replace(before=none, after=none, rule="valid", padding_mode="zeros")
    unpadded = call._replace(shape=(*call.shape[:2], *padded), geometry=geometry)
    gradient = OPS[call.kind.name](weight, output, None, *unpadded.fields())
    for dim, (slide, length) in enumerate(zip(window.slides, size, strict=True), start=2):
        inside = without_padding(gradient.movedim(dim, -1), slide, length, window.mode)
        gradient = inside.movedim(-1, dim)
    return gradient


def _fake(kind: Kind, first: Any, second: Any, bias: Any, *fields: Any) -> Any:
    check_alike(first, second, bias)
    call = Call.of(kind, fields)
    filter = call.describe(first.shape, second.shape, None if bias is None else bias.shape)
    return first.new_empty_strided(*call.result(filter))


def _under_autocast(op: Overload, first: Any, second: Any, bias: Any, *fields: Any) -> Any:
    """Apply autocast to the op, for a graph that was traced without it."""
    tensors = autocast((first, second, bias))
    with torch.autocast(first.device.type, enabled=False):
        return op(*tensors, *fields)


def _vmap(kind: Kind, info: Any, mapped: Any, *arguments: Any) -> tuple[torch.Tensor, int]:
    """Run the op under `vmap`.

    The mapped dim joins the batch if it can. Else each sample is a call.
    """
    op, call, samples = OPS[kind.name], Call.of(kind, arguments[3:]), info.batch_size
    roles = [role for role in (IMAGE, WEIGHT, OUTPUT, BIAS) if role != call.direction]
    operands = list(zip(arguments[:3], mapped[:3], roles, strict=True))
    if call.direction not in kind.batched or any(
        dim is not None and role not in kind.batched for _, dim, role in operands
    ):
        by_sample = [[t] * samples if dim is None else t.unbind(dim) for t, dim, _ in operands]
        return torch.stack([op(*each, *call.fields()) for each in zip(*by_sample, strict=True)]), 0

    def joined(tensor: Any, dim: int | None, role: int) -> Any:
        if role not in kind.batched:
            return tensor
        tensor = tensor.expand(samples, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        return tensor.flatten(0, 1)

    shape = [samples * size for size in call.shape[:1]] + list(call.shape[1:])
    result = op(*[joined(*each) for each in operands], *call._replace(shape=shape).fields())
    return result.unflatten(0, (samples, result.size(0) // samples)), 0


def _flops(kind: Kind, first: Any, second: Any, _: Any, *fields: Any, out_shape: Any) -> int:
    """Count the operations from shapes.

    Each direction has a product and a sum for each term of each output.
    """
    call = Call.of(kind, fields)
    _, weight, output = call.by_role(first, second, out_shape)
    terms = math.prod(weight[1:]) if kind is CONVOLUTION else math.prod(call.geometry.kernel_size)
    return int(2 * math.prod(output) * terms)


def _define(kind: Kind) -> Overload:
    portable, fake = functools.partial(_portable, kind), functools.partial(_fake, kind)
    op = define(kind.name + SCHEMA, functools.partial(launch, kind), portable, fake)
    torch.library.register_vmap(op, functools.partial(_vmap, kind), lib=LIBRARY)
    register_flop_formula(op.overloadpacket)(functools.partial(_flops, kind))
    for key in "AutocastCPU", "AutocastCUDA":
        LIBRARY.impl(op, functools.partial(_under_autocast, op), key)
    return op


_ENTRIES = {
    kind: Entry(Function(kind.name, functools.partial(_lower, kind)))
    for kind in (CONVOLUTION, DYNAMIC_FILTER)
}
_GRADIENTS = Entry(Function("convolution_backward", _lower_gradients))
OPS = {kind.name: _define(kind) for kind in (CONVOLUTION, DYNAMIC_FILTER)}
