"""ATen's rules for `sum` and `mean`."""

import math

import torch

from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.record import wrapped_dim
from .checks import DTYPES, require_elements
from .kernels import formulas
from .plan import plan_reduction
from .problem import Summary, collapsed

_ROUNDED = {torch.float16: formulas.float16_values_of, torch.bfloat16: formulas.bfloat16_values_of}


def lower_sum(
    is_mean: bool,
    plan: PlanBuilder,
    x: Operand,
    given: tuple[int, ...] | None,
    keepdim: bool,
    dtype: torch.dtype | None,
) -> Operand:
    dtype, rank = dtype or x.dtype, len(x.sizes)
    if dtype not in DTYPES:
        raise Decline(f"{dtype} is not supported")
    require_elements(x)
    if not rank:
        raise Decline("the tensor has no dims")
    dims = [int(wrapped_dim(each, rank)) for each in given or range(rank)]
    if len(set(dims)) < len(dims):
        raise Decline("a dim is named twice")
    kept = collapsed(x.sizes, dims)
    sizes = kept if keepdim else tuple([n for dim, n in enumerate(kept) if dim not in dims])
    result = plan.output(sizes, dtype)
    # ATen converts the terms to `dtype` first.
    terms = formulas.values_of if dtype in (x.dtype, torch.float32) else _ROUNDED[dtype]
    # A sum divides by 1, so that it shares the mean's kernel.
    count = math.prod([x.sizes[dim] for dim in dims]) if is_mean else 1
    outputs = ((0, result.dense_view(kept)),)
    plan_reduction(plan, dims, (x,), Summary(terms, 1, formulas.quotient, count, outputs=outputs))
    return result
