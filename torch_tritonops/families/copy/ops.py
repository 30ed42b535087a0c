"""The ops that are one copy: plain, reversed, rotated or padded."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from ...core.dtypes import COMMON, COPIED
from ...core.integers import gcd
from ...core.loops import ValidRanges, loops_over
from ...core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WIDEST_ELEMENT, Operand
from ...core.output_strides import preserved_strides, suggested_strides
from ...core.plan import TOO_LARGE, Decline, PlanBuilder, Scalar
from ...core.record import Op, wrapped_dim
from ...core.strides import broadcastable_to
from .plan import plan_contiguous, plan_copy, plan_problem
from .problem import Copy, check_cast

DENSE = "ATen is as fast for a dense copy"

# ATen's other casts look up both dtypes for each element, and reach half the limit even when dense.
_VECTORISED_CASTS = (torch.float32, torch.float16), (torch.float32, torch.bfloat16)
# Even those gain from our quicker launch, and from our order of tiles while L2 holds much of the
# source. Beyond this ATen is 5% ahead on an H200.
_LARGEST_VECTORISED_CAST_BYTES = 2**27

# On an H200 memcpy is 5% ahead, which from here on is more than our quicker launch saves.
_MEMCPY_WINS_BYTES = 2**25

# ATen's own arithmetic overflows near 2**63. Whatever it then does, it is the one to do it.
_LARGEST_AMOUNT = 2**61


def _lower_copy(plan: PlanBuilder, target: Operand, source: Operand, _: bool) -> Operand:
    if not broadcastable_to(source.sizes, target.sizes):
        raise Decline("the source does not broadcast to the destination")
    if target.dtype != source.dtype:
        check_cast(source.dtype, target.dtype)
    plan.update(target, "destination")
    if 0 in target.sizes:
        return target
    expanded = source.expanded(target.sizes)
    if not plan.force:
        if expanded.steps == target.steps and target.is_dense and _is_fast_dense(target, source):
            raise Decline(DENSE)
        run = target.contiguous_bytes
        if run < min(4 * LINE_BYTES, target.span) and run % SECTOR_BYTES:
            raise Decline("ATen is as fast where the destination has gaps inside its sectors")
    plan_copy(plan, target, expanded)
    return target


def _is_fast_dense(target: Operand, source: Operand) -> bool:
    if (source.dtype, target.dtype) not in _VECTORISED_CASTS:
        return source.dtype == target.dtype
    in_vectors = gcd(source.span, source.alignment, 2 * target.alignment) == VECTOR_BYTES
    return not in_vectors or source.span + target.span > _LARGEST_VECTORISED_CAST_BYTES


def _lower_unsqueeze_copy(plan: PlanBuilder, tensor: Operand, dim: int) -> Operand:
    output = plan_contiguous(plan, tensor.unsqueezed(wrapped_dim(dim, len(tensor.sizes) + 1)))
    is_memcpy = tensor.is_contiguous and tensor.alignment >= 4
    if is_memcpy and not plan.force and tensor.span >= _MEMCPY_WINS_BYTES:
        raise Decline(DENSE)
    return output


def _lower_flip(plan: PlanBuilder, tensor: Operand, dims: tuple[int, ...]) -> Operand:
    sizes = tensor.sizes
    flipped = {wrapped_dim(dim, len(sizes) or 1) for dim in dims}
    if len(flipped) != len(dims) or len(sizes) > 64:
        raise Decline("a dim is repeated, or there are more than 64")
    steps = tuple([-step if dim in flipped else step for dim, step in enumerate(tensor.strides)])
    output = plan.output(sizes, tensor.dtype, preserved_strides(tensor))
    return _move(plan, "flip", output, tensor.view(sizes, steps))


def _lower_roll(
    plan: PlanBuilder, tensor: Operand, shifts: tuple[int, ...], dims: tuple[int, ...]
) -> Operand:
    if not shifts or len(shifts) != (len(dims) or 1):
        raise Decline("the shifts do not match the dims")
    if max(map(abs, shifts)) > _LARGEST_AMOUNT:
        raise Decline(TOO_LARGE)
    if dims:
        dims = tuple([wrapped_dim(dim, len(tensor.sizes)) for dim in dims])
        strides = _rolled_on_cpu(tensor, shifts, dims) if plan.device.type == "cpu" else None
        output = plan.output(tensor.sizes, tensor.dtype, strides)
    elif tensor.is_contiguous:
        dims, flat = (0,), ((math.prod(tensor.sizes),), (1,))
        output, tensor = plan.output(tensor.sizes, tensor.dtype).view(*flat), tensor.view(*flat)
    else:
        raise Decline("a flattened roll's input is not contiguous")
    starts = [0] * len(tensor.sizes)
    for shift, dim in zip(shifts, dims, strict=True):
        starts[dim] = (starts[dim] + shift) % (tensor.sizes[dim] or 1)
    valid = {dim: ((start, tensor.sizes[dim]),) for dim, start in enumerate(starts) if start}
    return _move(plan, "roll", output, tensor, valid, wraps=bool(valid))


def _rolled_on_cpu(
    tensor: Operand, shifts: tuple[int, ...], dims: tuple[int, ...]
) -> tuple[int, ...]:
    """There ATen concatenates two slices for each dim in turn, which may keep channels last."""
    sizes, strides = tensor[:2]
    for shift, dim in zip(shifts, dims, strict=True) if 0 not in sizes else ():
        lengths = shift % sizes[dim], -shift % sizes[dim]
        parts = [tensor.view((*sizes[:dim], n, *sizes[dim + 1 :]), strides) for n in lengths]
        strides = suggested_strides(sizes, parts)
    return strides


def _lower_pad(
    plan: PlanBuilder, tensor: Operand, amounts: tuple[int, ...], value: Scalar
) -> Operand:
    if len(amounts) % 2 or len(amounts) > 2 * len(tensor.sizes):
        raise Decline("the padding is not a pair for each of some dims")
    if max(map(abs, amounts), default=0) > _LARGEST_AMOUNT:
        raise Decline(TOO_LARGE)
    sizes, kept, valid, origin = list(tensor.sizes), list(tensor.sizes), {}, 0
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    for dim, (before, after) in zip(reversed(range(len(sizes))), pairs, strict=False):
        kept[dim] += min(before, 0) + min(after, 0)
        sizes[dim] += before + after
        origin -= min(before, 0) * tensor.strides[dim]
        if kept[dim] < 0:
            raise Decline("the padding crops more than there is")
        if kept[dim] < sizes[dim]:
            valid[dim] = ((max(before, 0), kept[dim]),)
    cropped = tensor.view(tuple(kept), tensor.strides, origin * (0 not in kept))
    if not valid:  # ATen then clones the slice, and never looks at the value
        output = plan.output(cropped.sizes, tensor.dtype, preserved_strides(cropped))
        return _move(plan, "pad", output, cropped)
    if 0 in sizes[len(sizes) - len(amounts) // 2 :]:
        raise Decline("a padded dim is empty")
    word = plan.read(value, tensor.dtype)
    fill = (word, word + 1) if tensor.itemsize > WIDEST_ELEMENT else (word,)
    output = plan.output(tuple(sizes), tensor.dtype, suggested_strides(sizes, [tensor]))
    return _move(plan, "pad", output, cropped, valid, fill=fill)


def _move(
    plan: PlanBuilder,
    name: str,
    output: Operand,
    source: Operand,
    valid: Mapping[int, ValidRanges] | None = None,
    **options: Any,
) -> Operand:
    if 0 not in output.sizes:
        is_clone = not valid and name != "roll" and min(source.steps, default=0) >= 0
        if is_clone and source.is_dense and not plan.force:
            raise Decline(DENSE)
        loops = loops_over(output.sizes, (output.strides, source.steps), valid)
        plan_problem(plan, Copy(name, loops, (output, source), **options))
    return output


COPY = Op(
    name="copy_",
    overloads=("copy_",),
    dtypes=COPIED,
    lower=_lower_copy,
    reached_by=("`contiguous`", "`reshape`", "`clone`", "`to`", "`x[a:b] = y`", "`*_copy`"),
    example=lambda x: x.mT.contiguous(),
    free_plans=0,
    # Python gets the wrapped number in `x + 2` as a plain scalar, which ATen's kernel refuses.
    needs_gate=True,
)

UNSQUEEZE_COPY = Op(
    name="unsqueeze_copy",
    overloads=("unsqueeze_copy", "unsqueeze_copy.out"),
    dtypes=COPIED,
    lower=_lower_unsqueeze_copy,
    reached_by=("`torch.unsqueeze_copy`",),
    example=lambda x: torch.unsqueeze_copy(x, 1),
)

FLIP = Op(
    name="flip",
    overloads=("flip",),
    dtypes=COMMON,
    lower=_lower_flip,
    reached_by=("`torch.flip`", "`torch.rot90`"),
    example=lambda x: x.flip(0, 2),
    free_plans=0,
)

ROLL = Op(
    name="roll",
    overloads=("roll",),
    dtypes=COMMON,
    lower=_lower_roll,
    reached_by=("`torch.roll`", "`torch.fft.fftshift`"),
    example=lambda x: x.roll((3, -2), (1, 2)),
    free_plans=0,
)

CONSTANT_PAD_ND = Op(
    name="constant_pad_nd",
    overloads=("constant_pad_nd",),
    dtypes=COMMON,
    lower=_lower_pad,
    reached_by=("`F.pad` with a constant",),
    example=lambda x: torch.nn.functional.pad(x, (1, 2, 0, 3), value=1),
    scalars=("value",),
    free_plans=0,
)
