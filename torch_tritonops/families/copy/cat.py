"""Concatenation. Each launch is a copy from a few inputs to their slice of the output."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import torch

from ...core.dtypes import COMMON, FLOAT8
from ...core.integers import gcd, minimum
from ...core.loops import loops_over
from ...core.operand import LINE_BYTES, VECTOR_BYTES, WIDEST_ELEMENT, Operand
from ...core.output_strides import suggested_strides
from ...core.plan import Decline, PlanBuilder
from ...core.record import Op, wrapped_dim
from ...core.strides import ordered_stride, stride_order
from ...core.tiles import LAUNCH_BOUND_ITERATIONS
from .many import as_matrices, launch_many, vector_bytes
from .plan import plan_problem
from .problem import Copy, check_cast
from .tiles import TileSelector

MANY = "ATen is as fast for more than 128 inputs"
LAID_OUT_ALIKE = "ATen is as fast for inputs in the output's layout"

# Each source costs every lane a load, if only a masked one.
_MOST_SOURCES = 4

_MOST_INPUTS = 128  # as in the gate's prefilter

# From these sizes an input hides the cost of its own launch, and writes whole pages by itself.
_ELEMENTS_FOR_A_LAUNCH, _BYTES_IN_A_RUN = 2**20, 1024

Inputs = Sequence[Operand]


def _lower_cat(plan: PlanBuilder, tensors: Inputs, dim: int) -> Operand:
    if len(tensors) > _MOST_INPUTS and not plan.force:
        raise Decline(MANY)
    # An empty vector matches any shape, though it has a say in the dtype and the memory format.
    shaped = [tensor for tensor in tensors if tensor.sizes != (0,)]
    if not shaped:
        raise Decline("every input is an empty vector")
    dim = wrapped_dim(dim, len(shaped[0].sizes))
    sizes, dtypes = _joined_sizes(shaped, dim), dict.fromkeys([each.dtype for each in tensors])
    casts = len(dtypes) > 1
    for dtype in dtypes if casts else ():
        check_cast(dtype, torch.float32)  # ATen cannot promote some others
    dtype = functools.reduce(torch.promote_types, dtypes)
    if dtype not in dtypes:
        raise Decline("no input has the promoted dtype")
    output = plan.output(sizes, dtype, suggested_strides(sizes, tensors))
    inputs = [tensor for tensor in shaped if 0 not in tensor.sizes]
    matrices = len(inputs) > _MOST_SOURCES and not casts and as_matrices(inputs, dim, output)
    if matrices and (plan.force or _gains_in_one_launch(matrices, tensors)):
        plan.add(*launch_many(matrices, plan.tile_scale))
        return output
    # An empty vector among tensors of more dims costs ATen its vectors.
    is_regular = len(shaped) == len(tensors) or len(sizes) == 1
    if not plan.force and not casts and is_regular and _is_fast_in_aten(shaped, output, dim):
        raise Decline(LAID_OUT_ALIKE)

    problems = list(_problems(inputs, dim, output, casts))
    # Beyond four dims, or with a cast, ATen too makes a launch for each input.
    if inputs and len(sizes) <= 4 and not casts and not plan.force:
        _check_gain(problems, inputs, dim, output)
    for problem in problems:
        plan_problem(plan, problem)
    return output


def _joined_sizes(inputs: Inputs, dim: int) -> tuple[int, ...]:
    first = inputs[0].sizes
    before, after = first[:dim], first[dim + 1 :]
    for sizes, *_ in inputs:
        if len(sizes) != len(first) or sizes[:dim] != before or sizes[dim + 1 :] != after:
            raise Decline("the inputs' shapes do not match")
    return *before, sum([each.sizes[dim] for each in inputs]), *after


def _gains_in_one_launch(matrices: Inputs, tensors: Inputs) -> bool:
    """ATen takes one input after another, and has vectors only for contiguous ones."""
    is_slow = len(tensors[0].sizes) > 4 or not all(each.is_contiguous for each in tensors)
    rows, row_bytes = matrices[0].sizes
    is_large = rows * row_bytes >= _ELEMENTS_FOR_A_LAUNCH and rows >= 32
    return is_slow and is_large and vector_bytes(matrices) == VECTOR_BYTES


def _is_fast_in_aten(inputs: Inputs, output: Operand, dim: int) -> bool:
    """It is slow for inputs in another layout than the output's, and for a long interleaving."""
    if 0 in output.sizes:
        return True
    order = stride_order(output.strides)
    if any(x.steps != x.view(x.sizes, ordered_stride(x.sizes, order)).steps for x in inputs):
        return False
    if len(inputs) == 1:
        return True
    if len(output.sizes) > 4:  # it copies one by one, and by memcpy along the slowest dim
        return output.sizes[dim] * output.strides[dim] == math.prod(output.sizes)
    interleaves = output.strides[dim] == 1 and output.sizes[dim] == len(inputs) in (2, 4)
    in_vectors = all(gcd(each.span, each.alignment) == VECTOR_BYTES for each in inputs)
    return not (interleaves and in_vectors and output.itemsize <= 4 and output.span >= 2**22)


