"""A planner gives a plan or declines. Anything else would warn the user of a bug."""

import contextlib
import math
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.host import SMALL
from tests.support.planning import meta, plan_for
from torch_tritonops.core.plan import Decline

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
