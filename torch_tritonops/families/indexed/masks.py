"""Reads and writes by a mask. They visit the masked tensor, and index the compact one by rank.

So a call takes as long however few of the mask's elements are set.
"""

import math
from typing import NamedTuple

import torch

from ...core.loops import Loop, coalesce
from ...core.operand import Operand
from ...core.output_strides import fastest_first
from ...core.plan import Decline, Expect, PlanBuilder, Resize
from ...core.strides import broadcastable_to, c_contiguous_stride
from ...core.tiles import WARP
from .kernels.gather_scatter import FROM_ZERO, NO_ADDITION, PLAIN, gather, scatter
from .launch import launch_move
from .problem import Index, Indexing
from .ranks import plan_ranks
from .selection import MOST_DIMS, Subscripts
from .tiles import select_tiling


class Mask(NamedTuple):
    """A mask covers a tensor's dims from `start`, which become one dim of the compact tensor."""

    tensor: Operand
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.tensor.sizes)

    def compact(self, values: tuple[int, ...], own: int) -> tuple[int, ...]:
        """Return the masked tensor's sizes or strides, with `own` for all that the mask covers."""
        return *values[: self.start], own, *values[self.stop :]

    def spread(self, strides: tuple[int, ...]) -> tuple[int, ...]:
        """Return the compact tensor's strides along the masked one's dims, less the rank's term."""
        return *strides[: self.start], *[0] * len(self.tensor.sizes), *strides[self.start + 1 :]

    def keeps_order_of(self, masked: Operand) -> bool:
        """Return whether ATen's result is contiguous."""
        order = fastest_first(self.compact(masked.sizes, 2), [self.compact(masked.steps, 0)])
        return order == sorted(order, reverse=True)


def mask_among(plan: PlanBuilder, masked: Operand, indices: Subscripts) -> Mask | None:
    """Return the mask among the indices, if that is the only index."""
    given = [Mask(index, dim) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0].tensor.dtype != torch.bool:
        return None
    mask, rank = given[0], len(masked.sizes)
    covers = masked.sizes[mask.start : mask.stop] == mask.tensor.sizes
    if not covers or not mask.tensor.sizes or len(indices) - 1 + len(mask.tensor.sizes) > rank:
        raise Decline("the mask does not have the shape of what it indexes")
    if mask.tensor.slot in plan.on_host:
        raise Decline("ATen is as fast for a mask on the host, where it needs no wait")
    return mask


def plan_masked_read(plan: PlanBuilder, masked: Operand, mask: Mask) -> Operand:
    """Plan `x[mask]`.

    The mask is ranked as broadcast over the dims before it, whose strides await its count.
    """
    _check_sizes(masked)
    if plan.has_out:
        raise Decline("out has to be resized")
    ranked, row = masked.sizes[: mask.stop], masked.sizes[mask.stop :]
    ranks, count = plan_ranks(plan, mask.tensor.expanded(ranked), math.prod(ranked[: mask.start]))
    result = plan.output(mask.compact(masked.sizes, 0), masked.dtype)
    plan.add(Resize(count.slot, result.slot, mask.start))
    within = (0,) * len(ranked) + c_contiguous_stride(row)
    places = c_contiguous_stride(ranked) + (0,) * len(row)
    index = Index(ranks, math.prod(ranked), math.prod(row), is_mask=True)
    loops = map(Loop, masked.sizes, zip(within, masked.strides, places, strict=True))
    problem = Indexing(coalesce(list(loops)[::-1]), result, masked, (index,))
    problem, vector = problem.in_words()
    tiling = select_tiling(problem, vector, plan.device).scaled(plan.tile_scale)
    plan.add(launch_move(scatter, problem, tiling))
    return result


def plan_masked_write(
    plan: PlanBuilder, masked: Operand, mask: Mask, values: Operand, adds: bool
) -> Operand:
    """Plan `x[mask] = values`. Values that do not depend on the count need no wait for it."""
    _check_sizes(masked)
    _check_sizes(values)
    own = len(values.sizes) - 1 - len(masked.sizes[mask.stop :])
    given = values.sizes[own] if own >= 0 else 1
    sizes = mask.compact(masked.sizes, given)
    if not broadcastable_to(values.sizes, sizes):
        raise Decline("the values do not broadcast to what is indexed")
    ranks, count = plan_ranks(plan, mask.tensor)
    if given != 1:
        plan.add(Expect(count.slot, values.slot, own))
    source = values.expanded(sizes)
    after = (0,) * (len(masked.sizes) - mask.stop)
    places = (0,) * mask.start + c_contiguous_stride(mask.tensor.sizes) + after
    strides = zip(masked.strides, mask.spread(source.strides), places, strict=True)
    index = Index(ranks, given, source.steps[mask.start], is_mask=True)
    loops = tuple(map(Loop, masked.sizes, strides))
    problem = Indexing(loops, plan.update(masked), source, (index,)).in_reading_order()
    if adds:
        problem = problem.in_elements_of(masked.dtype.to_real())
    problem, vector = (problem, problem.vector()) if adds else problem.in_words()
    tiling = select_tiling(problem, vector, plan.device).scaled(plan.tile_scale)
    # ATen sums the terms of a slice of up to a warp's elements from zero, and then adds that.
    addition = FROM_ZERO if math.prod(masked.sizes[mask.stop :]) <= WARP else PLAIN
    plan.add(launch_move(gather, problem, tiling, (addition if adds else NO_ADDITION).value))
    return masked


def _check_sizes(tensor: Operand) -> None:
    if 0 in tensor.sizes:
        raise Decline("a tensor is empty beside a mask")
    if len(tensor.sizes) > MOST_DIMS:
        raise Decline("a tensor has too many dims")
