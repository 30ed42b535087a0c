"""The records of running sums, products and log-sum-exps."""

import functools
import math

import torch
from torch import Tensor

from ....core.checks import require_elements
from ....core.dtypes import INTEGERS, SHORT_FLOATS
from ....core.expected import FLOAT32_EPS, in_float64
from ....core.operand import Operand
from ....core.plan import Decline, PlanBuilder
from ....core.record import EVERY_PLAN, Mode, Op, wrapped_dim
from ..kernels.scan import LOG_SUM_EXPS, PRODUCTS, SUMS, Scan
from ..plan import plan_copy
from ..schedule.scans import Scanning, plan_scan

_LONGEST_LINE = 2**13  # one program takes it, where ATen has two launches


def _lower(
    kind: Scan, plan: PlanBuilder, x: Operand, dim: int, dtype: torch.dtype | None = None
) -> Operand:
    require_elements(x)
    dim, is_float = int(wrapped_dim(dim, len(x.sizes))), x.dtype.is_floating_point
    dtype = dtype or (x.dtype if is_float or plan.in_place else torch.int64)
    # ATen first converts the terms, which must then change no more than our totals do.
    if dtype is torch.bool or dtype not in (x.dtype, torch.float32, *INTEGERS * (not is_float)):
        raise Decline("the input would first be rounded")
    if plan.in_place and (dtype is not x.dtype or not x.is_contiguous):
        raise Decline("the input is not contiguous, or is not of the result's dtype")
    if dtype.is_floating_point:
        plan.reorder()
    if x.dtype is dtype and _is_one_pass_in_aten(kind, plan, x, dim):
        raise Decline("ATen scans one long line in a single pass")
    y = plan.update(x) if plan.in_place else plan.output(x.sizes, dtype)
    if not x.is_contiguous:
        plan_copy(plan, y, x)
    plan_scan(plan, Scanning(kind, y, x if x.is_contiguous else y), dim)
    return y


def _is_one_pass_in_aten(kind: Scan, plan: PlanBuilder, x: Operand, dim: int) -> bool:
    """Return whether ATen's scan, whose totals of floats do not repeat, spares our second read.

    In 16 bits that read is cheap, and ATen's logarithms cost more than it.
    """
    if plan.force or (plan.deterministic and x.dtype.is_floating_point):
        return False
    is_one_line = math.prod(x.sizes) == x.sizes[dim] > _LONGEST_LINE
    return is_one_line and x.itemsize >= 4 and kind is not LOG_SUM_EXPS


def _tolerance(result: Tensor, *_: object) -> Tensor | None:
    """Return the roundings that a total may have met on its way, at the size of the largest."""
    if not result.is_floating_point():
        return None
    return 8 * FLOAT32_EPS * result.float().nan_to_num(0, 0, 0).abs().max()


def _record(name: str, forms: str, kind: Scan, mode: Mode = "default") -> Op:
    public = name.strip("_")
    return Op(
        name=name,
        overloads=tuple(forms.replace("{}", name).split()),
        lower=functools.partial(_lower, kind),
        dtypes=(*SHORT_FLOATS, *INTEGERS, torch.bool) if mode == "default" else SHORT_FLOATS,
        reached_by=(f"`torch.{public}`",),
        example=lambda x: getattr(x > 0 if mode == "default" else x, public)(1),
        exact=functools.partial(in_float64, name),
        tolerance=_tolerance,
        free_plans=EVERY_PLAN,  # so that the bits of floats repeat
        needs_gate=True,  # most calls are small, and Python would add microseconds to each
        mode=mode,
    )


SCANS = (
    _record("cumsum", "{} {}_ {}.out", SUMS),
    _record("cumprod", "{} {}_ {}.out", PRODUCTS),
    _record("_logcumsumexp", "{} {}.out", LOG_SUM_EXPS, "max"),
)
