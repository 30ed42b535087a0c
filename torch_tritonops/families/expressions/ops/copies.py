"""The ops that only move elements: plain, reversed, rotated, padded, or cut to a triangle."""

import functools
import math
from typing import Any

import torch

from ....core.dtypes import COMMON, COPIED, FLOATS, INTEGERS, WORDS
from ....core.integers import gcd, maximum, minimum
from ....core.operand import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Operand
from ....core.output_strides import preserved_strides, suggested_strides
from ....core.plan import TOO_LARGE, ZERO, Decline, PlanBuilder, Scalar
from ....core.record import Op, wrapped_dim
from ....core.strides import broadcastable_to
from ....core.tiles import LAUNCH_BOUND_ITERATIONS
from ..building import integer
from ..kernels import formulas
from ..nodes import Apply, Expression, Load, Number, Pad, Position, Store
from ..plan import plan_contiguous, plan_copy, plan_expression

PLAIN_DTYPES = *FLOATS, *INTEGERS, torch.bool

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

# ATen's gradient of a slice is a memset and then a copy, which we beat by writing each byte once.
# That pays only where the slice is at least this part of the whole.
_SMALLEST_SLICE = 0.25


def check_cast(source: torch.dtype, target: torch.dtype) -> None:
    if source not in PLAIN_DTYPES or target not in PLAIN_DTYPES:
        raise Decline("the cast is not among floats, integers and bools")


def check_whole_sectors(target: Operand) -> None:
    """Decline a target of short runs, whose partial writes set the time of any kernel."""
    run = target.contiguous_bytes
    if run < min(4 * LINE_BYTES, target.span) and run % SECTOR_BYTES:
        raise Decline("ATen is as fast where the destination has gaps inside its sectors")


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
        check_whole_sectors(target)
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
    return _move(plan, "flip", output, Load(tensor.view(sizes, steps)))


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
    valid = {dim: (start, tensor.sizes[dim]) for dim, start in enumerate(starts) if start}
    return _move(plan, "roll", output, Load(tensor, valid, wraps=True))


