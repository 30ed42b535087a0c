"""ATen's rules for `cat`, and the calls for which its own kernel is as fast."""

import functools
import math

import torch

from ....core.dtypes import COMMON, FLOAT8
from ....core.integers import gcd
from ....core.operand import VECTOR_BYTES, Operand
from ....core.output_strides import suggested_strides
from ....core.plan import Decline, PlanBuilder
from ....core.record import Op, wrapped_dim
from ....core.strides import ordered_stride, stride_order
from ..building import joined
from ..nodes import Expression, Store
from ..plan import plan_expression
from ..schedule.concatenation import (
    MOST_DIMS_IN_ONE_KERNEL,
    Inputs,
    interleaves,
    plan_concatenation,
    plan_many,
)
from .copies import check_cast

MANY = "ATen is as fast for more than 128 inputs"
LAID_OUT_ALIKE = "ATen is as fast for inputs in the output's layout"

MOST_INPUTS = 128
_MOST_HELD_INPUTS = 5  # in a fused kernel, each input costs every lane its loads
_LEAST_INTERLEAVED_BYTES = 2**22  # a smaller stack takes as long as its launch


def _lower_cat(plan: PlanBuilder, tensors: Inputs, dim: int) -> Operand:
    if len(tensors) > MOST_INPUTS and not plan.force:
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
    if plan.expressions is not None:
        if not 0 < len(inputs) <= len(tensors) <= _MOST_HELD_INPUTS:
            raise Decline(MANY)
        plan_expression(plan, Expression("cat", [Store(output, joined(inputs, dim, dtype))]))
        return output
    if plan_many(plan, output, inputs, dim):
        return output
    # An empty vector among tensors of more dims costs ATen its vectors.
    is_regular = len(shaped) == len(tensors) or len(sizes) == 1
    if not plan.force and not casts and is_regular and _is_fast_in_aten(shaped, output, dim):
        raise Decline(LAID_OUT_ALIKE)
    plan_concatenation(plan, output, inputs, dim)
    return output


def _joined_sizes(inputs: Inputs, dim: int) -> tuple[int, ...]:
    first = inputs[0].sizes
    before, after = first[:dim], first[dim + 1 :]
    for sizes, *_ in inputs:
        if len(sizes) != len(first) or sizes[:dim] != before or sizes[dim + 1 :] != after:
            raise Decline("the inputs' shapes do not match")
    return *before, sum([each.sizes[dim] for each in inputs]), *after


def _is_fast_in_aten(inputs: Inputs, output: Operand, dim: int) -> bool:
    """Return whether ATen is fast here.

    It is slow for inputs in another layout than the output's, and for a long interleaving.
    """
    if 0 in output.sizes:
        return True
    order = stride_order(output.strides)
    if any(x.steps != x.view(x.sizes, ordered_stride(x.sizes, order)).steps for x in inputs):
        return False
    if len(inputs) == 1:
        return True
    if len(output.sizes) > MOST_DIMS_IN_ONE_KERNEL:  # it has memcpy along the slowest dim
        return output.sizes[dim] * output.strides[dim] == math.prod(output.sizes)
    in_vectors = all(gcd(each.span, each.alignment) == VECTOR_BYTES for each in inputs)
    is_large = output.span >= _LEAST_INTERLEAVED_BYTES
    return not (
        interleaves(output, inputs, dim) and in_vectors and output.itemsize <= 4 and is_large
    )


CAT = Op(
    name="cat",
    overloads=("cat", "cat.out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=_lower_cat,
    reached_by=("`torch.cat`", "`torch.stack`", "the backward of `unbind` and `split`"),
    example=lambda x: torch.cat([x, x[:, ::2]], 1),
    free_plans=0,
    fuses=True,
)
