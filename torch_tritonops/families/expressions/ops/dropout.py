"""Dropout as a call of a chain. Alone, ATen's kernel is near the memory limit, and keeps it."""

import math

import torch

from ....core.dtypes import SHORT_FLOATS
from ....core.integers import INT32_MAX
from ....core.operand import VECTOR_BYTES, Operand
from ....core.plan import Decline, PlanBuilder, Results, Scalar
from ....core.rounding import nearest_float32
from ..kernels import random
from ..nodes import Apply, Constant, Draws, Expression, Load, Store
from ..plan import plan_expression
from ..schedule.order import QUAD


def lower_dropout(
    plan: PlanBuilder,
    x: Operand,
    p: float,
    is_training: bool | None,
    threads: int,
    seed: Scalar,
    offset: Scalar,
) -> Results:
    """Plan a dropout. The gate adds the threads of ATen's kernel, and the generator's state."""
    if is_training is False or not 0 < p < 1 or x.dtype not in SHORT_FLOATS:
        raise Decline("the call draws no numbers, or has an unusual dtype")
    elements, vector = math.prod(x.sizes), VECTOR_BYTES // x.itemsize
    is_in_vectors = x.is_dense and x.alignment == VECTOR_BYTES and elements % vector == 0
    if not is_in_vectors or not 0 < elements <= INT32_MAX:
        raise Decline("ATen draws in another order for a tensor that is not in whole vectors")
    y, mask = (plan.allocate(x.sizes, dtype, x.strides) for dtype in (x.dtype, torch.bool))
    draws = Draws(Operand(x.sizes, x.strides, torch.int32), seed, offset, threads, vector // QUAD)
    kept = nearest_float32(1 - p)
    is_kept = Apply(random.is_kept, (draws, Constant(kept)), torch.bool)
    value = Apply(random.dropped, (Load(x), is_kept, Constant(1 / kept)), x.dtype)
    plan_expression(plan, Expression("dropout", [Store(y, value), Store(mask, is_kept)]))
    return y, mask
