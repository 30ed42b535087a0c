"""How a long reduction is split over programs, and the precision in which it is summed.

A sum of a few tens of megabytes down columns takes microseconds more than the limit. Its first
kernel is a few steps of latency long, and a second adds the partial sums.
"""

from typing import NamedTuple

import torch

from ...core.integers import ceil_div, maximum
from ...core.loops import volume
from ...core.plan import Device
from ...core.tiles import WARP
from .kernels.lanes import Layout
from .problem import Problem, Summary
from .tiles import MOST_UNSPLIT_STEPS, sides_of

_RESIDENT_THREADS = 1024  # on one processor
_SUMMING_THREADS = 512  # likewise, where each keeps many totals
_SHARE_STEPS = 2
_MOST_SHARES = 1024
_FEW_RESULTS = 32


class Split(NamedTuple):
    """Share `n` takes `steps` steps, `stride` apart, from `n * spacing` along the reduced axis."""

    shares: int
    spacing: int
    steps: int
    stride: int


def select_split(problem: Problem, layout: Layout, totals: int, device: Device) -> Split:
    kept_side, side = sides_of(layout)
    tiles = ceil_div(volume(problem.kept), kept_side)
    steps = ceil_div(volume(problem.reduced), side)
    is_light = problem.is_inner or totals * layout.tile.load_vector <= 8
    threads = _RESIDENT_THREADS if is_light else _SUMMING_THREADS
    resident = device.processors * threads // (WARP * layout.tile.warps)
    if steps <= MOST_UNSPLIT_STEPS or 2 * tiles > resident:
        return Split(1, 0, steps, side)
    if problem.is_inner and not problem.is_kept_first:
        # Many short shares run through memory in order, which a norm's next pass relies on.
        each = maximum(_SHARE_STEPS, ceil_div(steps, _MOST_SHARES))
        if tiles * ceil_div(steps, each) > 2 * resident:
            return Split(ceil_div(steps, each), each * side, each, side)
    # All programs are resident at once, and take turns so as to run through memory together.
    each = ceil_div(steps, resident // tiles)
    shares = ceil_div(steps, each)
    return Split(shares, side, each, shares * side)


def select_row_steps(problem: Problem, layout: Layout, device: Device) -> tuple[int, int]:
    """The programs of `normalize_and_sum`, and the steps of each."""
    tile = layout.tile
    tiles = ceil_div(volume(problem.kept), tile.height)
    resident = device.processors * maximum(_SUMMING_THREADS // (WARP * tile.warps), 1)
    # Each program writes two rows of partial sums, which should be few beside those it reads.
    steps = maximum(ceil_div(tiles, resident), ceil_div(4, tile.height))
    return ceil_div(tiles, steps), steps


def precision_of(problem: Problem, summary: Summary, device: Device) -> tuple[int, int]:
    """The bits of a step's sum and of the totals.

    Over many results, rounding errors in float32 are on the whole no worse than ATen's. In one of a
    few, chance may make them so, and those are summed in float64 where the GPU is quick at it.
    """
    dtypes = [each.dtype for _, each in summary.outputs]
    if problem.lead.dtype is torch.float64:
        return 64, 64
    is_few = torch.float32 in dtypes and volume(problem.kept) < _FEW_RESULTS
    if not (torch.float64 in dtypes or (is_few and device.has_fast_float64)):
        return 32, 32
    return 64 if summary.totals == 1 and problem.lead.dtype is torch.float32 else 32, 64
