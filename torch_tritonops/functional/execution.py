"""Runs an unfold or a fold: by its kernel where there is one, and else in plain PyTorch."""

import functools
import math
from dataclasses import dataclass

import torch

from ..dispatch.planning import PLAN_CACHE_SIZE
from ..layout import VECTOR_BYTES
from ..ops.dtypes import FOLDED, accumulator_of
from ..ops.record import Operand
from ..plans.fold import plan_fold
from ..plans.fold_launch import Reduction
from ..plans.plan import Decline, Plan, Request
from ..plans.unfold import plan_unfold
from ..runtime import INTERPRETED, backend
from ..runtime.loader import Kernel, load
from ..runtime.runner import address_of, run
from . import portable
from .problem import Problem


@dataclass(frozen=True, eq=False)
class Task:
    """An unfold, or with `reduce` a fold."""

    problem: Problem
    reduce: str | None = None

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The result's."""
        return self.problem.image_shape if self.reduce else self.problem.matrix_shape

    def plan(self, source: Operand, weighted: bool, alignment: int) -> Plan:
        """`alignment` is the result's."""
        problem, request = self.problem, Request(True, INTERPRETED, alignment)
        layout = source.layout if problem.batch else source.layout.unsqueezed(0)
        if self.reduce is None:
            return plan_unfold(layout, problem.window, request, problem.layout)
        reduction = Reduction(FOLDED[source.dtype], self.reduce, weighted)
        return plan_fold(layout, problem.size, problem.window, reduction, request, problem.layout)

    def run(
        self, source: torch.Tensor, result: torch.Tensor, weight: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`result` is contiguous, and overlaps no input."""
        if not result.numel():
            return result
        addresses = [address_of(source), result.data_ptr()]
        if weight is not None:
            weight = _as_kernels_read_it(weight, source.dtype)
            addresses.insert(1, address_of(weight))
        skews = addresses[0] % VECTOR_BYTES, addresses[-1] % VECTOR_BYTES
        key = source.stride(), source.dtype, source.device, *skews, weight is not None
        if all(addresses) and (ready := _prepared(self, source.shape, *key)):
            run(*ready, addresses, source.device)
        elif self.reduce:
            portable.fold_into(result, source, self.problem, weight, self.reduce)
        else:
            portable.unfold_into(result, source, self.problem)
        return result


def has_kernels(device: torch.device) -> bool:
    if device.type != backend.DEVICE_TYPE:
        return False
    try:
        backend.check_device(device)
    except Decline:
        return False
    return True


@functools.lru_cache(PLAN_CACHE_SIZE)
def _prepared(
    task: Task,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    source_skew: int,
    result_skew: int,
    weighted: bool,
) -> tuple[Plan, list[Kernel]] | None:
    if not has_kernels(device):
        return None
    source = Operand.of(sizes, strides, dtype, device, source_skew, lazy=False)
    try:
        plan = task.plan(source, weighted, math.gcd(result_skew, VECTOR_BYTES))
        return plan, [load(each.variant, device, True, by_driver=False) for each in plan.launches]
    except Decline:
        return None


def _as_kernels_read_it(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    weight = weight.to(accumulator_of(dtype).to_real()).contiguous()
    return weight.clone() if address_of(weight) % VECTOR_BYTES else weight
