"""A planner gives a plan or declines. Anything else would warn the user of a bug."""

import collections
import contextlib
import itertools
import math
import random
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from benchmarks.host import SMALL
from tests.support.planning import meta, plan_for
from torch_tritonops.core.plan import Decline, Device

CALLS = 150


def resized(chance, arguments):
    """Equal sizes change alike, so most calls stay valid. Each tensor has strides of its own."""
    tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
    known = sorted({size for each in tensors for size in each.shape})
    changed = {size: chance.choice([size, size, size, 0, 1, 2, 48, 8192]) for size in known}
    if any(math.prod(changed[size] or 1 for size in each.shape) > 2**34 for each in tensors):
        return resized(chance, arguments)

    def laid_out(tensor):
        shape = [changed[size] for size in tensor.shape]
        strides, stride = [0] * len(shape), chance.choice([1, 1, 1, 2])
        dims = range(len(shape))
        for dim in chance.choice([dims[::-1], chance.sample(dims, len(dims))]):
            strides[dim] = stride * (chance.random() < 0.9)
            stride *= shape[dim] or chance.choice([0, 1, 5])
        return torch.empty_strided(shape, strides, dtype=tensor.dtype, device="meta")

    return tree_map_only(torch.Tensor, laid_out, arguments)


@pytest.mark.parametrize("chosen", [SMALL[at::8] for at in range(8)], ids=range(8))
def test_no_planner_raises_for_any_sizes_and_strides(chosen):
    for case in chosen:
        chance = random.Random(case.op)
        arguments = list(case.aten_arguments(case.make_inputs("meta")))
        for _ in range(CALLS):
            facts = {"force": chance.random() < 0.5, "deterministic": chance.random() < 0.2}
            with contextlib.suppress(Decline):
                plan_for(case.op, *resized(chance, arguments), in_place=case.in_place, **facts)
        assert plan_for(case.op, *arguments, in_place=case.in_place).steps


def test_a_cat_of_nothing_but_empty_tensors_has_no_steps():
    tensors = [meta((48, 2, 0, 8192)), meta((2, 48, 8192, 0)).permute(1, 0, 3, 2)]
    for dim in range(4):
        assert plan_for("cat", tensors, dim).steps == ()
        with pytest.raises(Decline, match="ATen is as fast"):
            plan_for("cat", tensors, dim, force=False)


def enlarged(chance, arguments):
    """Equal numbers change alike, in sizes and in other arguments, to ones that no memory holds."""
    changed = collections.defaultdict(lambda: chance.choice([0, 0, 2**13, 2**20 + 1, 2**25, 2**30]))

    def enlarge(each):
        if type(each) is int:
            return changed[each] or each
        if not isinstance(each, torch.Tensor):
            return each
        shape = [changed[size] or size for size in each.shape]
        is_held = math.prod(shape) < 2**36
        if math.prod(shape) >= 2**60:
            return each
        return meta(shape, each.dtype) if is_held else meta((), each.dtype).expand(shape)

    return tree_map(enlarge, arguments)


@contextlib.contextmanager
def at_most_calls(count):
    """A bound on work that no clock enters into."""
    calls = itertools.count()

    def profile(*_):
        if next(calls) > count:
            raise AssertionError("the planner's work is unbounded")

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("chosen", [SMALL[at::4] for at in range(4)], ids=range(4))
def test_a_planners_work_does_not_grow_with_the_sizes(chosen):
    for case in chosen:
        chance = random.Random(case.op)
        arguments = list(case.aten_arguments(case.make_inputs("meta")))
        for _ in range(CALLS // 3):
            given = enlarged(chance, arguments)
            with contextlib.suppress(Decline), at_most_calls(300_000):
                assert len(plan_for(case.op, *given, device=Device()).steps) < 200