def _rolled_on_cpu(
    tensor: Operand, shifts: tuple[int, ...], dims: tuple[int, ...]
) -> tuple[int, ...]:
    """Return a roll's strides on the CPU. There ATen concatenates two slices for each dim in turn,
    which may keep channels last.
    """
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
            valid[dim] = max(before, 0), kept[dim]
    cropped = tensor.view(tuple(kept), tensor.strides, origin * (0 not in kept))
    if not valid:  # ATen then clones the slice, and never looks at the value
        output = plan.output(cropped.sizes, tensor.dtype, preserved_strides(cropped))
        return _move(plan, "pad", output, Load(cropped))
    if 0 in sizes[len(sizes) - len(amounts) // 2 :]:
        raise Decline("a padded dim is empty")
    output = plan.output(tuple(sizes), tensor.dtype, suggested_strides(sizes, [tensor]))
    return _move(plan, "pad", output, Load(cropped, valid), value)


def _lower_slice_backward(
    plan: PlanBuilder, gradient: Operand, sizes: tuple[int, ...], dim: int, *bounds: int
) -> Operand:
    dim, (start, end, step) = wrapped_dim(dim, len(sizes)), bounds
    size = sizes[dim]
    start, end = (minimum(maximum(x + size if x < 0 else x, 0), size) for x in (start, end))
    if step < 1 or start >= end or min(sizes) < 1 or size % step:
        raise Decline("the slice is empty, or its step does not divide the dim")
    length = (end - start - 1) // step + 1
    if gradient.sizes != (*sizes[:dim], length, *sizes[dim + 1 :]):
        raise Decline("the gradient does not have the slice's shape")
    is_large = math.prod(sizes) > LAUNCH_BOUND_ITERATIONS
    if is_large and length < _SMALLEST_SLICE * size and not plan.force:
        raise Decline("ATen is as fast where the slice is a small part of the whole")
    output = plan.output(sizes, gradient.dtype)
    # The dim is split in two: whole steps, and the places within a step.
    target = output.dense_view((*sizes[:dim], size // step, step, *sizes[dim + 1 :]))
    ranges = {dim: (start // step, length), dim + 1: (start % step, 1)}
    valid = {at: each for at, each in ranges.items() if each[1] < target.sizes[at]}
    _move(plan, "pad", target, Load(gradient.unsqueezed(dim + 1), valid), ZERO)
    return output


def _lower_select_backward(
    plan: PlanBuilder, gradient: Operand, sizes: tuple[int, ...], dim: int, index: int
) -> Operand:
    dim = wrapped_dim(dim, len(sizes))
    if not -sizes[dim] <= index < sizes[dim] or len(gradient.sizes) != len(sizes) - 1:
        raise Decline("the index is out of range, or the gradient has another shape")
    start = index % sizes[dim]
    return _lower_slice_backward(plan, gradient.unsqueezed(dim), sizes, dim, start, start + 1, 1)


def _lower_triangle(sign: int, plan: PlanBuilder, tensor: Operand, diagonal: int) -> Operand:
    """Keep the elements whose column less their row, times `sign`, is at most the diagonal's."""
    sizes = tensor.sizes
    if len(sizes) < 2 or 0 in sizes or abs(diagonal) > _LARGEST_AMOUNT:
        raise Decline("the tensor is empty or no matrix, or the diagonal is too far")
    output, word = plan.output(sizes, tensor.dtype), WORDS[tensor.itemsize]
    distance = Position(Operand(sizes, (*[0] * (len(sizes) - 2), -sign, sign), torch.int32))
    arguments = Load(tensor._replace(dtype=word)), distance, integer(sign * diagonal)
    kept = Apply(formulas.zero_beyond, arguments, word)
    plan_expression(plan, Expression("triangle", [Store(output._replace(dtype=word), kept)]))
    return output


def _move(
    plan: PlanBuilder, name: str, output: Operand, load: Load, padding: Scalar | None = None
) -> Operand:
    if 0 not in output.sizes:
        source = load.operand
        is_clone = not load.valid and name != "roll" and min(source.steps, default=0) >= 0
        if is_clone and source.is_dense and not plan.force:
            raise Decline(DENSE)
        value = Pad([load, Number(padding, source.dtype)], load) if padding and load.valid else load
        plan_expression(plan, Expression(name, [Store(output, value)]))
    return output


def _op(name: str, lower: Any, reached_by: str, example: Any, **more: Any) -> Op:
    """Return the record of an op whose calls are planned only once they repay that."""
    facts: dict[str, Any] = {
        "overloads": (name,),
        "dtypes": COMMON,
        "free_plans": 0,
        "fuses": True,
    } | more
    return Op(name, lower, reached_by=(reached_by,), example=example, **facts)


def _triangle(name: str, sign: int) -> Op:
    lower, overloads = functools.partial(_lower_triangle, sign), (name, f"{name}.out")
    example = getattr(torch, name)
    return _op(
        name,
        lower,
        f"`torch.{name}`",
        example,
        overloads=overloads,
        dtypes=PLAIN_DTYPES,
        fuses=False,
    )


COPY = Op(
    name="copy_",
    overloads=("copy_",),
    dtypes=COPIED,
    lower=_lower_copy,
    reached_by=("`contiguous`", "`reshape`", "`clone`", "`to`", "`x[a:b] = y`", "`*_copy`"),
    example=lambda x: x.mT.contiguous(),
    free_plans=0,
    fuses=True,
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

COPIES = (
    _op(
        "roll", _lower_roll, "`torch.roll`, `torch.fft.fftshift`", lambda x: x.roll((3, -2), (1, 2))
    ),
    _op("flip", _lower_flip, "`torch.flip`, `torch.rot90`", lambda x: x.flip(0, 2)),
    _op(
        "constant_pad_nd",
        _lower_pad,
        "`F.pad` with a constant",
        lambda x: torch.nn.functional.pad(x, (1, 2, 0, 3), value=1),
        scalars=("value",),
    ),
    _op(
        "slice_backward",
        _lower_slice_backward,
        "the backward of `x[a:b]`",
        lambda x: torch.ops.aten.slice_backward(x, (2, 60, 20), 1, 6, 60, 2),
        needs_gate=True,  # it is called for each slice, and Python would add microseconds to each
    ),
    _op(
        "select_backward",
        _lower_select_backward,
        "the backward of `x[i]`",
        lambda x: torch.ops.aten.select_backward(x, (2, 3, 27, 20), 1, 1),
        needs_gate=True,
    ),
    _triangle("tril", 1),
    _triangle("triu", -1),
)
