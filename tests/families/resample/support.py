"""Calls that between them take each map and each reducer, and the check of one."""

import itertools
import math

import torch

from benchmarks.families.resample.cases import FILTERS, LINEAR, with_backward
from benchmarks.families.resample.checking import check_results
from tests.support import DEVICE
from tests.support.planning import meta
from tests.support.sanitizer import sanitized

DTYPES = torch.float32, torch.bfloat16, torch.float16

_SIZES = {1: (40,), 2: (12, 16), 3: (5, 6, 8)}


def _pooling(rank):
    def each(*values):
        return [(value,) * rank for value in values]

    average, maximum = f"avg_pool{rank}d", f"max_pool{rank}d_with_indices"
    size, adaptive = _SIZES[rank], f"_adaptive_avg_pool{rank}d"
    maxima = f"adaptive_max_pool{rank}d"
    uneven = (2, 3, 4)[-rank:], (1, 2, 3)[-rank:], (1, 0, 2)[-rank:]
    wide = (1, 11, 9)[-rank:] if rank == 2 else (5, 6, 7), (4, 9, 2)[-rank:], (0,) * rank
    return {
        "halving": (average, *each(2, 2, 0), False, True, None),
        "blurring": (average, *each(3, 1, 1), False, True, None),
        "blurring without padding": (average, *each(3, 1, 0), False, True, None),
        "uncounted padding": (average, *each(3, 2, 1), False, False, None),
        "overhang": (average, *uneven, True, True, None),
        "gaps and a divisor": (average, *each(2, 3, 1), True, False, 6),
        "wide average": (average, *wide, True, False, None),
        "max of blocks": (maximum, (2,), (), (0,), (1,), False),
        "max with overlap": (maximum, *each(3, 2, 1, 1), False),
        "dilated max": (maximum, *each(3, 2, 1, 2), True),
        "uneven max": (maximum, *uneven, (1,) * rank, True),
        "wide max": (maximum, *wide, (1,) * rank, False),
        "even bins": (adaptive, tuple(x // 2 if x % 2 == 0 else x for x in size)),
        "uneven bins": (adaptive, (3, 5, 7)[-rank:]),
        "one long bin": (adaptive, (2, 5, 1)[-rank:]),
        "even bins of maxima": (maxima, tuple(x // 2 if x % 2 == 0 else x for x in size)),
        "uneven bins of maxima": (maxima, (3, 5, 7)[-rank:]),
        "more maxima than positions": (maxima, tuple(x + 3 for x in size)),
        "more bins than positions": (adaptive, tuple(x + 3 for x in size)),
    }


def _upsampling(rank):
    size, none, calls = _SIZES[rank], (None,) * rank, {}
    scalings = {
        "doubled": (tuple(2 * x for x in size), (2.0,) * rank),
        "whole factors": (tuple(a * b for a, b in zip(size, (1, 8, 4)[-rank:], strict=True)), none),
        "tripled": (tuple(3 * x for x in size), none),
        "a fraction": (tuple(int(1.37 * x) for x in size), (1.37,) * rank),
        "shrunk": (tuple(x * 2 // 5 for x in size), none),
        "to one": ((1,) * rank, none),
        "far": ((*size[:-1], 11 * size[-1] + 3), none),
        "the same size": (size, none),
    }
    linear = f"upsample_{LINEAR[rank]}{rank}d"
    for name, (outputs, factors) in scalings.items():
        calls[f"nearest, {name}"] = f"upsample_nearest{rank}d", outputs, *factors
        calls[f"exact, {name}"] = f"_upsample_nearest_exact{rank}d", outputs, *factors
        calls[f"linear, {name}"] = linear, outputs, False, *factors
        calls[f"corners, {name}"] = linear, outputs, True, *factors
    if rank == 2:
        scalings["halved"], scalings["quartered"] = ((6, 8), none), ((3, 4), none)
        scalings["down and up"] = (5, 32), none
        del scalings["the same size"]
        for (name, (outputs, factors)), op in itertools.product(scalings.items(), FILTERS):
            calls[f"{op}, {name}"] = op, outputs, False, *factors
            calls[f"{op}, corners, {name}"] = op, outputs, True, *factors
    return calls


def _padding(rank):
    widest = tuple(x - 1 for x in _SIZES[rank][::-1] for _ in "ab")
    widths = {"narrow": (1,) * 2 * rank, "widest": widest, "cropped": (-2, 3, 2, -1, 0, -1)}
    return {
        f"{kind}, {name}": (f"{kind}_pad{rank}d", each[: 2 * rank])
        for kind in ("reflection", "replication")
        for name, each in widths.items()
    }


CALLS = {
    f"{name}, {rank}d": (_SIZES[rank], *call)
    for rank in (1, 2, 3)
    for name, call in (
        (_pooling(rank) if rank > 1 else {}) | _upsampling(rank) | _padding(rank)
    ).items()
}
"""The spatial size, the op, and its arguments after the input."""

SAMPLED = {call[1] + end for call in CALLS.values() for end in ("", "_backward")}


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def cases_of(name, dtype=torch.float32, layout=lambda x: x, planes=(2, 16), **options):
    """The forward and the backward."""
    size, op, *arguments = CALLS[name]
    return with_backward(op, name, layout(meta((*planes, *size), dtype)), *arguments, **options)


def check(case, inputs=None):
    inputs = inputs or case.make_inputs(DEVICE)
    with sanitized() as accesses:
        result, *others = check_results(case, inputs)
    if case.op.startswith(FILTERS):  # whose workspace only compute-sanitizer can see
        return
    accesses.assert_within(inputs, result, others)
    if not others:
        accesses.assert_wrote_once(result)


def with_special_values(x):
    """Ties, subnormals, whole windows of -inf and of -0, and a few NaNs and infinities."""
    values = x.flatten().clone()
    ties, tiny, lowest, zeros, _ = values.tensor_split(5)
    ties.round_(), tiny.mul_(torch.finfo(x.dtype).tiny / 4), lowest.fill_(-math.inf)
    zeros.fill_(-0.0)
    chance = torch.rand(len(values), device=x.device)
    for at, value in enumerate((math.nan, math.inf, -math.inf, -0.0)):
        values[(chance * 100).floor() == at] = value
    return x.copy_(values.view(x.shape))
