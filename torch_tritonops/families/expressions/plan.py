"""From an expression to its launches. The other families come here for their copies and sums."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from ...core.loops import SOURCE, TARGET, Loops
from ...core.operand import Operand
from ...core.plan import ZERO, Decline, Device, PlanBuilder, Policy
from ...core.variant import Variant
from .building import element_at, place_of_extremum, total_of, widened
from .kernels import arithmetic
from .kernels.statistics import EXACT_SUM, SUM
from .nodes import Apply, Axis, Cast, Expression, Load, Number, Pad, Store
from .schedule.pointwise import plan_pointwise
from .schedule.stages import needs_rows, plan_rows

# Up to here even the narrowest dense copy beats ATen's memcpy, by its quicker launch.
_LAUNCH_BOUND_ELEMENTS = 3 * 2**22


def plan_expression(plan: PlanBuilder, expression: Expression) -> None:
    """Add the launches that make its stores, none of which is empty."""
    if plan.expressions is not None:
        plan.expressions.append(expression)
    elif needs_rows(expression):
        plan_rows(plan, expression)
    else:
        plan_pointwise(plan, expression, {})


def plan_contiguous(plan: PlanBuilder, source: Operand) -> Operand:
    """Return the op's next output, as a contiguous copy of `source`."""
    output = plan.output(source.sizes, source.dtype)
    if not plan.force and _loses_to_memcpy(output, source):
        raise Decline("ATen is faster for a large dense copy that is not in whole 4-byte words")
    if 0 not in source.sizes:
        plan_copy(plan, output, source)
    return output


def _loses_to_memcpy(target: Operand, source: Operand) -> bool:
    """Return whether the sweep shows ATen's dense copy to be faster.

    Where only the source is misaligned, it is slow too.
    """
    elements = math.prod(source.sizes)
    if elements <= _LAUNCH_BOUND_ELEMENTS or not source.is_contiguous:
        return False
    return target.alignment < 4 or (elements * source.itemsize % 4 != 0 and source.alignment >= 4)


def plan_copy(
    plan: PlanBuilder, target: Operand, source: Operand, loops: Loops | None = None
) -> None:
    """Copy between two operands of one shape that is not empty, or else along `loops`."""
    if loops is not None:
        sizes = tuple([loop.size for loop in loops])
        target = target.view(sizes, tuple([loop.strides[TARGET] for loop in loops]))
        source = source.view(sizes, tuple([loop.strides[SOURCE] for loop in loops]))
    plan_padded_copy(plan, target, source)


def plan_padded_copy(
    plan: PlanBuilder, target: Operand, source: Operand, function: Any = None
) -> None:
    """Copy to a target that may be longer along any dim, and fill the rest with zeros.

    Each element is cast if need be, and may be rounded further by a device `function`.
    """
    pairs = enumerate(zip(source.sizes, target.sizes, strict=True))
    load = Load(source, {dim: (0, given) for dim, (given, size) in pairs if given < size})
    value = load if source.dtype is target.dtype else load.to(target.dtype)
    value = Pad([value, Number(ZERO, target.dtype)], load) if load.valid else value
    value = Cast([value], target.dtype, function) if function else value
    plan_expression(plan, Expression("pad" if load.valid else "copy", [Store(target, value)]))


def plan_sum(
    plan: PlanBuilder, target: Operand, terms: Operand, addend: Operand | None = None
) -> None:
    """Sum along each dim in which the target has size 1, and add `addend`, which has its shape."""
    axis = Axis(terms, [dim for dim, size in enumerate(target.sizes) if size == 1])
    statistic = EXACT_SUM if target.itemsize >= 4 else SUM
    total = total_of(widened(terms), axis, statistic)
    value = Apply(arithmetic.plus, (total, widened(addend, -0.0)), target.dtype)
    plan_rows(plan, Expression("sum", [Store(target, value)]))


def has_even_planes(image: Operand) -> bool:
    """Return whether the pixels of the last two dims are evenly spaced."""
    return 1 in image.sizes[-2:] or image.strides[-2] == image.sizes[-1] * image.strides[-1]


def plan_plane_maxima(plan: PlanBuilder, values: Operand, indices: Operand, image: Operand) -> None:
    """Pool over the whole of each even plane. As in ATen's pooling, the last NaN wins."""
    axis = Axis(image, range(len(image.sizes) - 2, len(image.sizes)))
    index = place_of_extremum(image, axis, is_least=False, last_nan=True)
    value = element_at(image, axis.dims, index, image.strides[-1 if image.sizes[-1] > 1 else -2])
    plan_rows(plan, Expression("pool", [Store(values, value), Store(indices, index)]))


def common_variants() -> Iterator[Variant]:
    """Yield the variants of the copies that most models make, the likeliest first."""
    dtypes = torch.bfloat16, torch.float32
    pairs = list(itertools.product(dtypes, dtypes))
    # Casts and heads that change places, of large, middling and small tensors.
    copies = [
        ((batch, 128, 256), strides, *pair)
        for batch in (64, 8, 2)
        for strides in ((2**15, 256, 1), (256, 2**14, 1))
        for pair in pairs
    ]
    # Transposes, whose vectors depend on what divides each side.
    for rows, columns in itertools.product((256, 250, 255), repeat=2):
        kinds = pairs if rows == columns == 256 else zip(dtypes, dtypes, strict=True)
        copies += [((64, rows, columns), (rows * columns, 1, rows), *pair) for pair in kinds]
    for sizes, strides, source, target in copies:
        plan = PlanBuilder([operand := Operand(sizes, strides, source)], Device(), Policy())
        plan_copy(plan, output := plan.output(sizes, target), operand)
        yield from plan.build(output).variants
