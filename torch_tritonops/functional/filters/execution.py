"""Runs a filter: by its kernels where there are any, and else in plain PyTorch."""

import functools
from typing import NamedTuple

import torch

from ...dispatch.planning import PLAN_CACHE_SIZE
from ...layout import VECTOR_BYTES, Layout
from ...ops.dtypes import SUMMANDS
from ...ops.record import Operand
from ...plans.filtering import IMAGE, Filtering
from ...plans.plan import Decline, Plan, Request
from ...runtime import INTERPRETED, backend
from ...runtime.loader import Kernel, load
from ...runtime.runner import address_of, run
from ...window import Slide
from ..execution import has_kernels
from ..portable import with_padding, without_padding
from .calls import Call
from .problems import Filter, check_alike

# A tensor's sizes, strides, and address modulo the widest access.
_Placed = tuple[tuple[int, ...], tuple[int, ...], int]

_SETTINGS = torch.backends.cudnn.conv  # type: ignore[attr-defined]


class _Prepared(NamedTuple):
    filter: Filter
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    ready: tuple[Plan, list[Kernel]] | None


def execute(
    first: torch.Tensor, second: torch.Tensor, bias: torch.Tensor | None, call: Call
) -> torch.Tensor:
    check_alike(first, second, bias)
    tensors = [first, second] if bias is None else [first, second, bias]
    addresses, dtype, device = list(map(address_of, tensors)), first.dtype, first.device
    placed = [
        (tensor.shape, tensor.stride(), address % VECTOR_BYTES)
        for tensor, address in zip(tensors, addresses, strict=True)
    ]
    tf32 = dtype == torch.float32 and _SETTINGS.fp32_precision == "tf32"
    filter, sizes, strides, ready = _prepared(call, dtype, device, tf32, *placed)
    result = first.new_empty_strided(sizes, strides)
    if ready and all(addresses):
        addresses.insert(call.wanted, result.data_ptr())
        run(*ready, addresses, device)
    elif not first.numel() or not second.numel():
        result.zero_()
    elif call.wanted == IMAGE and _is_padded(filter):
        result.copy_(_through_padding(first, second, call, filter))
    else:
        tensors.insert(call.wanted, result)
        _run_portably(tensors, call, filter)
    return result


def describe_filtering(
    call: Call, filter: Filter, layouts: list[Layout], dtype: torch.dtype, tf32: bool
) -> Filtering:
    """`layouts` are those of the tensors that the call is given."""
    result = Layout(*call.result(filter), dtype.itemsize)
    by_slot = *call.by_role(layouts[0], layouts[1], result), *layouts[2:]
    window, element = filter.windows.window, SUMMANDS[dtype].name
    return Filtering(call.wanted, by_slot, window, filter.groups, element, tf32)


@functools.lru_cache(PLAN_CACHE_SIZE)
def _prepared(
    call: Call, dtype: torch.dtype, device: torch.device, tf32: bool, *placed: _Placed
) -> _Prepared:
    filter = call.describe(*[sizes for sizes, _, _ in placed])
    unplanned = _Prepared(filter, *call.result(filter), None)
    echoes = call.wanted == IMAGE and call.geometry.padding_mode != "zeros" and _is_padded(filter)
    if echoes or 0 in filter.output_shape or not has_kernels(device):
        return unplanned
    layouts = [Operand.of(*each[:2], dtype, device, each[2], lazy=False).layout for each in placed]
    filtering = describe_filtering(call, filter, layouts, dtype, tf32)
    try:
        plan = call.family.plan(filtering, backend.resources(device), Request(True, INTERPRETED))
        kernels = [load(each.variant, device, True, by_driver=False) for each in plan.launches]
    except Decline:
        return unplanned
    return unplanned._replace(ready=(plan, kernels))


def _is_padded(filter: Filter) -> bool:
    return any(slide.widest_padding for slide in filter.windows.window.slides)


def _through_padding(
    weight: torch.Tensor, output: torch.Tensor, call: Call, filter: Filter
) -> torch.Tensor:
    """The padded image's gradient, with its border then added to the pixels that it repeats."""
    window, size = filter.windows.window, filter.windows.size
    padded = map(Slide.padded, window.slides, size)
    none = (0,) * len(size)
    geometry = call.geometry._replace(before=none, after=none, rule="valid", padding_mode="zeros")
    unpadded = call._replace(shape=(*call.shape[:2], *padded), geometry=geometry)
    gradient = execute(weight, output, None, unpadded)
    for dim, (slide, length) in enumerate(zip(window.slides, size, strict=True), start=2):
        inside = without_padding(gradient.movedim(dim, -1), slide, length, window.mode)
        gradient = inside.movedim(-1, dim)
    return gradient


def _run_portably(tensors: list[torch.Tensor], call: Call, filter: Filter) -> None:
    window = filter.windows.window
    for dim, slide in enumerate(window.slides, start=2):
        tensors[IMAGE] = with_padding(tensors[IMAGE], dim, slide, window.mode)
    call.family.portable(tensors, call.wanted, filter)
