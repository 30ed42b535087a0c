"""Copies that reverse, rotate or pad their input."""

from collections.abc import Mapping
from typing import Any

import torch

from ..layout import Layout
from ..plans.copy import launch_copy
from ..plans.plan import Decline, Plan, Request
from ..plans.rearrangement import Buffer, Cuts, Rearrangement, loops_over
from ..shapes import c_contiguous_stride
from .copies import DENSE
from .dtypes import COMMON, element_bytes
from .record import Op, Operand, wrapped_dim
from .strides import preserved_strides, suggested_strides

# ATen's own arithmetic overflows near 2**63. Whatever it then does, it is the one to do it.
_LARGEST_AMOUNT = 2**61


def _lower_flip(request: Request, tensor: Operand, dims: tuple[int, ...]) -> Plan:
    sizes, strides, *_ = tensor.layout
    flipped = {wrapped_dim(dim, len(sizes) or 1) for dim in dims}
    if len(flipped) != len(dims) or len(sizes) > 64:
        raise Decline("a dim is repeated, or there are more than 64")
    steps = tuple([-stride if dim in flipped else stride for dim, stride in enumerate(strides)])
    output = Layout(sizes, preserved_strides(tensor.layout), tensor.layout.itemsize)
    return _plan("flip", request, tensor.layout._replace(strides=steps), output)


def _lower_roll(
    request: Request, tensor: Operand, shifts: tuple[int, ...], dims: tuple[int, ...]
) -> Plan:
    layout = tensor.layout
    if not shifts or len(shifts) != (len(dims) or 1):
        raise Decline("the shifts do not match the dims")
    if max(map(abs, shifts)) > _LARGEST_AMOUNT:
        raise Decline("the sizes are too large")
    if not dims:
        if not layout.is_contiguous:
            raise Decline("a flattened roll's input is not contiguous")
        flat = layout._replace(sizes=(layout.span // layout.itemsize,), strides=(1,))
        plan = _lower_roll(request, tensor._replace(layout=flat), shifts, (0,))
        return Plan(layout.sizes, c_contiguous_stride(layout.sizes), plan.launches)

    turns = [0] * len(layout.sizes)
    on_cpu = tensor.device.type == "cpu"
    output = layout if on_cpu else layout._replace(strides=c_contiguous_stride(layout.sizes))
    for shift, dim in zip(shifts, dims, strict=True):
        dim = wrapped_dim(dim, len(layout.sizes))
        turns[dim] = (turns[dim] + shift) % (layout.sizes[dim] or 1)
        if on_cpu:
            output = _rolled_on_cpu(output, dim, shift)
    cuts = {dim: ((turn, layout.sizes[dim]),) for dim, turn in enumerate(turns) if turn}
    return _plan("roll", request, layout, output, cuts, wraps=bool(cuts))


def _rolled_on_cpu(layout: Layout, dim: int, shift: int) -> Layout:
    """There ATen concatenates two slices for each dim in turn, which may keep channels last."""
    sizes = layout.sizes
    if 0 in sizes:
        return layout
    lengths = shift % sizes[dim], -shift % sizes[dim]
    parts = [layout._replace(sizes=(*sizes[:dim], n, *sizes[dim + 1 :])) for n in lengths]
    return layout._replace(strides=suggested_strides(sizes, parts))


def _lower_pad(request: Request, tensor: Operand, amounts: tuple[int, ...], value: Any) -> Plan:
    layout = tensor.layout
    if len(amounts) % 2 or len(amounts) > 2 * len(layout.sizes):
        raise Decline("the padding is not a pair for each of some dims")
    if max(map(abs, amounts), default=0) > _LARGEST_AMOUNT:
        raise Decline("the sizes are too large")
    sizes, kept, cuts, origin = list(layout.sizes), list(layout.sizes), {}, 0
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    for dim, (before, after) in zip(reversed(range(len(sizes))), pairs, strict=False):
        kept[dim] += min(before, 0) + min(after, 0)
        sizes[dim] += before + after
        origin -= min(before, 0) * layout.strides[dim]
        if kept[dim] < 0:
            raise Decline("the padding crops more than there is")
        if kept[dim] < sizes[dim]:
            cuts[dim] = ((max(before, 0), kept[dim]),)
    cropped = layout._replace(sizes=tuple(kept))
    if not cuts:  # ATen then clones the slice, and never looks at the value
        strides, fill = preserved_strides(cropped), b""
    elif 0 in sizes[len(sizes) - len(amounts) // 2 :]:
        raise Decline("a padded dim is empty")
    else:
        strides, fill = suggested_strides(sizes, [layout]), element_bytes(value, tensor.dtype)
    output = Layout(tuple(sizes), strides, layout.itemsize)
    return _plan("pad", request, cropped, output, cuts, origin * (0 not in kept), fill=fill)


def _plan(
    name: str,
    request: Request,
    source: Layout,
    output: Layout,
    cuts: Mapping[int, Cuts] | None = None,
    origin: int = 0,
    **options: Any,
) -> Plan:
    if 0 in output.sizes:
        return Plan(output.sizes, output.strides, ())
    is_clone = not cuts and name != "roll" and min(source.steps, default=0) >= 0
    if is_clone and source.is_dense and not request.force:
        raise Decline(DENSE)
    loops = loops_over(output.sizes, (output.strides, source.steps), cuts)
    buffers = (
        Buffer(1, source.itemsize, request.output_alignment),
        Buffer.of(0, source, origin=origin),
    )
    launch = launch_copy(Rearrangement(name, loops, buffers, **options), request)
    return Plan(output.sizes, output.strides, (launch,))


FLIP = Op(
    name="flip",
    overloads=("flip",),
    dtypes=COMMON,
    lower=_lower_flip,
    reached_by=("`torch.flip`", "`torch.rot90`"),
    example=lambda x: x.flip(0, 2),
    patient=True,
)

ROLL = Op(
    name="roll",
    overloads=("roll",),
    dtypes=COMMON,
    lower=_lower_roll,
    reached_by=("`torch.roll`", "`torch.fft.fftshift`"),
    example=lambda x: x.roll((3, -2), (1, 2)),
    patient=True,
)

CONSTANT_PAD_ND = Op(
    name="constant_pad_nd",
    overloads=("constant_pad_nd",),
    dtypes=COMMON,
    lower=_lower_pad,
    reached_by=("`F.pad` with a constant",),
    example=lambda x: torch.nn.functional.pad(x, (1, 2, 0, 3), value=1),
    patient=True,
)