def _check_gain(problems: Sequence[Copy], inputs: Inputs, dim: int, output: Operand) -> None:
    """Against ATen's one launch, which is bound by the number of elements and not their size."""
    elements = math.prod(output.sizes)
    few = LAUNCH_BOUND_ITERATIONS < elements < 2 * len(problems) * _ELEMENTS_FOR_A_LAUNCH
    if (few or output.itemsize >= WIDEST_ELEMENT) and not all(map(_moves_in_vectors, problems)):
        raise Decline("ATen is as fast for few or wide elements that move one at a time")
    shortest = minimum(*[each.sizes[dim] for each in inputs]) * output.strides[dim]
    if len(problems) > 1 and (
        elements < (len(problems) - 1) * _ELEMENTS_FOR_A_LAUNCH
        or shortest * output.itemsize < LINE_BYTES
    ):
        raise Decline("ATen is as fast for small or thin inputs that would take several launches")


def _problems(inputs: Inputs, dim: int, output: Operand, casts: bool) -> Iterator[Copy]:
    def problem(group: Inputs, start: int) -> Copy:
        lengths = [each.sizes[dim] for each in group]
        sizes = *output.sizes[:dim], sum(lengths), *output.sizes[dim + 1 :]
        target = output.view(sizes, output.strides, start * output.strides[dim])
        valid = tuple(zip(itertools.accumulate(lengths, initial=0), lengths, strict=False))
        strides = output.strides, *[each.steps for each in group]
        loops = loops_over(sizes, strides, {dim: valid} if len(group) > 1 else None)
        return Copy("cat", loops, (target, *group), casts)

    start = 0
    for group in _groups(inputs, dim, output):
        joint = problem(group, start)
        # Masked loads are free only when they are as wide as can be.
        apart = len(group) > 1 and _are_large(group, dim, output) and not _moves_in_vectors(joint)
        for sources in [[each] for each in group] if apart else [group]:
            yield problem(sources, start) if apart else joint
            start += sum([each.sizes[dim] for each in sources])


def _groups(inputs: Inputs, dim: int, output: Operand) -> Iterator[Inputs]:
    """Neighbours share a launch if they run fastest along the same dim, or are all small."""

    def fastest_dim(tensor: Operand) -> int | None:
        if math.prod(output.sizes) < _ELEMENTS_FOR_A_LAUNCH:
            return None
        steps = [(step, at) for at, step in enumerate(tensor.steps) if step]
        return min(steps, default=(0, dim))[1]

    for _, alike in itertools.groupby(inputs, fastest_dim):
        run = list(alike)
        yield from (run[at : at + _MOST_SOURCES] for at in range(0, len(run), _MOST_SOURCES))


def _are_large(group: Inputs, dim: int, output: Operand) -> bool:
    length = sum([each.sizes[dim] for each in group]) / len(group)
    elements = length / output.sizes[dim] * math.prod(output.sizes)
    run = length * output.strides[dim] * output.itemsize
    return run >= _BYTES_IN_A_RUN and elements >= _ELEMENTS_FOR_A_LAUNCH


def _moves_in_vectors(problem: Copy) -> bool:
    return TileSelector(problem.simplified()).line().tile.load_vector > 1


CAT = Op(
    name="cat",
    overloads=("cat", "cat.out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_cat,
    reached_by=("`torch.cat`", "`torch.stack`", "the backward of `unbind` and `split`"),
    example=lambda x: torch.cat([x, x[:, ::2]], 1),
    free_plans=0,
)
